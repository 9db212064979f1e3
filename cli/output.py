"""Results on standard output."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NoReturn

from edgekit.core.errors import EdgekitError
from edgekit.options.base import Option, Options

if TYPE_CHECKING:
    from edgekit.pipeline.workspace.manifest import ArtifactRecord


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """The options of every command."""

    title = "Output"
    json: Annotated[bool, Option("Print one JSON object.")] = False
    quiet: Annotated[bool, Option("Log only warnings and errors.")] = False
    verbose: Annotated[bool, Option("Also log each step's duration.")] = False

    @property
    def log_level(self) -> int:
        return logging.DEBUG if self.verbose else logging.WARNING if self.quiet else logging.INFO


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print plain aligned text, which is never wrapped or truncated."""
    lines = [columns, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_lineage(lineage: Sequence["ArtifactRecord"]) -> None:
    from edgekit.pipeline.report.summary import collect_notes, format_rows, get_columns

    print_table(get_columns(lineage), format_rows(lineage))
    for note in collect_notes(lineage):
        print(note)


def describe_error(error: EdgekitError) -> dict[str, object]:
    return {"message": error.message, "hint": error.hint}


def exit_with_error(error: EdgekitError) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(error.exit_status)


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2))

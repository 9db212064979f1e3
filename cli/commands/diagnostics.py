"""The commands that describe a model or the machine, and `fetch`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from edgekit.cli.output import OutputOptions, print_json, print_lineage, print_table
from edgekit.core.errors import InputError
from edgekit.options.base import Argument, Option, Options
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.options.parsers import parse_names


@dataclass(frozen=True, kw_only=True)
class InspectArguments(CheckpointOverrides):
    target: Annotated[str, Argument("Checkpoint, ONNX file, engine or workspace.")] = "."


@dataclass(frozen=True, kw_only=True)
class DoctorArguments(Options):
    self_test: Annotated[bool, Option("Also build, run and check a small engine.")] = False


@dataclass(frozen=True, kw_only=True)
class FetchArguments(Options):
    names: Annotated[
        Sequence[str], Argument("bsds500, or official checkpoints. Default: pidinet and bsds500.", parse=parse_names)
    ] = ()


def run_inspect(arguments: InspectArguments, output: OutputOptions) -> None:
    """Describe a model: its architecture, precision, lineage and gates, and whether TensorRT accepts it.

    Example: edgekit inspect model.int8.onnx
    """
    from edgekit.pipeline.diagnostics.inspection import inspect_target

    description, lineage = inspect_target(arguments.target, arguments)
    if output.json:
        print_json({**description, "stages": [record.model_dump(mode="json") for record in lineage]})
        return
    rows = [
        (key.replace("_", " ").capitalize(), _format_value(value)) for key, value in description.items() if value != []
    ]
    print_table(rows[0], rows[1:])
    if lineage:
        print()
        print_lineage(lineage)


def run_doctor(arguments: DoctorArguments, output: OutputOptions) -> None:
    """Check the board, the driver and the runtimes, and list a fix for each failure.

    Example: edgekit doctor --self-test
    """
    from edgekit.pipeline.diagnostics.doctor import run_diagnostics

    results = list(run_diagnostics())
    if arguments.self_test:
        from edgekit.pipeline.diagnostics.self_test import run_self_test

        results += run_self_test()
    if output.json:
        print_json({"findings": [result.to_dict() for result in results]})
    else:
        rows = [(result.subject, _format_value(result.is_working), result.description) for result in results]
        print_table(("Check", "Works", "Result"), rows)
        for result in results:
            if result.hint:
                print(f"To fix {result.subject!r}: {result.hint}")
    raise typer.Exit(max(result.exit_status for result in results))


def run_fetch(arguments: FetchArguments, output: OutputOptions) -> None:
    """Download into the cache, verified by SHA-256. Other commands download on demand.

    Example: edgekit fetch pidinet-tiny bsds500
    """
    from edgekit.core.downloads import fetch_download
    from edgekit.datasets.discovery import BSDS500
    from edgekit.models.pidinet.pretrained import PRETRAINED

    downloads = {**PRETRAINED, "bsds500": BSDS500}
    names = [name.lower() for name in arguments.names or ("pidinet", "bsds500")]
    if unknown_names := [name for name in names if name not in downloads]:
        raise InputError(f"There is no download named {unknown_names[0]!r}. Expected one of {', '.join(downloads)}.")
    paths = {name: str(fetch_download(downloads[name])) for name in names}
    if output.json:
        print_json(paths)
    else:
        print_table(("Name", "File"), paths.items())
        print("Next: edgekit run pidinet")


def _format_value(value: object) -> str:
    match value:
        case dict():
            return ", ".join(f"{key}: {_format_value(entry)}" for key, entry in value.items())
        case list() | tuple():
            is_numeric = all(isinstance(entry, int) for entry in value)
            return "/".join(map(str, value)) if is_numeric else ", ".join(map(_format_value, value))
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
    return str(value)

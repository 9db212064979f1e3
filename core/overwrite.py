"""The overwrite policy for every output file."""

from collections.abc import Callable, Container
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option


def check_overwrite(
    path: Path,
    force: bool,
    is_replaceable: Callable[[Path], bool] | None = None,
    inputs: Container[Path] = (),
    option: str = "output_directory",
) -> None:
    """Raise `InputError` unless `path` may be written. Call it before the work that produces the file.

    An input is never overwritten. Another existing file needs `force`, unless `is_replaceable(path)` says that edgekit
    wrote it and can regenerate it without training. `inputs` holds resolved paths, and `option` sets the output path.
    """
    if path.resolve() in inputs:
        raise InputError(f"Output {path} would overwrite an input.", f"Set another {format_option(option)}.")
    if path.exists() and not force and not (is_replaceable and path.is_file() and is_replaceable(path)):
        raise InputError(
            f"Output {path} already exists, and edgekit cannot regenerate it.",
            f"Move it, set another {format_option(option)}, or pass {format_option('force', True)} to overwrite it.",
        )

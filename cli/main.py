"""The `edgekit` program: its commands, logging and exit statuses."""

import atexit
import gc
import inspect
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from edgekit.cli.commands import benchmark, diagnostics, evaluation, inference, stages, training
from edgekit.cli.flags import FlagFormatter
from edgekit.cli.log_handler import log_to_stderr
from edgekit.cli.option_groups import CommandLine, expand_option_groups
from edgekit.cli.output import OutputOptions, describe_error, exit_with_error, print_json
from edgekit.core.errors import EdgekitError, InputError
from edgekit.core.option_names import use_option_formatter
from edgekit.core.version import __version__
from edgekit.options.base import Options

COMMANDS: dict[str, Callable[..., None]] = {
    "run": stages.run_all_stages,
    "export": stages.run_export,
    "prune": stages.run_prune,
    "quantize": stages.run_quantize,
    "build": stages.run_build,
    "bench": benchmark.run_bench,
    "infer": inference.run_infer,
    "eval": evaluation.run_eval,
    "train": training.run_train,
    "report": stages.run_report,
    "inspect": diagnostics.run_inspect,
    "fetch": diagnostics.run_fetch,
    "doctor": diagnostics.run_doctor,
}
"""Each function's parameters are option groups, which become the command's arguments and flags."""
REQUIRED_OPTIONS = {"quantize": ["precision"]}


class _CommandGroup(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """Under --json, report a usage error like any other."""
        try:
            return super().invoke(context)
        except Exception as error:
            if "--json" in sys.argv and hasattr(error, "format_message"):
                raise InputError(error.format_message()) from error
            raise


def main() -> None:
    atexit.register(_skip_final_collection)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A file name may not be valid in the terminal's encoding.
    groups = (group for command in COMMANDS.values() for group in _get_groups(command))
    try:
        with use_option_formatter(FlagFormatter(groups)):
            create_app()(prog_name="edgekit")
    except EdgekitError as error:
        _exit_with_error(error)
    except OSError as error:
        path = f"{error.filename}: " if error.filename else ""
        hint = "Check the path, its permissions and the free space."
        _exit_with_error(InputError(f"{path}{error.strerror or error}.", hint))


def create_app() -> typer.Typer:
    app = typer.Typer(cls=_CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_handle_root_options)
    for name, command in COMMANDS.items():
        app.command(name, help=inspect.getdoc(command))(_create_callback(name, command))
    return app


def _handle_root_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """From a PiDiNet checkpoint to an INT8 TensorRT engine, every stage gated on ODS.

    Example: edgekit run pidinet
    """
    if version:
        print(f"edgekit {__version__}")
        raise typer.Exit


def _create_callback(name: str, command: Callable[..., None]) -> Callable[..., None]:
    groups = _get_groups(command)

    def run_command(**values: Any) -> None:
        command_line = CommandLine(values, REQUIRED_OPTIONS.get(name, ()))
        arguments = [command_line.create_group(group) for group in groups]
        output = next(entry for entry in arguments if isinstance(entry, OutputOptions))
        is_main_process = os.environ.get("RANK", "0") == "0"  # torchrun sets it.
        with log_to_stderr(output.log_level if is_main_process else logging.ERROR):
            command(*arguments)

    return expand_option_groups(groups, run_command)


def _get_groups(command: Callable[..., None]) -> list[type[Options]]:
    return [parameter.annotation for parameter in inspect.signature(command).parameters.values()]


def _skip_final_collection() -> None:
    """Save the 0.1 s of the garbage collection at exit, unless Triton is loaded: it reports frozen objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _exit_with_error(error: EdgekitError) -> None:
    if "--json" in sys.argv:
        print_json({"status": "error", **describe_error(error)})
    exit_with_error(error)

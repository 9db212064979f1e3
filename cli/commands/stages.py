"""The commands that write to a workspace."""

import sys
from collections.abc import Callable
from pathlib import Path

from edgekit.cli.output import OutputOptions, describe_error, exit_with_error, print_json, print_lineage
from edgekit.core.errors import GateError
from edgekit.core.option_names import format_plain_call
from edgekit.options.arguments import BuildArguments, ExportArguments, PruneArguments, QuantizeArguments, RunArguments
from edgekit.options.workspace import OverwriteOptions, StageOptions, StrictOptions, WorkspaceOptions
from edgekit.pipeline import api
from edgekit.pipeline.results import StageGateError, StageResult


def run_export(arguments: ExportArguments, output: OutputOptions) -> None:
    """Reparameterize a checkpoint's pixel difference convolutions, and write model.onnx.

    Example: edgekit export ckpt.pth
    """
    _call_and_print(api.export, arguments, output)


def run_prune(arguments: PruneArguments, output: OutputOptions) -> None:
    """Prune channels, recover by distillation, and write model.pruned.pth and model.pruned.onnx.

    Example: edgekit prune --ratio 0.3 --minutes 10
    """
    _call_and_print(api.prune, arguments, output)


def run_quantize(arguments: QuantizeArguments, output: OutputOptions) -> None:
    """Calibrate, write model.int8.onnx or model.fp16.onnx, and build model.plan where TensorRT is installed.

    Example: edgekit quantize --int8
    """
    _call_and_print(api.quantize, arguments, output)


def run_build(arguments: BuildArguments, output: OutputOptions) -> None:
    """Build model.plan, and gate it if a GPU can run it.

    Example: edgekit build model.int8.onnx --size 720x1280
    """
    _call_and_print(api.build, arguments, output)


def run_all_stages(arguments: RunArguments, output: OutputOptions) -> None:
    """Export, prune, quantize to INT8, build an engine and write report.html. Run it again to resume.

    Example: edgekit run pidinet
    """
    _call_and_print(api.run, arguments, output)


def run_report(
    location: WorkspaceOptions, overwrite: OverwriteOptions, gate: StrictOptions, output: OutputOptions
) -> None:
    """Write report.html for the workspace's latest result, complete or not. Exits 3 for "Do not ship".

    Example: edgekit report
    """
    from edgekit.pipeline.gates.release_status import get_release_status
    from edgekit.pipeline.report.html import write_report
    from edgekit.pipeline.workspace.workspace import Workspace, open_workspace

    directory = Path(location.output_directory)
    Workspace(directory).get_latest_record()  # Raises before `open_workspace` creates any directory.
    with open_workspace(directory, overwrite.force) as workspace:
        record = workspace.get_latest_record()
        path, release = write_report(workspace, record), get_release_status(workspace, workspace.get_lineage(record))
    if output.json:
        print_json(
            {"status": release.status, "verdict": release.headline, "reason": release.reason, "written": [str(path)]}
        )
    else:
        print(f"{release.headline}. {release.reason}\nWrote {path}.")
    if release.status == "failed" or (gate.strict and release.status != "passed"):
        sys.exit(GateError.exit_status)


def _call_and_print(function: Callable[..., StageResult], arguments: StageOptions, output: OutputOptions) -> None:
    """Print the result whether or not the gate passes."""
    try:
        _print_result(function(**vars(arguments)), output)
    except StageGateError as error:
        _print_result(error.result, output, describe_error(error))
        exit_with_error(error)


def _print_result(result: StageResult, output: OutputOptions, error: dict[str, object] | None = None) -> None:
    written = list(map(str, result.written))
    summary = {"status": result.status, "written": written, **(error or {})}
    if result.trtexec_command and output.json:
        print_json({**summary, "command": result.trtexec_command})
    elif result.trtexec_command:
        print(f"Wrote {result.path}. Copy it to the board and run this. No gate checks the engine there.")
        print(result.trtexec_command)
    elif output.json:
        stages = [record.model_dump(mode="json") for record in result.stages]
        print_json({**summary, "stages": stages})
    else:
        print_lineage(result.stages)
        print(f"Wrote {', '.join(written)}.")
        if not error:
            print(f"Next: {_format_next_command(result)}")


def _format_next_command(result: StageResult) -> str:
    last, directory = result.stages[-1], result.path.parent
    if last.stage in ("export", "prune"):
        options = {"precision": "int8", "output_directory": None if directory == Path() else directory}
        return format_plain_call("quantize", [], options)
    return format_plain_call("bench", [result.path if last.latency_ms else result.model_path], {})

"""Taking a stage's output through its gate into the workspace, and turning the outcome into a result or an error."""

import logging
from dataclasses import replace
from pathlib import Path

from edgekit.core.option_names import format_option
from edgekit.core.optional_imports import is_installed
from edgekit.pipeline.commit import commit_output
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.gates.gate import evaluate_gate
from edgekit.pipeline.gates.release_status import get_release_status
from edgekit.pipeline.results import StageGateError, StageResult
from edgekit.pipeline.stages.output import StageOutput, StageRequest, load_graph_output
from edgekit.pipeline.stages.prune import PRUNED_CHECKPOINT_NAME
from edgekit.pipeline.workspace.lineage import find_unverified_link
from edgekit.pipeline.workspace.manifest import ArtifactRecord

logger = logging.getLogger(__name__)


def finish_stage(context: StageContext, output: StageOutput) -> ArtifactRecord:
    """Gate and commit the output, and return its record. Raises `StageGateError` if it failed."""
    record = commit_output(context, output, evaluate_gate(context, output))
    if record.status == "failed":
        message = f"The {record.stage} gate failed: {record.reason}. The artifact is stored as {record.name}."
        raise StageGateError(message, _get_gate_hint(record, output), create_result(context, record))
    return record


def gate_pending_ancestors(context: StageContext, parent: ArtifactRecord) -> ArtifactRecord:
    """Run the gates that `parent` and its ancestors skipped, where their files are here. Return its current record."""
    workspace, lineage = context.workspace, context.workspace.get_lineage(parent)
    for index, record in enumerate(lineage if context.options.check else ()):
        if not index or record.status == "passed" or find_unverified_link(lineage[:index]):
            continue
        is_available = record.is_output and workspace.is_intact(record) and workspace.is_intact(lineage[index - 1])
        if not is_available or record.status == "failed" or (record.stage == "export" and not is_installed("torch")):
            break
        logger.info(f"Gating {record.name}, which is {record.status}.")
        request = StageRequest(record.stage, record.name, lineage[index - 1], record.options, record.key)
        output = load_graph_output(workspace, request, record)
        if weights := workspace.find_cached_record(record.key, "checkpoint"):
            output = replace(output, checkpoint=(PRUNED_CHECKPOINT_NAME, workspace.get_path(weights).read_bytes()))
        lineage[index] = finish_stage(context, output)
    return lineage[-1]


def finish_call(context: StageContext, result: StageResult) -> StageResult:
    """Return `result`. With `strict`, raise `StageGateError` unless every stage passed conclusively."""
    if context.options.strict:
        release = None if result.trtexec_command else get_release_status(context.workspace, result.stages)
        if release is None or release.status != "passed":
            reason = f"{release.headline}. {release.reason}" if release else "No gate checks a trtexec build."
            raise StageGateError(f"{format_option('strict', True)} requires a conclusive pass. {reason}", "", result)
    return result


def create_result(context: StageContext, record: ArtifactRecord) -> StageResult:
    workspace = context.workspace
    lineage = workspace.get_lineage(record)
    graph = next(entry for entry in reversed(lineage) if entry.kind == "onnx")
    return StageResult(
        record.status,
        workspace.get_path(record),
        workspace.get_path(graph),
        get_written_paths(context),
        tuple(lineage),
    )


def get_written_paths(context: StageContext) -> tuple[Path, ...]:
    """Return the files that this call wrote, without those of the state directory."""
    workspace = context.workspace
    return tuple(workspace.directory / name for name in workspace.written_names if not name.startswith("."))


def _get_gate_hint(record: ArtifactRecord, output: StageOutput) -> str:
    if record.drift is None:
        return ""
    hint = None
    if record.stage == "prune":
        hint = f"Increase {format_option('minutes')}, reduce {format_option('ratio')}"
    elif record.stage == "quantize":
        hint = f"Try {format_option('keep_float')} or {format_option('precision', 'fp16')}"
    elif output.baseline:
        hint = f"The engine tiles or pads the test images. Increase {format_option('max_size')}"
    elif record.stage == "export" and record.options:
        hint = "The fixed shape tiles or pads the test images. Gate on images of that size"
    return f"{hint}, or accept the loss with {format_option('max_drift')}." if hint else ""

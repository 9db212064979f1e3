"""The stage sequence of each API function. Every step is: stage output, gate result, workspace commit.

A stage finds its own cached output, so repeating a call resumes it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgekit.core.allocator import disable_malloc_trimming
from edgekit.core.errors import EdgekitError
from edgekit.core.files import replace_surrogates
from edgekit.core.option_names import format_plain_call
from edgekit.deploy.hardware.gpu import find_gpu
from edgekit.models.pidinet.pretrained import resolve_checkpoint
from edgekit.options.arguments import BuildArguments, ExportArguments, PruneArguments, QuantizeArguments, RunArguments
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.options.workspace import StageOptions
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.report.html import REPORT_NAME, write_report
from edgekit.pipeline.results import StageGateError, StageResult
from edgekit.pipeline.stage_runner import (
    create_result,
    finish_call,
    finish_stage,
    gate_pending_ancestors,
    get_written_paths,
)
from edgekit.pipeline.stages.engine import build_engine, can_build_engine, log_deferred_build
from edgekit.pipeline.stages.export import export_model
from edgekit.pipeline.stages.fused import build_fused_program
from edgekit.pipeline.stages.jetpack import write_jetpack_model
from edgekit.pipeline.stages.prune import prune_model
from edgekit.pipeline.stages.quantize import check_quantization_inputs, quantize_model
from edgekit.pipeline.stages.stage_inputs import (
    get_export_record,
    get_latest_fp32_record,
    import_checkpoint,
    import_model,
)
from edgekit.pipeline.workspace.dataset_settings import inherit_dataset_settings
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import FP32_MODEL_NAME, open_workspace


def run_export(arguments: ExportArguments) -> StageResult:
    with _open_context("export", arguments) as context:
        return finish_call(
            context, create_result(context, _export(context, arguments.checkpoint, arguments, arguments.fixed_shape))
        )


def run_prune(arguments: PruneArguments) -> StageResult:
    with _open_context("prune", arguments) as context:
        checkpoint = arguments.checkpoint
        parent = _export(context, checkpoint, arguments) if checkpoint else get_export_record(context.workspace)
        parent = gate_pending_ancestors(context, parent)
        return finish_call(
            context, create_result(context, finish_stage(context, prune_model(context, parent, arguments)))
        )


def run_quantize(arguments: QuantizeArguments) -> StageResult:
    with _open_context("quantize", arguments) as context:
        check_quantization_inputs(context, arguments)
        can_build = can_build_engine(context, arguments, arguments.precision)
        model = arguments.model
        parent = import_model(context, Path(model)) if model else get_latest_fp32_record(context.workspace)
        parent = gate_pending_ancestors(context, parent)
        return finish_call(context, create_result(context, _quantize_and_build(context, parent, arguments, can_build)))


def run_build(arguments: BuildArguments) -> StageResult:
    with _open_context("build", arguments) as context:
        parent = import_model(context, Path(arguments.model))
        if not arguments.jetpack:
            parent = gate_pending_ancestors(context, parent) if find_gpu() else parent
            build_output = build_fused_program if arguments.fused else build_engine
            return finish_call(
                context, create_result(context, finish_stage(context, build_output(context, parent, arguments)))
            )
        path, command = write_jetpack_model(context.workspace, parent, str(arguments.jetpack), arguments)
        result = replace(create_result(context, parent), status="unchecked", path=path, trtexec_command=command)
        return finish_call(context, result)


def run_all_stages(arguments: RunArguments) -> StageResult:
    with _open_context("run", arguments) as context:
        workspace = context.workspace
        workspace.check_overwrite(REPORT_NAME)
        check_quantization_inputs(context, arguments)
        can_build = can_build_engine(context, arguments, arguments.precision)
        try:
            record = _export(context, arguments.checkpoint, arguments)
            if arguments.prune:
                record = finish_stage(context, prune_model(context, record, arguments))
            record = _quantize_and_build(context, record, arguments, can_build)
        except (EdgekitError, KeyboardInterrupt) as error:
            if get_written_paths(context):
                write_report(workspace, workspace.get_latest_record(), str(error) or "It was interrupted.")
            if isinstance(error, StageGateError):
                error.result = replace(error.result, written=get_written_paths(context))
            raise
        write_report(workspace, record)
        return finish_call(context, create_result(context, record))


@contextmanager
def _open_context(function: str, arguments: StageOptions) -> Iterator[StageContext]:
    options = arguments.get_changed_options()
    positional = [options.pop(name) for name in ("checkpoint", "model") if name in options]
    if isinstance(arguments, QuantizeArguments):
        options = {"precision": arguments.precision, **options}  # The command requires it.
    with disable_malloc_trimming(), open_workspace(Path(arguments.output_directory), arguments.force) as workspace:
        if isinstance(arguments, QuantizeArguments | BuildArguments) and arguments.model:
            inherit_dataset_settings(workspace, Path(arguments.model))
        yield StageContext(workspace, arguments, replace_surrogates(format_plain_call(function, positional, options)))


def _export(
    context: StageContext,
    checkpoint: Path | str,
    overrides: CheckpointOverrides,
    shape: Sequence[int | None] = (None, None, None),
) -> ArtifactRecord:
    context.workspace.check_overwrite(FP32_MODEL_NAME)
    parent = import_checkpoint(
        context, resolve_checkpoint(str(checkpoint)), overrides.select_group(CheckpointOverrides)
    )
    return finish_stage(context, export_model(context, parent, shape))


def _quantize_and_build(
    context: StageContext, parent: ArtifactRecord, arguments: QuantizeArguments | RunArguments, can_build: bool
) -> ArtifactRecord:
    """Return the engine's record or, without `can_build`, the quantized graph's."""
    record = finish_stage(context, quantize_model(context, parent, arguments))
    if can_build:
        return finish_stage(context, build_engine(context, record, arguments))
    log_deferred_build(context, record, arguments)
    return record

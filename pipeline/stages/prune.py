"""The prune stage: from the exported checkpoint to model.pruned.pth and model.pruned.onnx."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.core.errors import InputError
from edgekit.core.files import write_atomically
from edgekit.core.images import ImageFile
from edgekit.core.onnx_model import get_input_shape, load_model
from edgekit.core.option_names import format_call
from edgekit.core.overwrite import check_overwrite
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import make_random_input, time_calls
from edgekit.deploy.runtimes.registry import create_onnx_runner
from edgekit.options.pruning import DEFAULT_RATIO, PruningOptions
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.model_loading import require_torch
from edgekit.pipeline.stages.export import export_checkpoint
from edgekit.pipeline.stages.output import (
    StageOutput,
    StageRequest,
    create_graph_output,
    create_request,
    load_cached_graph,
)
from edgekit.pipeline.workspace.details import PruningDetails
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import PRUNED_MODEL_NAME, Workspace

if TYPE_CHECKING:
    from edgekit.models.pidinet.network import PiDiNet

PRUNED_CHECKPOINT_NAME = "model.pruned.pth"
SPEEDUP_TIMING_SECONDS = 2.0


def prune_model(context: StageContext, parent: ArtifactRecord, options: PruningOptions) -> StageOutput:
    """Prune the checkpoint behind the exported graph `parent`."""
    workspace = context.workspace
    extra_paths = context.list_image_files(options.extra_images) if options.extra_images else []
    train_paths, val_paths = (
        context.dataset.get_image_paths("train") + extra_paths,
        context.dataset.get_image_paths("val"),
    )
    settings = {"speedup": options.speedup} if options.speedup else {"ratio": options.ratio or DEFAULT_RATIO}
    settings |= {"resolution": options.resolution} if options.resolution else {}
    settings["minutes"] = options.minutes
    request = create_request("prune", PRUNED_MODEL_NAME, parent, settings, [*train_paths, *val_paths])
    workspace.check_overwrite(PRUNED_MODEL_NAME)
    existing = workspace.get_record(PRUNED_CHECKPOINT_NAME)
    check_overwrite(
        workspace.directory / PRUNED_CHECKPOINT_NAME,
        workspace.force,
        lambda _: bool(existing and existing.key == request.key),
    )
    context.check_dataset(parent)

    temporary_directory = workspace.state_directory / f"pruning-{request.key[:16]}"
    cached_weights = workspace.find_cached_record(request.key, "checkpoint")
    weights_path = workspace.get_path(cached_weights) if cached_weights else temporary_directory / "result.pth"
    if not weights_path.is_file():
        content = _train_student(workspace, parent, options, (train_paths, val_paths), temporary_directory)
        write_atomically(weights_path, content)
    # Training is bounded by wall-clock time, so new weights do not match a cached graph with the same key.
    output = load_cached_graph(workspace, request) if cached_weights else None
    return replace(
        output or _export_student(workspace, request, weights_path),
        checkpoint=(PRUNED_CHECKPOINT_NAME, weights_path.read_bytes()),
        temporary_directory=temporary_directory,
    )


def _train_student(
    workspace: Workspace,
    parent: ArtifactRecord,
    options: PruningOptions,
    image_paths: tuple[list[ImageFile], list[ImageFile]],
    temporary_directory: Path,
) -> bytes:
    """Return the serialized checkpoint after pruning and distillation on the train and val `image_paths`."""
    if (checkpoint := workspace.find_record(parent.parent)) is None:
        raise InputError(
            f"The checkpoint behind {parent.name} is missing from the workspace.",
            f"Run {format_call('prune', 'CKPT')}.",
        )
    require_torch()
    from edgekit.models.pidinet.checkpoint import load_checkpoint, serialize_checkpoint
    from edgekit.models.pruning.pruner import SpeedupTarget, prune_and_recover

    teacher = load_checkpoint(workspace.get_path(checkpoint))
    goal = SpeedupTarget(options.speedup, _measure_speedup) if options.speedup else options.ratio or DEFAULT_RATIO
    result = prune_and_recover(
        teacher, goal, options.resolution, 60 * options.minutes, image_paths, temporary_directory
    )
    return serialize_checkpoint(result.model, result.curve)


def _export_student(workspace: Workspace, request: StageRequest, weights_path: Path) -> StageOutput:
    exported = export_checkpoint(weights_path, get_input_shape(load_model(workspace.get_path(request.parent))))
    from edgekit.models.checkpoint_io import load_tensors

    details = PruningDetails(**dict(exported.details), curve=load_tensors(weights_path).get("curve", []))
    return create_graph_output(request, exported.model, details, exported.defect)


def _measure_speedup(original: "PiDiNet", pruned: "PiDiNet") -> float:
    """Return the latency ratio of the two fp32 graphs on this machine's default runtime."""
    from edgekit.models.pidinet.onnx_export import export_onnx

    with (
        EdgeDetector(create_onnx_runner(export_onnx(original))) as original_detector,
        EdgeDetector(create_onnx_runner(export_onnx(pruned))) as pruned_detector,
    ):
        calls = [partial(detector, make_random_input(detector)) for detector in (original_detector, pruned_detector)]
        before, after = time_calls(calls, SPEEDUP_TIMING_SECONDS)
    return before.median / after.median

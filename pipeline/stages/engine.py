"""The engine stage: from an ONNX graph to model.plan."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

import onnx

from edgekit.core.errors import GateError, InputError, MissingError
from edgekit.core.files import make_cache_key
from edgekit.core.images import read_image
from edgekit.core.onnx_model import Precision, get_precision, load_model, make_shapes_dynamic
from edgekit.core.option_names import format_call
from edgekit.datasets.edge_maps import InvalidEdgeMapError
from edgekit.deploy import EdgeDetector
from edgekit.deploy.engine.builder import EngineBuilder, UnsupportedTargetError
from edgekit.deploy.engine.metadata import read_engine_metadata
from edgekit.deploy.hardware.gpu import Gpu, describe_missing_gpu, find_gpu
from edgekit.options.engine import EngineOptions
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.engine_factory import create_engine, describe_target, get_inherited_metadata, open_engine
from edgekit.pipeline.gates.score_cache import EvaluationTarget
from edgekit.pipeline.model_loading import open_onnx_detector
from edgekit.pipeline.stages.output import Engine, StageOutput, StageRequest, create_request, measure_latency
from edgekit.pipeline.workspace.manifest import ArtifactRecord

PLAN_NAME = "model.plan"

logger = logging.getLogger(__name__)


def build_engine(context: StageContext, parent: ArtifactRecord, options: EngineOptions) -> StageOutput:
    workspace, builder = context.workspace, EngineBuilder(options.sm)
    workspace.check_overwrite(PLAN_NAME, f"{PLAN_NAME}.json")
    model = load_model(workspace.get_path(parent))
    profile = builder.create_profile(model, options)
    if builder.is_local_target:
        context.check_dataset(parent)
    settings = {"profile": profile.model_dump(mode="json"), "workspace_mb": options.workspace_mb}
    request = create_request("engine", PLAN_NAME, parent, {**describe_target(builder), **settings})

    cached, metadata = workspace.find_cached_record(request.key, "engine"), None
    with suppress(InputError):  # A plan with an invalid sidecar is rebuilt.
        metadata = read_engine_metadata(workspace.get_path(cached)) if cached else None
    if cached and metadata:
        logger.info(f"{cached.name} is up to date.")
        metadata = metadata.model_copy(update=get_inherited_metadata(model))
        engine = Engine(workspace.get_path(cached).read_bytes(), metadata)
    else:
        _log_build_start(builder, model, parent)
        engine = create_engine(builder, model, parent.label, options)
    return create_engine_output(context, request, model, engine, builder.is_local_target)


def create_engine_output(
    context: StageContext, request: StageRequest, model: onnx.ModelProto, engine: Engine, is_local_target: bool
) -> StageOutput:
    """Return the output for an engine of `model`. If the local GPU is its target, it is probed and timed."""
    output, profile = StageOutput(request, engine, engine.metadata.sha256, None), engine.metadata.profile
    if not is_local_target:
        actual = f"this machine has a {gpu}" if (gpu := find_gpu()) else describe_missing_gpu()
        return replace(output, unchecked_reason=f"it needs an SM{engine.metadata.sm} GPU to run, and {actual}")
    try:
        with open_engine(engine) as detector:
            return replace(
                output,
                target=EvaluationTarget(request.name, output.identity, partial(open_engine, engine)),
                latency_ms=measure_latency(detector, profile.opt_shape[1:], profile.opt_shape[0]),
                runtime=detector.runtime,
                baseline=_make_tiled_baseline(context, request.parent, model, detector),
            )
    except (GateError, InvalidEdgeMapError) as error:
        return replace(output, defect=str(error))
    except MissingError as error:
        logger.warning(str(error))
        return replace(output, unchecked_reason=f"it cannot run here ({error.message.rstrip('.')})")


def can_build_engine(context: StageContext, options: EngineOptions, precision: Precision) -> bool:
    """Return whether this machine can build the engine, and log the cause if not. Call it before long stages."""
    if options.sm:
        Gpu("target GPU", options.sm).require_precision(precision)
    try:
        EngineBuilder(options.sm).gpu.require_precision(precision)
    except (MissingError, UnsupportedTargetError) as error:
        logger.info(f"The graph will be written, but no engine can be built on this machine. {error}")
        return False
    context.workspace.check_overwrite(PLAN_NAME, f"{PLAN_NAME}.json")
    return True


def log_deferred_build(context: StageContext, parent: ArtifactRecord, options: EngineOptions) -> None:
    """Log the call that builds the engine on the device."""
    if (existing := context.workspace.get_record(PLAN_NAME)) and existing.parent != parent.identity:
        logger.warning(f"{PLAN_NAME} was built from another graph.")
    device_options = replace(options.select_group(EngineOptions), sm=None).get_changed_options()
    logger.warning(
        f"No engine was built. To finish, copy {context.workspace.directory.resolve()} to the device "
        f"and run {format_call('build', parent.name, **device_options)} in it."
    )


def _log_build_start(builder: EngineBuilder, model: onnx.ModelProto, parent: ArtifactRecord) -> None:
    logger.info(f"Building an engine for the {builder.gpu} with {builder.library.name} {builder.library.version}.")
    if builder.library.can_build_without_gpu and builder.gpu.sm == 75 and get_precision(model) == "int8":
        logger.warning(
            "NVIDIA documents no INT8 convolution for TensorRT-RTX on Turing. "
            f"On a Titan RTX, run `pip install tensorrt`, then {format_call('build', parent.label)}."
        )


def _make_tiled_baseline(
    context: StageContext, parent: ArtifactRecord, model: onnx.ModelProto, engine: EdgeDetector
) -> EvaluationTarget | None:
    """Return the parent with the engine's tiling and padding, or None if the test images need neither.

    The stage's own drift then measures only what the engine changes, and the total drift includes the tiling.
    """
    min_shape, max_shape = ((1, *shape[1:]) for shape in (engine.runner.min_shape, engine.runner.max_shape))
    samples = context.test_scorer.samples if context.test_scorer else ()
    sizes = (read_image(sample.require_image()).shape[:2] for sample in samples)
    if all(engine.accepts_shape((engine.runner.min_shape[0] or 1, *size)) for size in sizes):
        return None

    def open_tiled_detector() -> EdgeDetector:
        detector = open_onnx_detector(make_shapes_dynamic(model))
        detector.runner.min_shape, detector.runner.max_shape = min_shape, max_shape
        return detector

    identity = make_cache_key(parent.identity, min_shape, max_shape)
    return EvaluationTarget(f"{parent.label} in tiles", identity, open_tiled_detector)

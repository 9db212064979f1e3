"""The engine stage for the fused runtime: from an FP16 or INT8 graph to model.fused."""

import logging

from pydantic import JsonValue

from edgekit.core.errors import InputError
from edgekit.core.onnx_model import get_input_shape, get_precision, load_model
from edgekit.core.option_names import format_option
from edgekit.deploy.engine.builder import create_profile
from edgekit.deploy.engine.metadata import EngineMetadata
from edgekit.deploy.fused.compiler import SUPPORTED_SMS, compile_model
from edgekit.deploy.fused.program import FORMAT_VERSION, load_program
from edgekit.deploy.hardware.gpu import describe_missing_gpu, find_gpu
from edgekit.options.engine import EngineOptions
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.engine_factory import create_probes, get_inherited_metadata
from edgekit.pipeline.stages.engine import create_engine_output
from edgekit.pipeline.stages.output import Engine, StageOutput, create_request
from edgekit.pipeline.workspace.manifest import ArtifactRecord

FUSED_NAME = "model.fused"
DEFAULT_MAX_SIDE = 1920
"""Buffers are allocated for the actual size, so a larger maximum costs nothing until it is used."""

logger = logging.getLogger(__name__)


def build_fused_program(context: StageContext, parent: ArtifactRecord, options: EngineOptions) -> StageOutput:
    """Compile for `options.sm` or the local GPU. A device without Triton can gate a program from a workstation."""
    workspace, gpu = context.workspace, find_gpu()
    if (sm := options.sm or (gpu.sm if gpu else None)) is None:
        raise InputError(
            f"The fused runtime needs a target, and {describe_missing_gpu()}.",
            f"Set {format_option('sm')} to one of {', '.join(map(str, SUPPORTED_SMS))}. A Jetson Orin is 87.",
        )
    workspace.check_overwrite(FUSED_NAME)
    model = load_model(workspace.get_path(parent))
    profile = create_profile(model, options)
    if not (options.max_size or options.static):
        max_side = max(DEFAULT_MAX_SIDE, *profile.max_shape[1:])
        _, height, width = get_input_shape(model)
        max_shape = profile.max_shape[0], height or max_side, width or max_side
        profile = profile.model_copy(update={"max_shape": max_shape})
    is_local_target = gpu is not None and gpu.sm == sm
    if is_local_target:
        context.check_dataset(parent)
    settings: dict[str, JsonValue] = {
        "library": "fused",
        "format": FORMAT_VERSION,
        "sm": sm,
        "profile": profile.model_dump(mode="json"),
    }
    request = create_request("engine", FUSED_NAME, parent, settings)

    if cached := workspace.find_cached_record(request.key, "fused"):
        logger.info(f"{cached.name} is up to date.")
        program, metadata = load_program(workspace.get_path(cached).read_bytes())
        metadata = metadata.model_copy(update=get_inherited_metadata(model))
    else:
        logger.info(f"Compiling the fused runtime for SM{sm}.")
        program = compile_model(model, sm)
        source = {"sha256": program.compute_identity(), "source": parent.label, "precision": get_precision(model)}
        target = {"library": "fused", "version": program.compiler_version, "gpu": "NVIDIA GPU", "sm": sm}
        measured = {"profile": profile, "probes": create_probes(model, profile), **get_inherited_metadata(model)}
        metadata = EngineMetadata.model_validate({**source, **target, **measured})
    return create_engine_output(context, request, model, Engine(program, metadata), is_local_target)

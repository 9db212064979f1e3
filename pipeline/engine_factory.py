"""Building an engine together with its metadata and probes."""

import json

import numpy as np
import onnx
from pydantic import JsonValue

from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16
from edgekit.core.files import compute_sha256
from edgekit.core.onnx_model import get_metadata, get_precision, get_threshold, make_shapes_dynamic
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.engine.builder import EngineBuilder, get_precision_flags
from edgekit.deploy.engine.metadata import EngineMetadata, OptimizationProfile
from edgekit.deploy.engine.probes import Probe
from edgekit.deploy.fused.runner import FusedRunner
from edgekit.deploy.runtimes.tensorrt_runner import TensorRtRunner
from edgekit.options.engine import EngineOptions
from edgekit.pipeline.model_loading import open_onnx_detector
from edgekit.pipeline.stages.output import Engine

PROBE_SIZES = ((96, 128), (128, 96), (75, 101))
MAX_EXTRA_PROBE_PIXELS = 200_000


def create_engine(builder: EngineBuilder, model: onnx.ModelProto, source_name: str, options: EngineOptions) -> Engine:
    profile = builder.create_profile(model, options)
    probes = create_probes(model, profile)  # First, so that a failure here does not discard a long build.
    graph = model if profile.min_shape == profile.max_shape else make_shapes_dynamic(model)
    graph = graph if builder.library.has_precision_flags else apply_strong_types(graph)
    plan = builder.build(graph, profile, options.workspace_mb)
    fields = {"sha256": compute_sha256(plan), "source": source_name, "precision": get_precision(model)}
    measured = {"profile": profile, "probes": probes, **get_inherited_metadata(model)}
    return Engine(plan, EngineMetadata.model_validate({**fields, **describe_target(builder), **measured}))


def get_inherited_metadata(model: onnx.ModelProto) -> dict[str, object]:
    """Return the `EngineMetadata` fields that are copied from the graph's metadata."""
    input_range = get_metadata(model).get("input_range")
    return {"threshold": get_threshold(model), "input_range": input_range and tuple(json.loads(input_range))}


def open_engine(engine: Engine) -> EdgeDetector:
    """Return a detector for the engine. Raises `GateError` if it fails its probes."""
    if isinstance(engine.program, bytes):
        return EdgeDetector(TensorRtRunner(engine.program, engine.metadata))
    return EdgeDetector(FusedRunner(engine.program, engine.metadata))


def apply_strong_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert the float remainder of a rescaled INT8 graph to FP16, for a build that has no precision flags."""
    return convert_to_fp16(model) if get_precision_flags(model) == ["INT8", "FP16"] else model


def describe_target(builder: EngineBuilder) -> dict[str, JsonValue]:
    library, gpu = builder.library, builder.gpu
    return {"library": library.name, "version": library.version, "gpu": gpu.name, "sm": gpu.sm}


def create_probes(model: onnx.ModelProto, profile: OptimizationProfile) -> list[Probe]:
    """Return probes in both orientations and an odd size, clipped to the profile. Of large ones, only the first."""
    probes: list[Probe] = []
    with open_onnx_detector(make_shapes_dynamic(model)) as detector:
        for seed, size in enumerate(PROBE_SIZES):
            batch_size, height, width = np.clip((1, *size), profile.min_shape, profile.max_shape).tolist()
            if not probes or batch_size * height * width <= MAX_EXTRA_PROBE_PIXELS:
                seeds = range(seed * batch_size, (seed + 1) * batch_size)
                images = np.stack([make_synthetic_sample(image_seed, height, width)[0] for image_seed in seeds])
                probes.append(Probe.from_arrays(images, detector(images)))
    return probes

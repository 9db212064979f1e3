"""Building, running and checking a small engine of each precision, with no checkpoint and no dataset."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from edgekit.calibration.fp16 import quantize_fp16
from edgekit.calibration.int8 import quantize_int8
from edgekit.core.errors import EdgekitError, GateError, MissingError
from edgekit.core.images import encode_png
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy.benchmark.timing import make_random_input, time_calls
from edgekit.deploy.engine.builder import EngineBuilder
from edgekit.options.engine import EngineOptions
from edgekit.pipeline.diagnostics.doctor import DiagnosticResult
from edgekit.pipeline.engine_factory import create_engine, open_engine

CHANNEL_COUNT = 32
ENGINE_OPTIONS = EngineOptions(size=(128, 128))

# One layer of each kind that PiDiNet has.
_GRAPH = f"""
    <ir_version: 7, opset_import: ["" : 13]>
    small (uint8[n, h, w, 3] image) => (float[n, 1, h, w] edges) {{
        floats = Cast <to = 1> (image)
        planes = Transpose <perm = [0, 3, 1, 2]> (floats)
        features = Conv <pads = [1, 1, 1, 1]> (planes, stem)
        filtered = Conv <pads = [2, 2, 2, 2], group = {CHANNEL_COUNT}> (features, depthwise)
        hidden = Relu (filtered)
        branch = Conv (hidden, pointwise)
        block = Add (branch, features)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (block)
        context = Conv <pads = [5, 5, 5, 5], dilations = [5, 5]> (pooled, dilated)
        coarse = Conv (context, reduce)
        fine = Conv (block, reduce, bias)
        sizes = Shape (fine)
        resized = Resize <mode = "linear"> (coarse, , , sizes)
        logits = Add (fine, resized)
        edges = Sigmoid (logits)
    }}"""


def run_self_test() -> Iterator[DiagnosticResult]:
    """Yield one result for each precision."""
    try:
        builder = EngineBuilder()
        models = _create_models(builder.gpu.has_int8)
    except MissingError as error:
        yield _describe_failure("Self-test", error)
        return
    for precision, model in models.items():
        try:
            yield DiagnosticResult(f"{precision} engine", True, _verify_engine(builder, model))
        except EdgekitError as error:
            yield _describe_failure(f"{precision} engine", error)


def create_test_model() -> onnx.ModelProto:
    """Return a graph that sums the magnitudes of random pixel differences, which are large at edges."""
    rng, model, width = np.random.default_rng(0), onnx.parser.parse_model(_GRAPH), CHANNEL_COUNT
    stem, depthwise = rng.normal(size=(width, 3, 3, 3)) / 100, rng.normal(size=(width, 1, 5, 5)) / 4
    tensors = {
        "stem": stem - stem.mean(axis=(2, 3), keepdims=True),
        "depthwise": depthwise,
        "pointwise": rng.random((width, width, 1, 1)) / width,
        "dilated": rng.normal(size=(width, width, 3, 3)) / width,
        "reduce": np.full((1, width, 1, 1), 8 / width),
        "bias": np.full(1, -3),
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(array.astype(np.float32), name) for name, array in tensors.items()
    )
    return model


def _create_models(has_int8: bool) -> dict[str, onnx.ModelProto]:
    model = create_test_model()
    with tempfile.TemporaryDirectory() as directory:
        image_paths = [Path(directory, f"{seed}.png") for seed in range(4)]
        for seed, path in enumerate(image_paths):
            path.write_bytes(encode_png(make_synthetic_sample(seed, 160, 160)[0]))
        models = {"fp32": model, "FP16": quantize_fp16(model, image_paths)}
        if has_int8:
            models["INT8"] = quantize_int8(model, image_paths, "percentile").model
    return models


def _verify_engine(builder: EngineBuilder, model: onnx.ModelProto) -> str:
    engine = create_engine(builder, model, "MODEL.onnx", ENGINE_OPTIONS)
    if not builder.is_local_target:
        raise MissingError(f"built for the {builder.gpu}, but there is no GPU to run it")
    with open_engine(engine) as detector:
        image = make_random_input(detector, ENGINE_OPTIONS.size)
        expected = detector(image)
        (latency,) = time_calls([partial(detector, image)], 0.2)
        if not np.allclose(detector(image), expected, atol=0.1):
            raise GateError("its edge map changed once it ran as a CUDA graph")
    return f"built, ran and matched its graph; {latency.median:.2f} ms"


def _describe_failure(subject: str, error: EdgekitError) -> DiagnosticResult:
    return DiagnosticResult(subject, False, error.message.rstrip("."), exit_status=error.exit_status)

"""Inference with OpenVINO on the CPU."""

import io
import platform
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import onnx

from edgekit.core.cache import read_cache, write_cache
from edgekit.core.files import compute_sha256, make_cache_key
from edgekit.core.optional_imports import import_optional
from edgekit.core.types import Array, Float32Array, UInt8Array
from edgekit.core.version import __version__
from edgekit.deploy.runtimes.base import LayerTiming, Runner

STATIC_COMPILE_CALL_COUNT = 24  # About the number of calls that amortize a static-shape compilation.
MAX_STATIC_SHAPES = 3
KERNEL_CACHE_CAPACITY = 400  # Enough for a few image sizes. With the default, mixed sizes can use gigabytes.
INT8_TILE_SIZE = 2176  # A 4K frame is then two tiles.
# By default OpenVINO computes in bf16 where it is supported, so the output would depend on the processor.
COMPILE_CONFIG = {"INFERENCE_PRECISION_HINT": "f32"}
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_PRECISION_NAMES = {"f32": "fp32", "u8": "int8", "i8": "int8"}


def compile_graph(serialized_model: bytes) -> Callable[[Mapping[str, Array]], list[Array]]:
    """Return a function from any ONNX graph's inputs, by name, to its outputs in fp32 arithmetic."""
    core = import_optional("openvino").Core()
    compiled_model = core.compile_model(core.read_model(serialized_model), "CPU", COMPILE_CONFIG)
    return lambda inputs: list(
        compiled_model({port: inputs[port.any_name] for port in compiled_model.inputs}).to_tuple()
    )


class OpenVinoRunner(Runner):
    """A static-shape compilation is about 10% faster. The first input shape gets one, and so do frequent shapes."""

    name = "openvino"

    def __init__(self, model: onnx.ModelProto, thread_count: int | None = None) -> None:
        self._openvino, self._model = import_optional("openvino"), model
        self._core = self._openvino.Core()
        self._read_model_properties(model)
        with suppress(RuntimeError):  # These two properties are private, and affect only speed and memory.
            self._core.set_property("CPU", {"CPU_RUNTIME_CACHE_CAPACITY": str(KERNEL_CACHE_CAPACITY)})
            if self.precision == "int8":  # Each residual Add then fuses into its convolution.
                self._core.set_property("CPU", {"SNIPPETS_MODE": "DISABLE"})
        self._config = COMPILE_CONFIG
        if self.precision == "int8" and IS_X86:
            self.tile_size = INT8_TILE_SIZE
        elif self.precision == "int8":
            # OpenVINO's Arm plugin fails to compile the rewritten graph for integer kernels. Q/DQ then runs in fp32.
            self._config = COMPILE_CONFIG | {"LP_TRANSFORMS_MODE": "NO"}
        if thread_count:
            self._config = self._config | {"INFERENCE_NUM_THREADS": str(thread_count)}
        self._static_requests: dict[tuple[int, ...], Any] = {}
        self._dynamic_request: Any = None
        self._call_counts: Counter[tuple[int, ...]] = Counter()

    def run(self, images: UInt8Array) -> Float32Array:
        try:
            edges: Float32Array = self._get_infer_request(images.shape).infer([images])[0]
        except RuntimeError as error:
            raise self._make_graph_error(error, images) from error
        return edges

    def profile_layers(self, images: UInt8Array, run_count: int) -> list[LayerTiming]:
        request = self._compile_model(images.shape, PERF_COUNT="YES").create_infer_request()
        for _ in range(run_count):
            request.infer([images])
        timings = []
        for node in request.get_compiled_model().get_runtime_model().get_ordered_ops():
            runtime_info = node.get_rt_info()
            kind, element_type, microseconds = (
                runtime_info[key].astype(str) for key in ("layerType", "runtimePrecision", "execTimeMcs")
            )
            if microseconds != "not_executed":
                precision = _PRECISION_NAMES.get(element_type, element_type)
                timings.append(LayerTiming(node.get_friendly_name(), kind, precision, float(microseconds) / 1000))
        return timings

    def close(self) -> None:
        self._static_requests.clear()
        self._dynamic_request = None

    def _get_infer_request(self, shape: tuple[int, ...]) -> Any:
        if shape not in self._static_requests and len(self._static_requests) < MAX_STATIC_SHAPES:
            self._call_counts[shape] += 1
            is_frequent = self._call_counts[shape] >= STATIC_COMPILE_CALL_COUNT
            if is_frequent or not (self._static_requests or self.is_single_use):
                self._static_requests[shape] = self._compile_model(shape).create_infer_request()
        if shape in self._static_requests:
            return self._static_requests[shape]
        self._dynamic_request = self._dynamic_request or self._compile_dynamic_model().create_infer_request()
        return self._dynamic_request

    def _compile_dynamic_model(self) -> Any:
        """Return the model compiled for dynamic shapes, from the user's cache if it is there."""
        cpu_properties = [
            self._core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ]
        graph_sha256 = compute_sha256(self._model.graph.SerializeToString())
        cache_key = make_cache_key(graph_sha256, cpu_properties, self._openvino.__version__, __version__)
        if cached_blob := read_cache("openvino", cache_key):
            return self._core.import_model(io.BytesIO(cached_blob), "CPU", self._config)
        compiled_model = self._compile_model(None)
        write_cache("openvino", cache_key, compiled_model.export_model().getvalue())
        return compiled_model

    def _compile_model(self, shape: tuple[int, ...] | None, **extra_config: str) -> Any:
        model = self._openvino_model.clone()
        if shape:
            model.reshape(list(shape))
        return self._core.compile_model(model, "CPU", self._config | extra_config)

    @cached_property
    def _openvino_model(self) -> Any:
        # This import is slow, and a cached compilation does not need it.
        from edgekit.deploy.runtimes.openvino_rewrites import adapt_for_openvino

        return self._core.read_model(adapt_for_openvino(self._model).SerializeToString())

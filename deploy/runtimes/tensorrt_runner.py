"""Inference with a TensorRT or TensorRT-RTX engine."""

from collections import defaultdict
from typing import Any

import numpy as np

from edgekit.core.errors import InputError, MissingError
from edgekit.core.files import compute_sha256
from edgekit.core.option_names import format_call
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.deploy.cuda.graph import CudaGraph
from edgekit.deploy.cuda.stream import Buffer, CudaStream
from edgekit.deploy.engine import tensorrt_api
from edgekit.deploy.engine.metadata import EngineMetadata
from edgekit.deploy.hardware.gpu import Gpu, describe_missing_gpu, find_gpu
from edgekit.deploy.runtimes.base import DeviceTimes, LayerTiming, Runner
from edgekit.deploy.runtimes.probe_check import verify_probes


def require_gpu(metadata: EngineMetadata | None, device_index: int = 0) -> Gpu:
    """Return the local GPU, or raise `MissingError` with a hint that names the engine's source graph."""
    if gpu := find_gpu(device_index):
        return gpu
    source = metadata.source if metadata else "model.int8.onnx"
    raise MissingError(
        f"An engine needs an NVIDIA GPU, and {describe_missing_gpu()}.",
        f"On this machine, use its source graph for inference, evaluation and benchmarks: `edgekit bench {source}`.",
    )


class TensorRtRunner(Runner):
    """Pinned buffers are allocated once, for the maximum shape. A repeated input shape runs as a CUDA graph."""

    _runtime: Any = None
    _engine: Any = None
    _context: Any = None
    _profiler: Any = None
    _rtx_config: tensorrt_api.RtxRuntimeConfig | None = None

    def __init__(self, plan: bytes, metadata: EngineMetadata | None, device_index: int = 0) -> None:
        self._metadata = metadata
        self._source_name = metadata.source if metadata else "MODEL.onnx"
        self._gpu = require_gpu(metadata, device_index)
        self._library, trt_logger = tensorrt_api.load_library(metadata.library if metadata else None)
        self.name = self._library.name.replace("_", "-")
        tensorrt_api.check_driver(self._library.name)
        self._plan_sha256 = metadata.sha256 if metadata else compute_sha256(plan)
        self._stream = CudaStream(device_index)
        self._is_closed = False
        self._buffers: list[Buffer] = []
        self._cuda_graph = CudaGraph(self._stream, is_enabled=False)
        self._input_shape: tuple[int, ...] = ()
        if metadata:
            self.precision, self.threshold = metadata.precision, metadata.threshold
            self.input_range = metadata.input_range
        try:
            with self._stream.activate():
                self._load_engine(plan, trt_logger)
            verify_probes(self, metadata.probes if metadata else (), self._gpu, format_call("build", self._source_name))
        except BaseException:
            self.close()
            raise

    def run(self, images: UInt8Array) -> Float32Array:
        output_shape = (images.shape[0], 1, *images.shape[1:3])
        stream, (input_buffer, output_buffer), pixel_count = self._stream, self._buffers, images.size // 3
        with stream.activate():
            is_same_shape = images.shape == self._input_shape
            if not is_same_shape:
                self._set_input_shape(images.shape, output_shape)
            input_buffer.host[: images.size] = images.ravel()
            stream.record_event(0)
            stream.copy_to_device(input_buffer, images.size)
            stream.record_event(1)
            # TensorRT completes a shape change during the next inference, which therefore cannot be captured.
            enqueue = self._context.execute_async_v3
            is_enqueued = (
                self._cuda_graph.launch_kernels(enqueue, stream.handle) if is_same_shape else enqueue(stream.handle)
            )
            stream.record_event(2)
            stream.copy_to_host(output_buffer, pixel_count)
            stream.record_event(3)
            stream.synchronize()
        if not is_enqueued:
            raise MissingError(f"The {self._gpu} could not run the engine: {self._library.pop_errors()}")
        return output_buffer.host[:pixel_count].reshape(output_shape).astype(np.float32)

    def get_device_times(self) -> DeviceTimes:
        with self._stream.activate():
            return DeviceTimes(*self._stream.get_intervals_ms())

    def profile_layers(self, images: UInt8Array, run_count: int) -> list[LayerTiming]:
        mean_ms: defaultdict[str, float] = defaultdict(float)

        def add_layer_time(name: str, ms: float) -> None:
            mean_ms[name] += ms / run_count

        with self._stream.activate():
            self._open_context(is_profiling=True)
        try:
            self.run(images)
            self._context.profiler = self._profiler = self._library.create_profiler(add_layer_time)
            for _ in range(run_count):
                self.run(images)
        finally:
            with self._stream.activate():
                self._open_context()  # A profiler cannot be detached from its context.
        with self._stream.activate():
            layer_properties = self._library.inspect_layers(self._engine)
        return [LayerTiming(name, *layer_properties.get(name, ("", "")), ms) for name, ms in mean_ms.items()]

    def format_resize_hint(self, height: int, width: int) -> str:
        max_size = max(height, self.max_shape[1] or 0), max(width, self.max_shape[2] or 0)
        return f"To avoid tiling, rebuild the engine with {format_call('build', self._source_name, max_size=max_size)}."

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with self._stream.activate():
            self._close_context()
            # The engine is destroyed with its last reference, which must happen before its runtime's.
            self._engine = self._runtime = None
            self._buffers = []
            self._stream.close()

    def _load_engine(self, plan: bytes, trt_logger: Any) -> None:
        trt = self._library.module
        self._runtime = self._library.create_instance("Runtime", trt_logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise self._make_load_error()

        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        names.sort(key=lambda name: self._engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT)
        shapes = [tuple(self._engine.get_tensor_shape(name)) for name in names]
        if len(names) != 2 or len(shapes[0]) != 4 or shapes[0][3] != 3:
            raise InputError(
                f"The engine's I/O tensors are {dict(zip(names, shapes, strict=True))}, "
                "but one NxHxWx3 input and one Nx1xHxW output are expected."
            )
        self._tensor_names = names
        min_shape = max_shape = shapes[0]
        if min(shapes[0]) < 0:
            min_shape, _, max_shape = map(tuple, self._engine.get_tensor_profile_shape(names[0], 0))
        self.min_shape, self.max_shape = min_shape[:3], max_shape[:3]

        max_input_elements = int(np.prod(max_shape))
        for name, element_count in zip(names, (max_input_elements, max_input_elements // 3), strict=True):
            dtype = np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))
            self._buffers.append(self._stream.allocate_buffer(element_count * dtype.itemsize, dtype))
        self._open_context()
        buffer_bytes = sum(buffer.host.nbytes for buffer in self._buffers)
        self.device_memory_bytes = self._library.get_context_memory_bytes(self._engine) + buffer_bytes

    def _open_context(self, is_profiling: bool = False) -> None:
        """Replace the execution context. A CUDA graph has no per-layer times, so a profiling context uses none."""
        self._close_context()
        library, engine = self._library, self._engine
        self._cuda_graph = CudaGraph(self._stream, is_enabled=not (is_profiling or library.has_jit_compilation))
        if library.has_jit_compilation:
            self._rtx_config = tensorrt_api.RtxRuntimeConfig(
                library.module, engine, self._plan_sha256, use_cuda_graph=not is_profiling
            )
            self._context = engine.create_execution_context(self._rtx_config.config)
        else:
            self._context = engine.create_execution_context()
        if self._context is None:
            raise self._make_load_error()
        for name, buffer in zip(self._tensor_names, self._buffers, strict=True):
            self._context.set_tensor_address(name, buffer.address)

    def _close_context(self) -> None:
        """Destroy the context before the runtime config and the profiler that it points to."""
        self._cuda_graph.reset()
        self._context, self._input_shape = None, ()
        if self._rtx_config:
            self._rtx_config.save_kernels()
        self._rtx_config = self._profiler = None

    def _set_input_shape(self, input_shape: tuple[int, ...], expected_output_shape: tuple[int, ...]) -> None:
        self._cuda_graph.reset()
        self._input_shape = ()
        input_name, output_name = self._tensor_names
        if not self._context.set_input_shape(input_name, input_shape):
            raise InputError(f"The engine rejected input shape {input_shape}: {self._library.pop_errors()}")
        if (output_shape := tuple(self._context.get_tensor_shape(output_name))) != expected_output_shape:
            raise InputError(f"The engine's output has shape {output_shape}, but {expected_output_shape} is expected.")
        self._input_shape = input_shape

    def _make_load_error(self) -> InputError:
        message = (
            f"{self._library.name} {self._library.version} on a {self._gpu} cannot load the engine: "
            f"{self._library.pop_errors()}"
        )
        if metadata := self._metadata:
            message += f" It was built by {metadata.library} {metadata.version} for a {metadata.gpu} (SM{metadata.sm})."
        return InputError(message, f"Rebuild it on this machine with {format_call('build', self._source_name)}.")

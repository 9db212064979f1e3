"""Inference with a fused program. It needs only NumPy and cuda-bindings."""

from contextlib import ExitStack

import numpy as np

from edgekit.core.constants import MIN_IMAGE_SIDE
from edgekit.core.errors import InputError, MissingError
from edgekit.core.option_names import format_call
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.deploy.cuda.drivers import BindingsDriver
from edgekit.deploy.cuda.graph import CudaGraph
from edgekit.deploy.cuda.stream import Buffer, CudaStream
from edgekit.deploy.engine.metadata import EngineMetadata
from edgekit.deploy.fused.launcher import BoundLaunch, Launcher, bind_launches
from edgekit.deploy.fused.layout import MAX_BATCH, MAX_SIDE
from edgekit.deploy.fused.program import INPUT_BUFFER, OUTPUT_BUFFER, FusedProgram, Shape
from edgekit.deploy.hardware.gpu import Gpu, get_driver_version
from edgekit.deploy.runtimes.base import DeviceTimes, LayerTiming, Runner
from edgekit.deploy.runtimes.probe_check import verify_probes
from edgekit.deploy.runtimes.tensorrt_runner import require_gpu

_PHASE_COUNT = len(DeviceTimes._fields)
_FIRST_PROFILING_EVENT = _PHASE_COUNT + 1


class FusedRunner(Runner):
    """Accepts the shapes in `metadata.profile`. Buffers grow on demand. A repeated shape runs as a CUDA graph."""

    name = "fused"
    min_shape: tuple[int, ...]
    max_shape: tuple[int, ...]

    def __init__(self, program: FusedProgram, metadata: EngineMetadata, device_index: int = 0) -> None:
        self._program, self._source_name = program, metadata.source
        self.precision, self.threshold = metadata.precision, metadata.threshold
        self.input_range = metadata.input_range
        self.min_shape = tuple(map(max, metadata.profile.min_shape, (1, MIN_IMAGE_SIDE, MIN_IMAGE_SIDE)))
        self.max_shape = tuple(map(min, metadata.profile.max_shape, (MAX_BATCH, MAX_SIDE, MAX_SIDE)))
        gpu = require_gpu(metadata, device_index)
        self._check_compatibility(gpu)
        self._stream = CudaStream(device_index)
        self._cuda_graph = CudaGraph(self._stream, is_enabled=True)
        self._module_resources, self._buffer_resources = ExitStack(), ExitStack()
        self._is_closed = False
        self._shape: Shape | None = None
        self._capacities: list[int] = []
        self._launches: list[BoundLaunch] = []
        try:
            with self._stream.activate():
                self._load_program()
            verify_probes(self, metadata.probes, gpu, self._format_build_call())
        except BaseException:
            self.close()
            raise

    def run(self, images: UInt8Array) -> Float32Array:
        shape, stream, pixel_count = self._check_images(images), self._stream, images.size // 3
        with stream.activate():
            is_same_shape = shape == self._shape
            if not is_same_shape:
                self._set_shape(shape)
            self._input.host[: images.size] = images.ravel()
            stream.record_event(0)
            stream.copy_to_device(self._input, images.size)
            stream.record_event(1)
            if not is_same_shape:  # Instantiating a graph for a shape that occurs once would cost more than it saves.
                self._enqueue_kernels(stream.handle)
            elif not self._cuda_graph.launch_kernels(self._enqueue_kernels, stream.handle):
                raise MissingError("cuGraphLaunch failed.", "Run `edgekit doctor` to check the installation.")
            stream.record_event(2)
            stream.copy_to_host(self._output, pixel_count)
            stream.record_event(3)
            stream.synchronize()
        return self._output.host[:pixel_count].reshape(shape[0], 1, *shape[1:]).copy()

    def get_device_times(self) -> DeviceTimes:
        with self._stream.activate():
            return DeviceTimes(*self._stream.get_intervals_ms()[:_PHASE_COUNT])

    def profile_layers(self, images: UInt8Array, run_count: int) -> list[LayerTiming]:
        self.run(images)
        stream, schedule, mean_ms = self._stream, self._program.schedule, np.zeros(len(self._launches))
        with stream.activate():
            for _ in range(run_count):
                stream.record_event(_FIRST_PROFILING_EVENT)
                for event_index, launch in enumerate(self._launches, _FIRST_PROFILING_EVENT + 1):
                    self._launcher.launch_kernel(launch, stream.handle)
                    stream.record_event(event_index)
                stream.synchronize()
                mean_ms += np.array(stream.get_intervals_ms()[_FIRST_PROFILING_EVENT:]) / run_count
        timings = []
        for scheduled_launch, ms in zip(schedule.launches, mean_ms.tolist(), strict=True):
            source = schedule.kernels[scheduled_launch.kernel_index].source
            precision = "int8" if "*i8" in source.parameter_types.values() else "fp16"
            timings.append(LayerTiming(scheduled_launch.name, source.function.removeprefix("run_"), precision, ms))
        return timings

    def format_resize_hint(self, height: int, width: int) -> str:
        max_size = max(height, self.max_shape[1]), max(width, self.max_shape[2])
        return f"To avoid tiling, rebuild the engine with {self._format_build_call(max_size=max_size)}."

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with self._stream.activate():
            self._cuda_graph.reset()
            self._buffer_resources.close()
            self._module_resources.close()
            self._stream.close()

    def _format_build_call(self, **options: object) -> str:
        return format_call("build", self._source_name, fused=True, **options)

    def _check_compatibility(self, gpu: Gpu) -> None:
        if gpu.sm != self._program.sm:
            raise InputError(
                f"The fused program was compiled for SM{self._program.sm}, but the GPU is a {gpu}.",
                f"Rebuild it with {self._format_build_call(sm=gpu.sm)}.",
            )
        required_version = max(kernel.cuda_major_version for kernel in self._program.schedule.kernels)
        if (version := get_driver_version()) and version[0] < required_version:
            raise MissingError(
                f"The NVIDIA driver supports CUDA {version[0]}.{version[1]}, "
                f"but the fused program needs CUDA {required_version} or later.",
                "Upgrade the driver.",
            )

    def _check_images(self, images: UInt8Array) -> Shape:
        if self._is_closed:
            raise ValueError("The runner is closed.")
        bounds = zip(self.min_shape, images.shape, self.max_shape, strict=False)
        if images.dtype != np.uint8 or images.shape[3:] != (3,) or not all(low <= n <= high for low, n, high in bounds):
            raise InputError(
                f"The input is {images.dtype} with shape {images.shape}. "
                f"Expected uint8 with a shape from {(*self.min_shape, 3)} to {(*self.max_shape, 3)}."
            )
        return images.shape[0], images.shape[1], images.shape[2]

    def _load_program(self) -> None:
        stream, weights = self._stream, self._program.weights
        if not isinstance(stream.driver, BindingsDriver):
            major_version = (get_driver_version() or (12, 0))[0]
            raise MissingError(
                "The fused runtime needs cuda-bindings for this driver, but only pycuda is usable.",
                f"Run `pip install 'cuda-bindings=={major_version}.*'`.",
            )
        self._driver = stream.driver
        self._launcher = Launcher(self._program, self._driver, self._module_resources)
        self._weights = stream.allocate_buffer(len(weights), np.uint8)
        self._weights.host[:] = np.frombuffer(weights, np.uint8)
        stream.copy_to_device(self._weights, len(weights))
        stream.synchronize()
        self.device_memory_bytes = len(weights)

    def _set_shape(self, shape: Shape) -> None:
        """Bind the launches to `shape`, and zero the buffers: the new halos overlap the previous shape's pixels."""
        self._cuda_graph.reset()
        self._shape = None
        byte_counts, schedule = self._program.compute_buffer_bytes(shape), self._program.schedule
        capacities = list(map(max, byte_counts, self._capacities or byte_counts))
        if capacities != self._capacities:
            self._allocate_buffers(capacities)
        for buffer, address, byte_count in zip(schedule.buffers, self._addresses, byte_counts, strict=True):
            if buffer.has_halo:
                self._driver.call("cuMemsetD8Async", address, 0, byte_count, self._stream.handle)
        self._launches = bind_launches(schedule, shape, self._addresses, self._weights.address)
        self._shape = shape

    def _allocate_buffers(self, capacities: list[int]) -> None:
        driver, resources = self._driver, self._buffer_resources
        self._capacities = []  # If an allocation fails, the next call starts over.
        resources.close()
        self._addresses = [driver.allocate_device(byte_count, resources) for byte_count in capacities]
        self._input, self._output = (
            Buffer(driver.allocate_pinned(capacities[index], resources).view(dtype), self._addresses[index])
            for index, dtype in ((INPUT_BUFFER, "uint8"), (OUTPUT_BUFFER, "float32"))
        )
        self._capacities = capacities
        self.device_memory_bytes = len(self._program.weights) + sum(capacities)

    def _enqueue_kernels(self, stream_handle: int) -> bool:
        for launch in self._launches:
            self._launcher.launch_kernel(launch, stream_handle)
        return True

"""The CUDA driver calls that `CudaStream` needs, through cuda-bindings or through pycuda.

Each `create_*` and `allocate_*` method registers the resource's release on the `ExitStack` that it is given.
"""

import ctypes
from contextlib import ExitStack
from typing import Any

import numpy as np

from edgekit.core.errors import MissingError
from edgekit.core.optional_imports import import_optional, is_installed
from edgekit.core.types import Array
from edgekit.deploy.hardware.gpu import get_driver_version

_STREAM_NON_BLOCKING = 1


class CudaError(Exception):
    """A driver call returned an error status."""


class BindingsDriver:
    """cuda-bindings, which has wheels for every supported platform and provides CUDA graphs."""

    package = "cuda.bindings"
    error_type: type[Exception] = CudaError

    def __init__(self) -> None:
        self.api = import_optional("cuda.bindings.driver")

    def call(self, function: str, *arguments: object) -> Any:
        """Return the driver function's output value, if it has one. Raise `CudaError` on a nonzero status."""
        status, *outputs = getattr(self.api, function)(*arguments)
        if status:
            raise CudaError(f"{function} returned {status.name}")
        return outputs[0] if outputs else None

    def retain_context(self, device_index: int = 0) -> Any:
        self.call("cuInit", 0)
        return self.call("cuDevicePrimaryCtxRetain", self.call("cuDeviceGet", device_index))

    def push_context(self, context: Any) -> None:
        self.call("cuCtxPushCurrent", context)

    def pop_context(self) -> None:
        self.api.cuCtxPopCurrent()

    def create_stream(self, resources: ExitStack) -> tuple[Any, int]:
        stream = self.call("cuStreamCreate", _STREAM_NON_BLOCKING)
        resources.callback(self.api.cuStreamDestroy, stream)
        return stream, int(stream)

    def create_event(self, resources: ExitStack) -> Any:
        event = self.call("cuEventCreate", 0)
        resources.callback(self.api.cuEventDestroy, event)
        return event

    def allocate_pinned(self, byte_count: int, resources: ExitStack) -> Array:
        address = int(self.call("cuMemHostAlloc", byte_count, 0))
        resources.callback(self.api.cuMemFreeHost, address)
        return np.frombuffer((ctypes.c_uint8 * byte_count).from_address(address), np.uint8)

    def allocate_device(self, byte_count: int, resources: ExitStack) -> int:
        address = int(self.call("cuMemAlloc", byte_count))
        resources.callback(self.api.cuMemFree, address)
        return address

    def copy_to_device(self, address: int, host: Array, stream: Any) -> None:
        self.call("cuMemcpyHtoDAsync", address, host.ctypes.data, host.nbytes, stream)

    def copy_to_host(self, host: Array, address: int, stream: Any) -> None:
        self.call("cuMemcpyDtoHAsync", host.ctypes.data, address, host.nbytes, stream)

    def record_event(self, event: Any, stream: Any) -> None:
        self.call("cuEventRecord", event, stream)

    def get_elapsed_ms(self, start: Any, end: Any) -> float:
        return float(self.call("cuEventElapsedTime", start, end))

    def synchronize_stream(self, stream: Any) -> None:
        self.call("cuStreamSynchronize", stream)


class PycudaDriver:
    """pycuda, which is compiled against the local CUDA toolkit. It frees an object with its last reference."""

    package = "pycuda"

    def __init__(self) -> None:
        self.api = import_optional("pycuda.driver")
        self.error_type: type[Exception] = self.api.Error

    def retain_context(self, device_index: int = 0) -> Any:
        self.api.init()
        return self.api.Device(device_index).retain_primary_context()

    def push_context(self, context: Any) -> None:
        context.push()

    def pop_context(self) -> None:
        self.api.Context.pop()

    def create_stream(self, resources: ExitStack) -> tuple[Any, int]:
        stream = self.api.Stream(_STREAM_NON_BLOCKING)
        return stream, stream.handle

    def create_event(self, resources: ExitStack) -> Any:
        return self.api.Event()

    def allocate_pinned(self, byte_count: int, resources: ExitStack) -> Array:
        host: Array = self.api.pagelocked_empty(byte_count, np.uint8)
        return host

    def allocate_device(self, byte_count: int, resources: ExitStack) -> int:
        allocation = self.api.mem_alloc(byte_count)
        resources.callback(allocation.free)
        return int(allocation)

    def copy_to_device(self, address: int, host: Array, stream: Any) -> None:
        self.api.memcpy_htod_async(address, host, stream)

    def copy_to_host(self, host: Array, address: int, stream: Any) -> None:
        self.api.memcpy_dtoh_async(host, address, stream)

    def record_event(self, event: Any, stream: Any) -> None:
        event.record(stream)

    def get_elapsed_ms(self, start: Any, end: Any) -> float:
        return float(start.time_till(end))

    def synchronize_stream(self, stream: Any) -> None:
        stream.synchronize()


def load_driver() -> BindingsDriver | PycudaDriver:
    """Return cuda-bindings if the NVIDIA driver supports its CUDA major version, and pycuda otherwise."""
    driver_major = (get_driver_version() or (12, 0))[0]
    cause = "Neither cuda-bindings nor pycuda is installed"
    if is_installed("cuda") and is_installed("cuda.bindings"):
        bindings = BindingsDriver()
        if (bindings_major := bindings.api.CUDA_VERSION // 1000) <= driver_major:
            return bindings
        cause = f"cuda-bindings is built for CUDA {bindings_major}, but the NVIDIA driver supports CUDA {driver_major}"
    if is_installed("pycuda"):
        return PycudaDriver()
    raise MissingError(f"{cause}.", f"Run `pip install 'cuda-bindings=={driver_major}.*'`.")

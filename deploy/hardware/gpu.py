"""NVIDIA GPU detection. It calls the driver library directly, so it needs no Python package."""

import ctypes
import sys
from dataclasses import dataclass

from edgekit.core.errors import MissingError
from edgekit.core.option_names import format_call

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # Values of CUdevice_attribute


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    """Compute capability: 75 for a Titan RTX, 87 for a Jetson Orin."""
    pci_bus_id: str = ""

    @property
    def has_int8(self) -> bool:
        return self.sm == 61 or self.sm >= 70

    def require_precision(self, precision: str) -> None:
        if precision == "int8" and not self.has_int8:
            raise MissingError(
                f"The {self} does not support INT8: SM61, or SM70 or later, is expected.",
                f"Use {format_call('quantize', precision='fp16')}.",
            )

    def __str__(self) -> str:
        return f"{self.name} (SM{self.sm})"


def find_gpu(device_index: int = 0) -> Gpu | None:
    """Return the visible CUDA device at `device_index`, or None if there is none."""
    if (driver := _load_libcuda()) is None:
        return None
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    error_status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), device_index)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    )
    if error_status:
        return None
    pci_bus_id = ctypes.create_string_buffer(32)
    driver.cuDeviceGetPCIBusId(pci_bus_id, len(pci_bus_id), device)
    return Gpu(name.value.decode(), 10 * major.value + minor.value, pci_bus_id.value.decode())


def describe_missing_gpu() -> str:
    """Return why `find_gpu` returned None, as a clause."""
    return "the NVIDIA driver reports no usable GPU" if get_driver_version() else "no NVIDIA driver is installed"


def get_driver_version() -> tuple[int, int] | None:
    """Return the major and minor version of the newest CUDA that the driver supports, or None without a driver."""
    driver, version = _load_libcuda(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def _load_libcuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None

"""Loading and launching a program's kernels through the CUDA driver API."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from edgekit.deploy.cuda.drivers import BindingsDriver
from edgekit.deploy.fused.program import Argument, FusedProgram, Schedule, Shape

SCRATCH_POINTER_COUNT = 2
"""Triton appends a global and a profiling scratch pointer to each kernel's parameters. Both are unused here."""
DEFAULT_MAX_SHARED_BYTES = 48 * 1024


@dataclass(frozen=True)
class BoundLaunch:
    """A launch with its grid and argument values for one input shape."""

    kernel_index: int
    grid: tuple[int, int, int]
    values: tuple[int, ...]
    types: tuple[type, ...]


def bind_launches(
    schedule: Schedule, shape: Shape, buffer_addresses: Sequence[int], weights_address: int
) -> list[BoundLaunch]:
    """Return the launches of `schedule` for images of `shape`."""

    def bind_argument(argument: Argument) -> tuple[int, type]:
        if argument.kind == "buffer":
            return buffer_addresses[int(argument.value)], ctypes.c_void_p
        if argument.kind == "weights":
            return weights_address + int(argument.value), ctypes.c_void_p
        _, height, width = schedule.get_level_shape(shape, argument.value)
        return height if argument.kind == "height" else width, ctypes.c_int

    launches = []
    for launch in schedule.launches:
        kernel = schedule.kernels[launch.kernel_index]
        batch_size, height, width = schedule.get_level_shape(shape, launch.level)
        grid = -(-width // kernel.tile.columns), -(-height // kernel.tile.rows), batch_size
        arguments = [bind_argument(launch.arguments[name]) for name in kernel.parameters]
        values, types = zip(*arguments, *[(0, ctypes.c_void_p)] * SCRATCH_POINTER_COUNT, strict=True)
        launches.append(BoundLaunch(launch.kernel_index, grid, values, types))
    return launches


class Launcher:
    """The loaded kernels of a program. Use it with the context current. `resources` unloads them."""

    def __init__(self, program: FusedProgram, driver: BindingsDriver, resources: ExitStack) -> None:
        self._driver, self._kernels = driver, program.schedule.kernels
        self._functions: list[Any] = []
        for kernel, cubin in zip(self._kernels, program.cubins, strict=True):
            module = driver.call("cuModuleLoadData", cubin)
            resources.callback(driver.api.cuModuleUnload, module)
            function = driver.call("cuModuleGetFunction", module, kernel.source.function.encode())
            if kernel.shared_bytes > DEFAULT_MAX_SHARED_BYTES:
                attribute = driver.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.call("cuFuncSetAttribute", function, attribute, kernel.shared_bytes)
            self._functions.append(function)

    def launch_kernel(self, launch: BoundLaunch, stream_handle: int) -> None:
        function, kernel = self._functions[launch.kernel_index], self._kernels[launch.kernel_index]
        block, arguments = (32 * kernel.tile.warp_count, 1, 1), (launch.values, launch.types)
        self._driver.call(
            "cuLaunchKernel", function, *launch.grid, *block, kernel.shared_bytes, stream_handle, arguments, 0
        )

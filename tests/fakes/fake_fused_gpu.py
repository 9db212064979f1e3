"""A fake CUDA driver that loads cubins and launches the fused runtime's kernels. It says nothing about speed.

Each launch is checked against the parameter layout and the block size in its cubin, and against CUDA's limits.
Device memory is host memory at its real address, filled with NaN.
"""

import bisect
import ctypes
import functools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from fakes.fake_cuda import SUCCESS, FakeDevice, install_fake_libcuda, make_bindings, make_module

from edgekit.deploy.fused import compiler
from edgekit.deploy.fused.program import Kernel
from edgekit.deploy.fused.tiles import list_tiles
from edgekit.deploy.hardware.gpu import Gpu
from edgekit.deploy.runtimes.registry import create_onnx_runner

KERNEL_MS = 0.125
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # The value of CUfunction_attribute.


def install_fake_fused_gpu(monkeypatch, gpu=None, interpret=False, compile_kernels=False, device=None):
    """Install a GPU for `compile_model` and `FusedRunner`, and return its `FakeFusedDevice`.

    Args:
        interpret: Execute each launch in Triton's interpreter, which takes seconds for a 20×20 image. By default the
            source graph runs on a CPU runtime at the last launch, after `device.transform_model`.
        compile_kernels: Compile real cubins. By default they are stubs, and without `interpret` Triton is not needed.
        device: The result of `install_fake_gpu`, to add the fused runtime to that fake GPU. Pass the same `gpu`.

    The device runs only programs that `compile_model` returned after this call, or that `register_program` was given.
    """
    gpu = gpu or Gpu("Orin", 87)
    if device is None:
        device = FakeDevice()
        for module in (make_module("cuda"), make_module("cuda.bindings"), make_bindings(device)):
            monkeypatch.setitem(sys.modules, module.__name__, module)
        install_fake_libcuda(monkeypatch, gpu, device)
        monkeypatch.setattr("edgekit.deploy.runtimes.onnxruntime_runner.CUDA_PROVIDER", "UnavailableExecutionProvider")
        monkeypatch.setitem(sys.modules, "pynvml", None)
    device.__class__ = FakeFusedDevice
    device.add_driver_functions(sys.modules["cuda.bindings.driver"], gpu.sm, interpret)

    models, recognize_network, create_program = [], compiler.recognize_network, compiler.FusedProgram
    monkeypatch.setattr(compiler, "recognize_network", lambda model: models.append(model) or recognize_network(model))
    monkeypatch.setattr(
        compiler, "FusedProgram", lambda *fields: device.register_program(create_program(*fields), models[-1])
    )
    if not compile_kernels:
        monkeypatch.setattr(compiler, "compile_kernel", make_stub_kernel)
        monkeypatch.setattr(compiler, "get_compiler_version", lambda: "stub")
    return device


def make_stub_kernel(source, sm, node_name):
    """Return a kernel with the preferred tile, whose cubin is JSON. It needs more than the default shared memory."""
    kernel = Kernel(
        source=source,
        tile=list_tiles(source)[0],
        parameters=tuple(sorted(source.parameter_types)),
        register_count=64,
        shared_bytes=64 * 1024,
        uses_tensor_cores="LENGTH" in source.constants,
        cuda_major_version=12,
    )
    sizes = [4 if source.parameter_types[name] == "i32" else 8 for name in kernel.parameters] + [8, 8]
    header = {"sm": sm, "name": source.function, "parameter_sizes": sizes, "block": [32 * kernel.tile.warp_count, 1, 1]}
    return kernel, json.dumps(header | {"source": source.model_dump()}).encode()


@functools.cache
def read_cubin(cubin):
    """Return the SM, the function name, the size of each parameter and the required block size in `cubin`."""
    if not cubin.startswith(b"\x7fELF"):
        return SimpleNamespace(**json.loads(cubin))
    from triton import knobs

    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "kernel.cubin").write_bytes(cubin)
        text = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-elf", path], text=True)
    parameters = re.findall(r"Ordinal\s*: (\w+)\s+Offset\s*: \w+\s+Size\s*: (\w+)", text)
    sizes = {int(ordinal, 16): int(size, 16) for ordinal, size in parameters}
    block = re.search(r"EIATTR_REQNTID\s+Format:\s+\w+\s+Value:\s+(\w+) (\w+) (\w+)", text).groups()
    return SimpleNamespace(
        sm=int(re.search(r"sm=(\d+)", text)[1]),
        name=re.search(r"\.text\.(\w+)", text)[1],
        parameter_sizes=[sizes[ordinal] for ordinal in range(len(sizes))],
        block=[int(length, 16) for length in block],
    )


class FakeFusedDevice(FakeDevice):
    def add_driver_functions(self, bindings, sm, interpret):
        self.sm, self.is_interpreted = sm, interpret
        self.kernels, self.models, self.graph_runners, self.modules = {}, {}, {}, {}
        self.kernel_launch_count, self.image_address = 0, None
        self.after_launch = lambda kernel, arguments: None

        def wrap_function(function):
            return lambda *arguments: self.require_context() or (*SUCCESS, function(*arguments))

        functions = {
            "cuModuleLoadData": self.load_module,
            "cuModuleUnload": self.modules.pop,
            "cuModuleGetFunction": self.get_function,
            "cuFuncSetAttribute": self.set_function_attribute,
            "cuMemsetD8Async": self.fill_memory,
            "cuLaunchKernel": self.launch_kernel,
        }
        vars(bindings).update({name: wrap_function(function) for name, function in functions.items()})
        bindings.CUfunction_attribute = SimpleNamespace(
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=MAX_DYNAMIC_SHARED_SIZE_BYTES
        )

    def register_program(self, program, model=None):
        self.kernels |= dict(zip(program.cubins, program.schedule.kernels, strict=True))
        self.models[program.weights] = model
        return program

    def allocate_memory(self, byte_count):
        if (handle := super().allocate_memory(0)) is None:
            return None
        del self.memory[handle]
        storage = np.full(byte_count + 256, 0xFF, np.uint8)
        memory = storage[-storage.ctypes.data % 256 :][:byte_count]
        self.memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def find_allocation(self, address):
        """Return the start address and the memory of the allocation that contains `address`."""
        starts = sorted(self.memory)
        start = starts[bisect.bisect_right(starts, address) - 1]
        assert 0 <= address - start < self.memory[start].size, f"address {address:#x} is not allocated"
        return start, self.memory[start]

    def assert_released(self):
        super().assert_released()
        assert not self.modules

    def load_module(self, cubin):
        assert read_cubin(cubin).sm == self.sm, "no kernel image for this device"
        module = SimpleNamespace(header=read_cubin(cubin), kernel=self.kernels[cubin], max_shared_bytes=48 * 1024)
        self.modules[handle := next(self.handles)] = module
        return handle

    def get_function(self, module_handle, name):
        assert name == self.modules[module_handle].header.name.encode()
        return module_handle

    def set_function_attribute(self, function, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES and value <= compiler.MAX_SHARED_KIB[self.sm] * 1024
        self.modules[function].max_shared_bytes = value

    def fill_memory(self, address, value, byte_count, stream):
        assert stream in self.streams and byte_count <= self.memory[address].size
        self.submit_operation(lambda: self.memory[address][:byte_count].fill(value))

    def launch_kernel(self, function, *arguments):
        grid, block, (shared_bytes, stream, (values, types), extra) = arguments[:3], arguments[3:6], arguments[6:]
        module = self.modules[function]
        kernel = module.kernel
        assert stream in self.streams and not extra
        assert all(1 <= length <= limit for length, limit in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
        assert list(block) == module.header.block, "wrong block size"
        assert kernel.shared_bytes <= shared_bytes <= module.max_shared_bytes, "wrong dynamic shared memory"
        assert list(map(ctypes.sizeof, types)) == module.header.parameter_sizes, "wrong parameter layout"
        assert all((c_type(value).value or 0) == value for value, c_type in zip(values, types, strict=True))
        named_values = dict(zip(kernel.parameters, values, strict=False))
        pointers = [value for name, value in named_values.items() if kernel.source.parameter_types[name] != "i32"]
        assert not any(pointer % compiler.POINTER_ALIGNMENT for pointer in pointers), "misaligned pointer"

        def execute_kernel():
            assert function in self.modules, "use after unload"
            allocations = dict(map(self.find_allocation, pointers))
            if self.is_interpreted:
                self.interpret_kernel(kernel, named_values, grid, allocations)
            else:
                self.run_source_graph(kernel, named_values, grid[2])
            self.kernel_launch_count += 1
            self.clock_ms += KERNEL_MS
            self.after_launch(kernel, named_values)

        self.submit_operation(execute_kernel)

    def interpret_kernel(self, kernel, values, grid, allocations):
        """Each access must stay inside one argument's allocation, and no allocation is both read and written."""
        from fakes.triton_interpreter import interpret_kernel

        is_written = {}

        def check_access(addresses, element_bytes, is_store):
            low, high = int(addresses.min()), int(addresses.max()) + element_bytes
            starts = [start for start, memory in allocations.items() if start <= low and high <= start + memory.size]
            assert starts, f"{kernel.source.function} accesses memory out of bounds"
            assert is_written.setdefault(starts[0], is_store) == is_store, f"{kernel.source.function} has a data race"
            return True

        interpret_kernel(kernel, values, grid, check_access)

    def run_source_graph(self, kernel, values, batch_size):
        if kernel.source.parameter_types.get("image") == "*u8":
            self.image_address = values["image"]
        if kernel.source.function != "run_fusion":
            return
        weights = self.find_allocation(values["bias"])[1].tobytes()
        if (key := (weights, self.transform_model)) not in self.graph_runners:
            self.graph_runners[key] = create_onnx_runner(self.transform_model(self.models[weights]), "openvino")
        shape = batch_size, values["image_height"], values["image_width"], 3
        edges = self.graph_runners[key].run(self.memory[self.image_address][: np.prod(shape)].reshape(shape))
        self.memory[values["output"]][: edges.nbytes] = edges.ravel().view(np.uint8)

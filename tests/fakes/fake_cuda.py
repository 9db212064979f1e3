"""Fakes of libcuda, cuda-bindings and pycuda over one simulated device.

They check the current context, the bounds of each copy, and that no handle is used after its release.
"""

import itertools
from enum import IntEnum
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

COPY_MS = 0.25
INVALID_DEVICE = 101
Status = IntEnum("Status", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2, "CUDA_ERROR_CAPTURE_INVALIDATED": 901})
SUCCESS = (Status.CUDA_SUCCESS,)


class FakeDevice:
    def __init__(self):
        # Settings that tests change to inject a fault.
        self.driver_version, self.has_driver = (13, 0), True
        self.is_capture_supported, self.is_out_of_memory = True, False
        self.build_error, self.gpu_count = None, 1
        self.transform_model = lambda model: model

        # Driver state.
        self.context_depth, self.clock_ms, self.handles = 0, 0.0, itertools.count(1)
        self.memory, self.pinned_memory, self.streams, self.events, self.graphs = {}, {}, set(), {}, {}
        self.pending_operations, self.captured_operations = [], None

        # Recorded calls.
        self.builder_flags, self.workspace_bytes, self.timing_caches = set(), None, []
        self.graph_launch_count, self.compiled_shapes = 0, []
        self.context_device_index = None
        self.destructor_errors = []  # A destructor cannot raise, so it appends here.

    def submit_operation(self, operation):
        self.require_context()
        (self.pending_operations if self.captured_operations is None else self.captured_operations).append(operation)

    def require_context(self):
        assert self.context_depth > 0, "no current CUDA context"

    def retain_context(self, device_index):
        self.context_device_index = device_index
        return SimpleNamespace(push=self.push_context)

    def push_context(self):
        self.context_depth += 1

    def pop_context(self):
        self.context_depth -= 1

    def allocate_memory(self, byte_count):
        """Return a device address. With `is_out_of_memory`, every allocation after the first returns None."""
        self.require_context()
        if self.is_out_of_memory and self.memory:
            return None
        self.memory[address := next(self.handles)] = np.zeros(byte_count, np.uint8)
        return address

    def free_memory(self, address):
        self.require_context()
        del self.memory[address]

    def submit_copy(self, get_target, get_source):
        def copy_bytes():
            target, source = get_target(), get_source()
            assert target.size == source.size
            target[:] = source
            self.clock_ms += COPY_MS

        self.submit_operation(copy_bytes)

    def synchronize(self):
        self.require_context()
        assert self.captured_operations is None
        while self.pending_operations:
            self.pending_operations.pop(0)()

    def assert_released(self):
        assert not (self.memory or self.pinned_memory or self.streams or self.events or self.graphs)
        assert not self.context_depth and not self.destructor_errors


def make_module(name, **attributes):
    module = ModuleType(name)
    vars(module).update(attributes, __spec__=ModuleSpec(name, None))
    return module


def install_fake_libcuda(monkeypatch, gpu, device):
    """Replace the driver library, so that `find_gpu` and `get_driver_version` report `gpu` and `device` everywhere."""

    def write_output(argument, value):
        getattr(argument, "_obj", argument).value = value  # `argument` is a `ctypes.byref` or a string buffer.
        return Status.CUDA_SUCCESS

    attributes = {75: gpu.sm // 10, 76: gpu.sm % 10}  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
    library = SimpleNamespace(
        cuInit=lambda flags: Status.CUDA_SUCCESS,
        cuDeviceGet=lambda output, index: write_output(output, index) if index < device.gpu_count else INVALID_DEVICE,
        cuDeviceGetName=lambda output, length, handle: write_output(output, gpu.name.encode()),
        cuDeviceGetAttribute=lambda output, attribute, handle: write_output(output, attributes[attribute]),
        cuDeviceGetPCIBusId=lambda output, length, handle: write_output(output, gpu.pci_bus_id.encode()),
        cuDriverGetVersion=lambda output: write_output(
            output, 1000 * device.driver_version[0] + 10 * device.driver_version[1]
        ),
    )
    monkeypatch.setattr("edgekit.deploy.hardware.gpu._load_libcuda", lambda: library)


def make_bindings(device, cuda_version=13000):
    def wrap_driver_function(function):
        """Add the status to a function's result, and check that a context is current."""

        def call_function(*arguments):
            device.require_context()
            result = function(*arguments)
            return (result, None) if isinstance(result, Status) else (*SUCCESS, result)

        return call_function

    def create_stream(flags):
        device.streams.add(handle := next(device.handles))
        return handle

    def create_event(flags):
        device.events[handle := next(device.handles)] = None
        return handle

    def record_event(event, stream):
        assert event in device.events and stream in device.streams, "use after free"
        device.submit_operation(lambda: device.events.update({event: device.clock_ms}))

    def allocate_pinned(byte_count, flags):
        host = np.zeros(byte_count, np.uint8)
        device.pinned_memory[host.ctypes.data] = host
        return host.ctypes.data

    def copy_to_device(address, pointer, byte_count, stream):
        device.submit_copy(
            lambda: device.memory[address][:byte_count], lambda: device.pinned_memory[pointer][:byte_count]
        )

    def copy_to_host(pointer, address, byte_count, stream):
        device.submit_copy(
            lambda: device.pinned_memory[pointer][:byte_count], lambda: device.memory[address][:byte_count]
        )

    def begin_capture(stream, mode):
        assert stream in device.streams and device.captured_operations is None
        device.captured_operations = []

    def end_capture(stream):
        graph, device.captured_operations = device.captured_operations, None
        return graph if device.is_capture_supported else Status.CUDA_ERROR_CAPTURE_INVALIDATED

    def instantiate_graph(graph, flags):
        device.graphs[handle := next(device.handles)] = graph
        return handle

    def launch_graph(handle, stream):
        device.graph_launch_count += 1
        for operation in device.graphs[handle]:
            device.submit_operation(operation)

    functions = {
        "cuCtxPopCurrent": lambda: device.pop_context(),
        "cuStreamCreate": create_stream,
        "cuStreamDestroy": device.streams.remove,
        "cuStreamSynchronize": lambda stream: device.synchronize(),
        "cuEventCreate": create_event,
        "cuEventDestroy": device.events.pop,
        "cuEventRecord": record_event,
        "cuEventElapsedTime": lambda start, end: device.events[end] - device.events[start],
        "cuMemHostAlloc": allocate_pinned,
        "cuMemFreeHost": device.pinned_memory.pop,
        "cuMemAlloc": lambda byte_count: device.allocate_memory(byte_count) or Status.CUDA_ERROR_OUT_OF_MEMORY,
        "cuMemFree": device.free_memory,
        "cuMemcpyHtoDAsync": copy_to_device,
        "cuMemcpyDtoHAsync": copy_to_host,
        "cuStreamBeginCapture": begin_capture,
        "cuStreamEndCapture": end_capture,
        "cuGraphInstantiate": instantiate_graph,
        "cuGraphLaunch": launch_graph,
        "cuGraphDestroy": lambda graph: None,
        "cuGraphExecDestroy": device.graphs.pop,
    }
    return make_module(
        "cuda.bindings.driver",
        CUDA_VERSION=cuda_version,
        CUstreamCaptureMode=SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=1),
        cuInit=lambda flags: SUCCESS,
        cuDeviceGet=lambda index: (*SUCCESS, index),
        cuDevicePrimaryCtxRetain=lambda index: (*SUCCESS, device.retain_context(index)),
        cuCtxPushCurrent=lambda context: device.push_context() or SUCCESS,
        **{name: wrap_driver_function(function) for name, function in functions.items()},
    )


def make_pycuda(device):
    class Error(Exception):
        pass

    class Event:
        def record(self, stream):
            self.time_ms = None
            device.submit_operation(lambda: setattr(self, "time_ms", device.clock_ms))

        def time_till(self, other):
            device.require_context()
            return other.time_ms - self.time_ms

    class Allocation:
        def __init__(self, byte_count):
            self.address = device.allocate_memory(byte_count)
            if self.address is None:
                raise Error("cuMemAlloc failed: out of memory")

        def __int__(self):
            return self.address

        def free(self):
            device.free_memory(self.address)

    class Stream:
        def __init__(self, flags):
            device.require_context()
            self.handle = next(device.handles)

        def synchronize(self):
            device.synchronize()

    def copy_to_device(address, host, stream):
        device.submit_copy(lambda: device.memory[address][: host.nbytes], lambda: host.view(np.uint8))

    def copy_to_host(host, address, stream):
        device.submit_copy(lambda: host.view(np.uint8), lambda: device.memory[address][: host.nbytes])

    return make_module(
        "pycuda.driver",
        init=lambda: None,
        Device=lambda index: SimpleNamespace(retain_primary_context=lambda: device.retain_context(index)),
        Context=SimpleNamespace(pop=lambda: device.pop_context()),
        Stream=Stream,
        Event=Event,
        Error=Error,
        mem_alloc=Allocation,
        pagelocked_empty=np.empty,
        memcpy_htod_async=copy_to_device,
        memcpy_dtoh_async=copy_to_host,
    )

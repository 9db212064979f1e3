"""Fakes of TensorRT and TensorRT-RTX. They verify edgekit's use of the API, never an engine's speed or accuracy.

A plan is the ONNX graph with its profile, and a CPU runtime executes it. Each fake has only the API of its
TensorRT version, and checks the CUDA context, buffer sizes, object lifetimes and the order of calls.
"""

import inspect
import json
import sys
import weakref
from enum import IntEnum
from types import SimpleNamespace

import numpy as np
import onnx
from fakes.fake_cuda import FakeDevice, install_fake_libcuda, make_bindings, make_module, make_pycuda

from edgekit.deploy.engine import tensorrt_api
from edgekit.deploy.hardware.gpu import Gpu
from edgekit.deploy.runtimes.onnxruntime_runner import is_onnxruntime_usable
from edgekit.deploy.runtimes.registry import create_onnx_runner

COMPUTE_MS = 2.0
RTX_VERSION = "1.7"
TIMING_CACHE = b"kernel timings"


def install_fake_gpu(monkeypatch, version="10.3", gpu=None, packages=("cuda.bindings",)):
    """Install TensorRT `version`, or TensorRT-RTX for `RTX_VERSION`, with the CUDA `packages`. Return the device."""
    gpu, device = gpu or Gpu("Orin", 87), FakeDevice()
    library = _make_tensorrt_module(device, version)
    monkeypatch.setitem(sys.modules, library.__name__, library)
    monkeypatch.setattr(tensorrt_api, "LIBRARY_NAMES", (library.__name__,))
    monkeypatch.setitem(sys.modules, "cuda", make_module("cuda"))
    for name, make_driver in (("cuda.bindings", make_bindings), ("pycuda", make_pycuda)):
        monkeypatch.setitem(sys.modules, name, make_module(name) if name in packages else None)
        monkeypatch.setitem(sys.modules, f"{name}.driver", make_driver(device) if name in packages else None)
    install_fake_libcuda(monkeypatch, gpu, device)
    # The fake GPU is visible to every caller, so keep them away from the machine's real CUDA and NVML libraries.
    monkeypatch.setattr("edgekit.deploy.runtimes.onnxruntime_runner.CUDA_PROVIDER", "UnavailableExecutionProvider")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setattr(tensorrt_api, "_import_library", inspect.unwrap(tensorrt_api._import_library))
    return device


class RuntimeCache:
    def __init__(self):
        self.shapes = []

    def serialize(self):
        return memoryview(json.dumps(self.shapes).encode())

    def deserialize(self, content):
        self.shapes = json.loads(content)
        return True


class RuntimeConfig:
    """Like TensorRT-RTX's, it does not own its cache."""

    __slots__ = ("__weakref__", "cuda_graph_strategy", "dynamic_shapes_kernel_specialization_strategy", "get_cache")

    def __init__(self):
        self.cuda_graph_strategy, self.dynamic_shapes_kernel_specialization_strategy = "DISABLED", "LAZY"

    def create_runtime_cache(self):
        return RuntimeCache()

    def set_runtime_cache(self, cache):
        self.get_cache = weakref.ref(cache)
        return True


def _make_tensorrt_module(device, version):
    is_rtx = version == RTX_VERSION
    major_version = 11 if is_rtx else int(version.split(".")[0])
    creation_flags = {
        8: {"EXPLICIT_BATCH": 0},
        10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
        11: {"STRONGLY_TYPED": 0},
    }

    class ILogger:
        Severity = IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING")

    class Parser:
        def __init__(self, network, logger):
            self.network = network

        def parse(self, content):
            self.network.model = onnx.load_from_string(content)
            assert self.network.model.opset_import[0].version <= (17 if major_version == 8 else 20)
            return True

    class Config:
        __slots__ = (
            "cache",
            "profiles",
            "profiling_verbosity",
            *["progress_monitor"] * (major_version > 8),
            *["num_compute_capabilities"] * is_rtx,
        )
        set_flag = device.builder_flags.add

        def __init__(self):
            self.profiles = []

        def add_optimization_profile(self, profile):
            self.profiles.append(profile)

        def set_compute_capability(self, capability, index):
            assert index < self.num_compute_capabilities

        def set_memory_pool_limit(self, pool, byte_count):
            device.workspace_bytes = byte_count

        def create_timing_cache(self, content):
            device.timing_caches.append(content)
            return (
                SimpleNamespace(serialize=lambda: memoryview(TIMING_CACHE)) if content in (b"", TIMING_CACHE) else None
            )

        def set_timing_cache(self, cache, ignore_mismatch):
            self.cache = cache
            return True

        def get_timing_cache(self):
            return self.cache

    class CudaObject:
        def __init__(self, logger):
            if not device.has_driver:
                logger.log(ILogger.Severity.ERROR, "CUDA initialization failure with error: 35.")
                raise TypeError("pybind11::init(): factory function returned nullptr")
            self.logger = logger

    class Builder(CudaObject):
        def create_network(self, flags):
            assert flags == 1 or major_version > 8, "TensorRT 8 parses ONNX only with an explicit batch"
            return SimpleNamespace(get_input=lambda index: SimpleNamespace(name="image"))

        def create_builder_config(self):
            return Config()

        def create_optimization_profile(self):
            shapes = {}
            return SimpleNamespace(
                set_shape=lambda name, *min_opt_max: shapes.update({name: min_opt_max}), shapes=shapes
            )

        def build_serialized_network(self, network, config):
            if device.build_error:
                return self.logger.log(ILogger.Severity.ERROR, device.build_error)
            if major_version > 8:
                config.progress_monitor.phase_start("Building", None, 2)
                assert config.progress_monitor.step_complete("Building", 0)
                config.progress_monitor.phase_finish("Building")
            header = json.dumps([version, config.profiles[0].shapes["image"]]).encode()
            return memoryview(header + b"\n" + device.transform_model(network.model).SerializeToString())

    class Context:
        def __init__(self, engine, config):
            self.engine, self.addresses, self.shape, self.profiler = engine, {}, None, None
            self.has_run_shape = False
            self.get_config = config and weakref.ref(config)  # The bindings do not keep the config alive.

        def __del__(self):
            if self.get_config and not (self.get_config() and self.get_config().get_cache()):
                device.destructor_errors.append("the runtime config or its cache was freed before the context")

        def compile_kernels(self):
            config = self.get_config()
            assert config and config.get_cache(), "use after free of the runtime config or its cache"
            assert config.dynamic_shapes_kernel_specialization_strategy == "EAGER", "fallback kernels would run"
            assert device.captured_operations is None
            assert not (self.profiler and config.cuda_graph_strategy != "DISABLED")
            if list(self.shape) not in config.get_cache().shapes:
                config.get_cache().shapes.append(list(self.shape))
                device.compiled_shapes.append(self.shape)

        def set_tensor_address(self, name, address):
            self.addresses[name] = address

        def set_input_shape(self, name, shape):
            self.shape, self.has_run_shape = shape, False
            return bool(np.all(np.clip(shape, self.engine.profile[0], self.engine.profile[2]) == shape))

        def get_tensor_shape(self, name):
            return (self.shape[0], 1, *self.shape[1:3])

        def execute_async_v3(self, stream):
            device.require_context()
            assert stream, "the default stream adds synchronizations"
            if is_rtx:
                self.compile_kernels()
            assert self.has_run_shape or device.captured_operations is None, (
                "the first run of a shape cannot be captured"
            )
            self.has_run_shape, shape = True, self.shape
            for name, ms in (("stem", 1.0), ("Reformatting CopyNode", 0.5), ("block", 0.5)) if self.profiler else ():
                assert device.captured_operations is None
                self.profiler.report_layer_time(name, ms)

            def run_inference():
                assert shape == self.shape, "a CUDA graph was launched after a shape change"
                device.clock_ms += COMPUTE_MS
                input_buffer, output_buffer = (device.memory[self.addresses[name]] for name in ("image", "edges"))
                result = self.engine.runner.run(input_buffer[: np.prod(self.shape)].reshape(self.shape))
                output_buffer[: result.nbytes] = result.ravel().view(np.uint8)

            device.submit_operation(run_inference)
            return True

    class Engine:
        num_io_tensors = 2

        def __init__(self, profile, graph):
            runtime = "onnxruntime" if is_onnxruntime_usable() else "openvino"
            self.profile, self.runner = profile, create_onnx_runner(onnx.load_from_string(graph), runtime)
            self.input_shape = tuple(
                minimum if minimum == maximum else -1 for minimum, maximum in zip(profile[0], profile[2], strict=True)
            )

        def create_execution_context(self, config=None):
            return Context(self, config)

        def create_engine_inspector(self):
            key = "Datatype" if major_version > 10 else "Format/Datatype"
            layers = [
                {"Name": "stem", "LayerType": "CaskConvolution", "Inputs": [{key: "Row major linear FP16 format"}]},
                {"Name": "Reformatting CopyNode", "LayerType": "Reformat", "Inputs": [{key: "Half"}]},
                {"Name": "block", "LayerType": "CaskConvolution", "Inputs": [{key: "Int8"}]},
            ]
            return SimpleNamespace(get_engine_information=lambda output_format: json.dumps({"Layers": layers}))

        def get_tensor_name(self, index):
            return ("edges", "image")[index]

        def get_tensor_mode(self, name):
            return "in" if name == "image" else "out"

        def get_tensor_shape(self, name):
            return self.input_shape if name == "image" else (self.input_shape[0], 1, *self.input_shape[1:3])

        def get_tensor_dtype(self, name):
            return "uint8" if name == "image" else "float32"

        def get_tensor_profile_shape(self, name, index):
            return self.profile

    class Runtime(CudaObject):
        def deserialize_cuda_engine(self, plan):
            device.require_context()
            header, _, graph = plan.partition(b"\n")
            plan_version, profile = json.loads(header)
            return (
                Engine(profile, graph)
                if plan_version == version
                else self.logger.log(ILogger.Severity.ERROR, "Version tag.")
            )

    setattr(Engine, "device_memory_size" if major_version == 8 else "device_memory_size_v2", 5_000_000)
    module = make_module("tensorrt_rtx" if is_rtx else "tensorrt")
    if is_rtx:
        Engine.create_runtime_config = lambda engine: RuntimeConfig()
        module.ComputeCapability = SimpleNamespace(CURRENT=1, SM75=75, SM86=86)
        module.CudaGraphStrategy = SimpleNamespace(WHOLE_GRAPH_CAPTURE="WHOLE_GRAPH_CAPTURE")
        module.DynamicShapesKernelSpecializationStrategy = SimpleNamespace(EAGER="EAGER", LAZY="LAZY")
    if major_version > 8:
        module.IProgressMonitor = object
    vars(module).update(
        __version__=version,
        BuilderFlag=SimpleNamespace(FP16="FP16", INT8="INT8") if major_version < 11 else SimpleNamespace(),
        NetworkDefinitionCreationFlag=IntEnum("Flag", creation_flags[major_version]),
        TensorIOMode=SimpleNamespace(INPUT="in"),
        ProfilingVerbosity=SimpleNamespace(DETAILED=2),
        MemoryPoolType=SimpleNamespace(WORKSPACE=0),
        LayerInformationFormat=SimpleNamespace(JSON=1),
        IProfiler=object,
        ILogger=ILogger,
        OnnxParser=Parser,
        Builder=Builder,
        Runtime=Runtime,
        ICudaEngine=Engine,
        nptype=np.dtype,
    )
    return module

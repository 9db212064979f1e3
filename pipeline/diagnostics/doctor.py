"""Checks of the hardware and the installed packages, each with a hint for its failure."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import onnx

from edgekit.core.errors import EdgekitError, MissingError
from edgekit.core.optional_imports import import_optional
from edgekit.deploy.benchmark.sensors import open_sensors
from edgekit.deploy.cuda.drivers import BindingsDriver, load_driver
from edgekit.deploy.cuda.stream import CudaStream
from edgekit.deploy.engine import tensorrt_api
from edgekit.deploy.engine.builder import EngineBuilder, create_profile
from edgekit.deploy.hardware import jetson
from edgekit.deploy.hardware.gpu import describe_missing_gpu, find_gpu, get_driver_version
from edgekit.deploy.runtimes.onnxruntime_runner import import_onnxruntime, open_session
from edgekit.options.engine import EngineOptions
from edgekit.pipeline.machine import describe_machine, get_package_version

_MINIMAL_GRAPH = """
    <ir_version: 7, opset_import: ["": 13]>
    minimal (uint8[1, 8, 8, 3] image) => (float[1, 8, 8, 3] pixels) { pixels = Cast <to = 1> (image) }"""


@dataclass(frozen=True)
class DiagnosticResult:
    subject: str
    is_working: bool
    description: str
    hint: str = ""
    exit_status: int = 0
    """Nonzero only for a failed self-test."""

    def to_dict(self) -> dict[str, object]:
        return {"subject": self.subject, "works": self.is_working, "found": self.description, "fix": self.hint}


def run_diagnostics() -> Iterator[DiagnosticResult]:
    machine, board, gpu = describe_machine(), jetson.find_board(), find_gpu()
    yield DiagnosticResult(
        "Machine", True, f"{machine['cpu']}, Python {machine['python']}, edgekit {machine['edgekit']}"
    )
    if board:
        release, mode = f"JetPack {board.jetpack or '?'} (L4T {board.l4t})", jetson.get_power_mode() or "unknown"
        yield DiagnosticResult("Board", True, f"{board.model}, {release}, power mode {mode}")
    if gpu:
        cuda = ".".join(map(str, get_driver_version() or "?"))
        yield DiagnosticResult("GPU", True, f"{gpu}, driver for CUDA {cuda}, {'with' if gpu.has_int8 else 'no'} INT8")
    else:
        releases = tensorrt_api.MIN_DRIVER_RELEASES
        hint = f"Install NVIDIA driver {releases[13]} or later, or {releases[12]} with the -cu12 TensorRT packages"
        hint = "sudo usermod -aG video $USER, then log in again" if board else hint
        yield DiagnosticResult("GPU", False, describe_missing_gpu(), hint)

    workstation_hint = "Run these on a workstation with Python 3.14, and copy the workspace"
    is_device_side = board or sys.version_info < (3, 11)
    torch_hint = workstation_hint if is_device_side else "pip install torch torch-pruning"
    yield _run_check("export, prune, train", partial(_check_package, "torch"), torch_hint)
    yield _run_check("Graphs on the CPU", partial(_check_package, "openvino"))
    yield _run_check("FP16 gate", _check_onnxruntime)
    yield _run_check("Building engines", _check_builder)
    if gpu and not board:
        yield _run_check("Graphs on the GPU", _check_cuda_provider)
    if gpu:
        yield _run_check("Running engines", _check_engine_runtime)
        yield _run_check("CUDA graphs", _check_cuda_graphs)
        sensor_hint = "Run as a user who can read /sys/bus/i2c" if board else "pip install nvidia-ml-py"
        yield _run_check("Power readings", _check_sensors, sensor_hint)


def _run_check(subject: str, check: Callable[[], str], hint: str = "") -> DiagnosticResult:
    """`check` returns a description or raises. `hint` replaces the error's own."""
    try:
        return DiagnosticResult(subject, True, check())
    except EdgekitError as error:
        return DiagnosticResult(subject, False, error.message.rstrip("."), hint or error.hint)


def _check_package(name: str) -> str:
    import_optional(name)
    return f"{name} {get_package_version(name) or ''}".strip()


def _check_builder() -> str:
    builder = EngineBuilder()
    if builder.is_local_target:  # TensorRT-RTX first uses the driver during a build.
        graph = onnx.parser.parse_model(_MINIMAL_GRAPH)
        builder.build(graph, create_profile(graph, EngineOptions()))
    return f"{builder.library.name} {builder.library.version}, for the {builder.gpu}"


def _check_engine_runtime() -> str:
    library, tensorrt_logger = tensorrt_api.load_library()
    tensorrt_api.check_driver(library.name)
    stream = CudaStream()
    with stream.activate():
        try:
            library.create_instance("Runtime", tensorrt_logger)
        finally:
            stream.close()
    return _check_package(stream.driver.package)


def _check_cuda_graphs() -> str:
    if not isinstance(driver := load_driver(), BindingsDriver):
        driver_major = (get_driver_version() or (12, 0))[0]
        raise MissingError("pycuda has no CUDA graphs.", f"Run `pip install 'cuda-bindings=={driver_major}.*'`.")
    return _check_package(driver.package)


def _check_onnxruntime() -> str:
    import_onnxruntime()
    return _check_package("onnxruntime")


def _check_cuda_provider() -> str:
    open_session(onnx.parser.parse_model(_MINIMAL_GRAPH).SerializeToString(), use_cuda=True)
    return _check_package("onnxruntime")


def _check_sensors() -> str:
    with open_sensors() as read_sensors:
        if read_sensors is None or (watts := read_sensors().power_w) is None:
            raise MissingError("No power sensor is readable.")
    return f"{watts:.1f} W now"

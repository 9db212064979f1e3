"""Selection of the runtime for a model."""

import logging
from pathlib import Path

import onnx

from edgekit.core.errors import InputError, MissingError
from edgekit.core.files import require_file
from edgekit.core.model_kind import get_model_kind
from edgekit.core.onnx_model import get_precision, load_model
from edgekit.core.option_names import format_call, format_option
from edgekit.core.optional_imports import is_installed
from edgekit.deploy.hardware.gpu import find_gpu
from edgekit.deploy.runtimes.base import Runner
from edgekit.deploy.runtimes.onnxruntime_runner import OnnxRuntimeRunner, is_onnxruntime_usable
from edgekit.deploy.runtimes.openvino_runner import OpenVinoRunner
from edgekit.options.inference import DeviceOptions

logger = logging.getLogger(__name__)

ONNX_RUNTIMES = ("openvino", "onnxruntime", "onnxruntime-cuda", "onnxruntime-literal")
DEFAULT_DEVICE = DeviceOptions()


def open_runner(path: Path, runtime: str | None = None, device: DeviceOptions = DEFAULT_DEVICE) -> Runner:
    """Return the runner of an engine or a fused program, and `create_onnx_runner`'s for an ONNX file."""
    kind = get_model_kind(path)
    if kind == "fused":
        return _open_fused_runner(path, runtime, device)
    if kind != "engine" and runtime != "tensorrt":
        return create_onnx_runner(load_model(path), runtime, device)
    if kind == "onnx":
        raise InputError(
            f"Runtime tensorrt cannot run {path}: it is an ONNX file, but an engine is expected.",
            f"Build an engine with {format_call('build', path)}.",
        )
    if runtime not in (None, "tensorrt"):
        raise InputError(
            f"Runtime {runtime} cannot run {path}: an engine runs only on tensorrt.",
            f"Omit {format_option('runtime')}.",
        )

    from edgekit.deploy.engine.metadata import read_engine_metadata
    from edgekit.deploy.runtimes.tensorrt_runner import TensorRtRunner, require_gpu

    metadata = read_engine_metadata(path) if path.is_file() else None
    device_index = _require_device_index(device)
    require_gpu(metadata, device_index)
    require_file(path, f"an engine, such as the model.plan that {format_call('build')} writes")
    return TensorRtRunner(path.read_bytes(), metadata, device_index)


def create_onnx_runner(
    model: onnx.ModelProto, runtime: str | None = None, device: DeviceOptions = DEFAULT_DEVICE
) -> Runner:
    """Return a runner on `runtime`, by default the fastest available one."""
    if device.device_index is not None:
        if runtime not in (None, "onnxruntime-cuda"):
            raise InputError(f"{format_option('device_index')} selects a GPU, but {runtime} is not a GPU runtime.")
        runtime = "onnxruntime-cuda"
    if runtime is None:
        # ONNX Runtime's CUDA provider has no INT8 convolutions, so INT8 on a GPU needs an engine.
        if get_precision(model) != "int8" and find_gpu() and is_onnxruntime_usable():
            try:
                return OnnxRuntimeRunner(model, use_cuda=True, thread_count=device.thread_count)
            except MissingError as error:
                logger.warning(f"Falling back to the CPU. {error}")
        runtime = "openvino" if is_installed("openvino") else "onnxruntime"
    if runtime not in ONNX_RUNTIMES:
        raise InputError(
            f"{format_option('runtime')} is {runtime!r}, which is not a runtime.",
            f"Use one of {', '.join(ONNX_RUNTIMES)} or tensorrt.",
        )
    if runtime == "openvino":
        return OpenVinoRunner(model, device.thread_count)
    return OnnxRuntimeRunner(
        model,
        use_cuda=runtime.endswith("cuda"),
        disable_optimizations=runtime.endswith("literal"),
        device_index=_require_device_index(device),
        thread_count=device.thread_count,
    )


def _open_fused_runner(path: Path, runtime: str | None, device: DeviceOptions) -> Runner:
    from edgekit.deploy.fused.program import read_program
    from edgekit.deploy.fused.runner import FusedRunner

    if runtime not in (None, "fused"):
        raise InputError(
            f"Runtime {runtime} cannot run {path}: it is a program of the fused runtime.",
            f"Omit {format_option('runtime')}.",
        )
    return FusedRunner(*read_program(path), _require_device_index(device))


def _require_device_index(device: DeviceOptions) -> int:
    if device.device_index and not find_gpu(device.device_index):
        raise MissingError(
            f"{format_option('device_index')} is {device.device_index}, but no GPU has that index.",
            "`nvidia-smi -L` lists the GPUs, and CUDA_VISIBLE_DEVICES restricts them.",
        )
    return device.device_index or 0

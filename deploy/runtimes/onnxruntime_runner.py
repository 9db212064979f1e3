"""Inference with ONNX Runtime, on the CPU or with CUDA."""

import json
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx

from edgekit.core.errors import MissingError
from edgekit.core.option_names import format_option
from edgekit.core.optional_imports import import_optional, is_installed
from edgekit.core.parallel import get_core_count
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.deploy.hardware import jetson
from edgekit.deploy.runtimes.base import LayerTiming, Runner

CUDA_PROVIDER = "CUDAExecutionProvider"
MIN_VERSION_FOR_OFFLINE_CORES = (1, 27)
"""Earlier releases abort the process on a Jetson with offline cores (microsoft/onnxruntime#24092)."""
_PRECISION_NAMES = {"float": "fp32", "float16": "fp16", "uint8": "int8"}


class OnnxRuntimeRunner(Runner):
    def __init__(
        self,
        model: onnx.ModelProto,
        use_cuda: bool = False,
        disable_optimizations: bool = False,
        device_index: int = 0,
        thread_count: int | None = None,
    ) -> None:
        self.name = "onnxruntime" + ("-cuda" if use_cuda else "-literal" if disable_optimizations else "")
        self._read_model_properties(model)
        self._open_session = partial(
            open_session,
            model.SerializeToString(),
            use_cuda,
            disable_optimizations,
            device_index=device_index,
            thread_count=thread_count,
        )
        try:
            self._session = self._open_session()
        except MissingError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions have no other common base class.
            raise self._make_graph_error(error) from error
        self._input_name = self._session.get_inputs()[0].name

    def run(self, images: UInt8Array) -> Float32Array:
        try:
            edges: Float32Array = self._session.run(None, {self._input_name: images})[0]
        except Exception as error:
            raise self._make_graph_error(error, images) from error
        return edges

    def profile_layers(self, images: UInt8Array, run_count: int) -> list[LayerTiming]:
        with tempfile.TemporaryDirectory() as directory:
            session = self._open_session(profile_prefix=Path(directory, "profile"))
            for _ in range(run_count + 1):
                session.run(None, {self._input_name: images})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernel_events = [event for event in events if event["name"].endswith("_kernel_time")]
        total_microseconds: Counter[tuple[str, str, str]] = Counter()
        for event in kernel_events[len(kernel_events) // (run_count + 1) :]:  # The first run is a warm-up.
            inputs = event["args"].get("input_type_shape") or [{"": None}]
            element_type = next(iter(inputs[0]))
            precision = _PRECISION_NAMES.get(element_type, element_type)
            name = event["name"].removesuffix("_kernel_time")
            total_microseconds[name, event["args"]["op_name"], precision] += event["dur"]
        return [LayerTiming(*key, total / 1000 / run_count) for key, total in total_microseconds.items()]

    def close(self) -> None:
        self._session = None


def is_onnxruntime_usable() -> bool:
    return is_installed("onnxruntime") and not _has_offline_core_bug()


def import_onnxruntime() -> Any:
    if _has_offline_core_bug():
        raise MissingError(
            "ONNX Runtime before 1.27 aborts on a Jetson whose power mode has CPU cores offline.",
            f"Use {format_option('runtime', 'openvino')}, or bring all cores online with `sudo nvpmodel -m MODE`.",
        )
    return import_optional("onnxruntime")


def _has_offline_core_bug() -> bool:
    return jetson.has_offline_cores() and any(
        tuple(map(int, distribution.version.split(".")[:2])) < MIN_VERSION_FOR_OFFLINE_CORES
        for name in ("onnxruntime", "onnxruntime-gpu")
        for distribution in metadata.distributions(name=name)
    )


def open_session(
    serialized_model: bytes,
    use_cuda: bool = False,
    disable_optimizations: bool = False,
    profile_prefix: Path | None = None,
    device_index: int = 0,
    thread_count: int | None = None,
) -> Any:
    """Return an `InferenceSession`. With `disable_optimizations`, every node runs as written, without fusion."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Failures are raised as exceptions.
    options.intra_op_num_threads = thread_count or get_core_count()
    # Threads that spin between runs would compete with decoding and scoring for the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_prefix)
    if disable_optimizations:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not use_cuda:
        return onnxruntime.InferenceSession(serialized_model, options, providers=["CPUExecutionProvider"])

    if CUDA_PROVIDER in onnxruntime.get_available_providers():
        with redirect_stdout(sys.stderr):  # It prints warnings, and standard output may be JSON.
            onnxruntime.preload_dlls()
        # TF32 has a 10-bit mantissa, which is too coarse for the export gate's tolerance of 1e-4.
        providers = [(CUDA_PROVIDER, {"use_tf32": 0, "device_id": device_index})]
        # With the fallback enabled, a CUDA error would move the session to the CPU under the same runtime name.
        with suppress(RuntimeError):
            session = onnxruntime.InferenceSession(
                serialized_model, options, providers=providers, enable_fallback=False
            )
            if CUDA_PROVIDER in session.get_providers():
                return session
    raise MissingError(
        "ONNX Runtime cannot use CUDA on this machine.",
        "It needs an NVIDIA GPU and `pip install 'onnxruntime-gpu[cuda,cudnn]'`.",
    )

"""Loading of TensorRT or TensorRT-RTX, and an adapter over the differences between their versions.

Features are detected, not derived from the version number: TensorRT-RTX 1.x has the API of TensorRT 11.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

from edgekit.core.cache import read_cache, write_cache
from edgekit.core.errors import MissingError
from edgekit.core.option_names import format_call
from edgekit.core.optional_imports import import_optional, is_installed
from edgekit.deploy.hardware.gpu import get_driver_version

LIBRARY_NAMES = ("tensorrt", "tensorrt_rtx")
INSTALL_HINT = (
    "Run `pip install tensorrt`, or `pip install tensorrt-rtx`, which builds without a GPU. "
    "On a Jetson, TensorRT is a system package: create the virtual environment with --system-site-packages."
)
MIN_DRIVER_RELEASES = {12: "r535", 13: "r580"}
"""By the CUDA major version of the TensorRT packages."""
_PRECISION_BY_KEYWORD = {"int8": "int8", "fp16": "fp16", "half": "fp16", "fp32": "fp32", "float": "fp32"}


class RtxRuntimeConfig:
    """TensorRT-RTX's runtime config and kernel cache. Keep this object alive for as long as its context.

    The context holds raw pointers to both, and the Python bindings keep only the engine alive.
    """

    def __init__(self, module: Any, engine: Any, cache_key: str, use_cuda_graph: bool) -> None:
        self.config = engine.create_runtime_config()
        # The default, LAZY, runs fallback kernels during compilation, so probes and timings would measure those.
        strategies = module.DynamicShapesKernelSpecializationStrategy
        self.config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        if use_cuda_graph:
            self.config.cuda_graph_strategy = module.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        self._cache, self._cache_key = self.config.create_runtime_cache(), cache_key
        self._cached_kernels = read_cache("kernels", cache_key)
        if self._cached_kernels:
            self._cache.deserialize(self._cached_kernels)  # It rejects kernels for another GPU or version.
        self.config.set_runtime_cache(self._cache)

    def save_kernels(self) -> None:
        """Store the kernels compiled so far in the user's cache."""
        serialized = self._cache.serialize()
        if serialized is not None and (kernels := bytes(serialized)) != self._cached_kernels:
            write_cache("kernels", self._cache_key, kernels)
            self._cached_kernels = kernels


@dataclass(frozen=True)
class TensorRtLibrary:
    module: Any
    logged_errors: list[str] = field(default_factory=list)
    """TensorRT reports the cause of a failure only to its logger. The failed call returns None or False."""

    @property
    def name(self) -> str:
        return str(self.module.__name__)

    @property
    def version(self) -> str:
        return str(self.module.__version__)

    @property
    def can_build_without_gpu(self) -> bool:
        return hasattr(self.module, "ComputeCapability")

    @property
    def has_precision_flags(self) -> bool:
        """True up to TensorRT 10. Later, only the graph's data types determine the precision."""
        return hasattr(self.module.BuilderFlag, "FP16")

    @property
    def network_flags(self) -> int:
        flags = self.module.NetworkDefinitionCreationFlag
        return 1 << int(flags.EXPLICIT_BATCH) if hasattr(flags, "EXPLICIT_BATCH") else 0

    @property
    def has_jit_compilation(self) -> bool:
        """True for TensorRT-RTX, which compiles kernels for each input shape and captures its own CUDA graphs."""
        return hasattr(self.module, "CudaGraphStrategy")

    def get_context_memory_bytes(self, engine: Any) -> int:
        """Return the device memory that an execution context needs for activations and workspace."""
        has_v2_api = hasattr(self.module.ICudaEngine, "device_memory_size_v2")
        return int(engine.device_memory_size_v2 if has_v2_api else engine.device_memory_size)

    def inspect_layers(self, engine: Any) -> dict[str, tuple[str, str]]:
        """Return each layer's type and precision, by name. It is empty unless the build had detailed verbosity."""
        engine_json = engine.create_engine_inspector().get_engine_information(self.module.LayerInformationFormat.JSON)
        properties = {}
        for layer in json.loads(engine_json)["Layers"]:
            if isinstance(layer, dict):
                tensor = (layer.get("Inputs") or layer.get("Outputs") or [{}])[0]
                data_type = str(tensor.get("Datatype") or tensor.get("Format/Datatype")).lower()
                precision = next((name for keyword, name in _PRECISION_BY_KEYWORD.items() if keyword in data_type), "")
                properties[layer["Name"]] = layer.get("LayerType", ""), precision
        return properties

    def create_profiler(self, callback: Callable[[str, float], None]) -> Any:
        """Return an `IProfiler` that passes each layer's name and time in milliseconds to `callback`."""

        class Profiler(self.module.IProfiler):  # type: ignore[name-defined,misc]
            def report_layer_time(self, name: str, ms: float) -> None:
                callback(name, ms)

        return Profiler()

    def create_progress_monitor(self, report_progress: Callable[[float], None]) -> Any:
        """Return an `IProgressMonitor` that reports the completed fraction of a build, or None before TensorRT 9."""
        if not hasattr(self.module, "IProgressMonitor"):
            return None
        phases: dict[str, list[int]] = {}  # The completed and total step counts of each phase, outermost first.

        class ProgressMonitor(self.module.IProgressMonitor):  # type: ignore[name-defined,misc]
            def phase_start(self, name: str, parent_name: str | None, step_count: int) -> None:
                phases[name] = [0, max(1, step_count)]

            def step_complete(self, name: str, step: int) -> bool:
                phases.setdefault(name, [0, step + 1])[0] = step + 1
                fraction = 0.0
                for completed_count, step_count in reversed(phases.values()):
                    fraction = (completed_count + fraction) / step_count
                report_progress(min(1, fraction))
                return True

            def phase_finish(self, name: str) -> None:
                phases.pop(name, None)

        return ProgressMonitor()

    def create_instance(self, class_name: str, trt_logger: Any) -> Any:
        """Return a new `Builder` or `Runtime`. Without a usable driver, the bindings raise `TypeError`."""
        try:
            return getattr(self.module, class_name)(trt_logger)
        except TypeError as error:
            raise make_driver_error(self.name, self.pop_errors()) from error

    def pop_errors(self) -> str:
        """Return the distinct errors logged since the last call, and clear them."""
        errors = " ".join(dict.fromkeys(self.logged_errors))
        self.logged_errors.clear()
        return errors or "TensorRT logged no error."


def list_installed_libraries() -> list[str]:
    return [name for name in LIBRARY_NAMES if is_installed(name)]


def load_library(name: str | None = None) -> tuple[TensorRtLibrary, Any]:
    """Return the library `name`, by default the first installed one, and its `ILogger`."""
    return _import_library(name or (list_installed_libraries() or LIBRARY_NAMES)[0])


def check_driver(name: str) -> None:
    """Raise `MissingError` if the pip packages of library `name` need a newer CUDA than the driver supports."""
    prefix, driver_version = name.replace("_", "-"), get_driver_version()
    cuda_majors = [
        major for major in MIN_DRIVER_RELEASES if any(metadata.distributions(name=f"{prefix}-cu{major}-libs"))
    ]
    if not cuda_majors or driver_version is None or driver_version[0] >= (major := max(cuda_majors)):
        return
    hint = f"Upgrade the driver to {MIN_DRIVER_RELEASES[major]} or later"
    if driver_version[0] in MIN_DRIVER_RELEASES:
        packages = " ".join(f"{prefix}-cu{major}{suffix}" for suffix in ("", "-libs", "-bindings"))
        replacements = f"{prefix}-cu{driver_version[0]} 'cuda-bindings=={driver_version[0]}.*'"
        hint += f", or run `pip uninstall -y {prefix} {packages} && pip install {replacements}`"
    raise MissingError(
        f"The NVIDIA driver is too old: it supports CUDA {driver_version[0]}.{driver_version[1]}, "
        f"and {prefix} is built for CUDA {major}.",
        f"{hint}.",
    )


def make_driver_error(name: str, cause: str) -> MissingError:
    """Return the error for a library that could not initialize CUDA."""
    return MissingError(
        f"{name} could not initialize CUDA, so the NVIDIA driver is missing or too old ({cause}).",
        f"Install driver {MIN_DRIVER_RELEASES[13]} or later. With {MIN_DRIVER_RELEASES[12]} or later, "
        f"replace the package with {name.replace('_', '-')}-cu12.",
    )


@cache
def _import_library(name: str) -> tuple[TensorRtLibrary, Any]:
    """The result is cached because TensorRT keeps its first logger for the lifetime of the process."""
    library = TensorRtLibrary(import_optional(name, INSTALL_HINT))
    if not hasattr(library.module.ICudaEngine, "num_io_tensors"):
        raise MissingError(
            f"TensorRT {library.version} is too old: 8.5 or later is expected.",
            f"Use {format_call('build', jetpack='4')}, then build with trtexec.",
        )
    severity = library.module.ILogger.Severity

    class Logger(library.module.ILogger):  # type: ignore[name-defined,misc]
        def log(self, level: Any, message: str) -> None:
            if level in (severity.ERROR, severity.INTERNAL_ERROR):
                library.logged_errors.append(message)

    return library, Logger()

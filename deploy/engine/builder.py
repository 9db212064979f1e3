"""Building a TensorRT engine from an ONNX graph."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx

from edgekit.core.cache import read_cache, write_cache
from edgekit.core.constants import BSDS_SIZE, MIN_IMAGE_SIDE
from edgekit.core.errors import InputError, MissingError
from edgekit.core.files import make_cache_key
from edgekit.core.onnx_model import get_input_shape, get_metadata, get_precision, make_shapes_dynamic
from edgekit.core.option_names import format_call, format_option
from edgekit.core.progress import show_progress
from edgekit.deploy.engine import tensorrt_api
from edgekit.deploy.engine.metadata import OptimizationProfile
from edgekit.deploy.hardware.gpu import Gpu, describe_missing_gpu, find_gpu
from edgekit.options.engine import EngineOptions

DEFAULT_TARGET_GPU = Gpu("Titan RTX", 75)
_DRIVER_ERROR_PATTERN = r"cuda\D{0,40}\b35\b|InsufficientDriver|driver version is insufficient"


class UnsupportedTargetError(InputError):
    """The installed TensorRT cannot build for the requested compute capability on this machine."""


def create_profile(model: onnx.ModelProto, options: EngineOptions) -> OptimizationProfile:
    """Return the profile for `options`. A static dimension of `model` takes precedence over them."""
    size = options.size or BSDS_SIZE
    max_size = options.max_size or (max(size), max(size))
    opt_shape = (options.batch_size, min(size[0], max_size[0]), min(size[1], max_size[1]))
    shapes = {
        "min_shape": opt_shape if options.static else (1, MIN_IMAGE_SIDE, MIN_IMAGE_SIDE),
        "opt_shape": opt_shape,
        "max_shape": opt_shape if options.static else (options.batch_size, *max_size),
    }
    return OptimizationProfile.model_validate(
        {
            name: tuple(static or requested for static, requested in zip(get_input_shape(model), shape, strict=True))
            for name, shape in shapes.items()
        }
    )


def get_precision_flags(model: onnx.ModelProto) -> list[str]:
    """Return the builder flags for TensorRT 8 and 10. An INT8 graph's float layers are FP16-safe only if rescaled."""
    fallback_flags = ["FP16"] if "rescaled" in get_metadata(model) else []
    return {"fp32": [], "fp16": ["FP16"], "int8": ["INT8", *fallback_flags]}[get_precision(model)]


class EngineBuilder:
    """Builds engines for one target GPU: that of compute capability `sm`, or by default the local one."""

    def __init__(self, sm: int | None = None) -> None:
        local_gpu = find_gpu()
        self.is_local_target = local_gpu is not None and sm in (None, local_gpu.sm)
        if local_gpu and self.is_local_target:
            self.gpu = local_gpu
        else:
            self.gpu = DEFAULT_TARGET_GPU if sm in (None, DEFAULT_TARGET_GPU.sm) else Gpu("NVIDIA GPU", sm or 0)
        installed_names = tensorrt_api.list_installed_libraries()
        # Standard TensorRT times kernels during the build, so it needs the target GPU.
        usable_names = [name for name in installed_names if self.is_local_target or name == "tensorrt_rtx"]
        if not usable_names:
            cause = "TensorRT is not installed"
            if installed_names:
                actual = f"this machine has a {local_gpu}" if local_gpu else describe_missing_gpu()
                cause = f"TensorRT builds only on the target GPU, and {actual}"
            raise MissingError(f"{cause}.", tensorrt_api.INSTALL_HINT)
        if self.is_local_target:
            tensorrt_api.check_driver(usable_names[0])
        self.library, self._trt_logger = tensorrt_api.load_library(usable_names[0])
        self._compute_capability = self._find_compute_capability() if self.library.can_build_without_gpu else None

    def create_profile(self, model: onnx.ModelProto, options: EngineOptions) -> OptimizationProfile:
        """For a static shape, TensorRT-RTX stores zeroed activation buffers in the plan, so it always gets a range."""
        profile, dynamic_model = create_profile(model, options), make_shapes_dynamic(model)
        if self.library.can_build_without_gpu and profile.min_shape == profile.max_shape:
            return profile.model_copy(update={"min_shape": create_profile(dynamic_model, EngineOptions()).min_shape})
        return profile

    def get_parser_error(self, model: onnx.ModelProto) -> str | None:
        """Return the errors of TensorRT's ONNX parser, or None if it accepts `model`."""
        return self._parse_model(model)[-1]

    def build(self, model: onnx.ModelProto, profile: OptimizationProfile, workspace_mb: int | None = None) -> bytes:
        """Return the serialized engine."""
        self.gpu.require_precision(get_precision(model))
        trt = self.library.module
        # The parser owns the weights, so it must outlive the build.
        builder, network, _parser, parser_error = self._parse_model(model)
        if parser_error is not None:
            raise self._make_build_error(model, parser_error)

        config = builder.create_builder_config()
        trt_profile = builder.create_optimization_profile()
        trt_profile.set_shape(network.get_input(0).name, *((*shape, 3) for shape in dict(profile).values()))
        config.add_optimization_profile(trt_profile)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # Layer profiles need each type and precision.
        if workspace_mb:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
        for flag in get_precision_flags(model) if self.library.has_precision_flags else ():
            config.set_flag(getattr(trt.BuilderFlag, flag))
        if self._compute_capability is not None:
            config.num_compute_capabilities = 1
            config.set_compute_capability(self._compute_capability, 0)

        with self._use_timing_cache(config), show_progress("Building the engine", 1) as report_progress:
            if monitor := self.library.create_progress_monitor(report_progress):
                config.progress_monitor = monitor
            self.library.pop_errors()
            plan = builder.build_serialized_network(network, config)
            if plan is None:
                raise self._make_build_error(model, self.library.pop_errors())
        return bytes(plan)

    def _parse_model(self, model: onnx.ModelProto) -> tuple[Any, Any, Any, str | None]:
        """Return the builder, the network, the parser, and the parser's errors or None."""
        builder = self.library.create_instance("Builder", self._trt_logger)
        network = builder.create_network(self.library.network_flags)
        parser = self.library.module.OnnxParser(network, self._trt_logger)
        if parser.parse(model.SerializeToString()):
            return builder, network, parser, None
        return builder, network, parser, " ".join(str(parser.get_error(index)) for index in range(parser.num_errors))

    @contextmanager
    def _use_timing_cache(self, config: Any) -> Iterator[None]:
        """Persist kernel timings across builds. TensorRT-RTX times no kernels, and with a cache it requires a GPU."""
        if self.library.can_build_without_gpu:
            yield
            return
        cache_key = make_cache_key(self.library.version, str(self.gpu))
        cache = config.create_timing_cache(read_cache("timings", cache_key) or b"")
        if cache is None or not config.set_timing_cache(cache, False):
            cache = config.create_timing_cache(b"")
            config.set_timing_cache(cache, False)
        yield
        write_cache("timings", cache_key, bytes(config.get_timing_cache().serialize()))

    def _find_compute_capability(self) -> Any:
        capabilities = self.library.module.ComputeCapability
        name = "CURRENT" if self.is_local_target else f"SM{self.gpu.sm}"
        if not hasattr(capabilities, name):
            supported_sms = sorted(int(member[2:]) for member in dir(capabilities) if member.startswith("SM"))
            raise UnsupportedTargetError(
                f"{format_option('sm')} is {self.gpu.sm}, but TensorRT-RTX builds only for "
                f"{', '.join(map(str, supported_sms))}.",
                "Build this engine on the device.",
            )
        return getattr(capabilities, name)

    def _make_build_error(self, model: onnx.ModelProto, cause: str) -> InputError | MissingError:
        if re.search(_DRIVER_ERROR_PATTERN, cause, re.IGNORECASE):
            return tensorrt_api.make_driver_error(self.library.name, cause)
        hint = "Check the graph against the operators that this TensorRT version supports."
        if "memory" in cause.lower() or "workspace" in cause.lower():
            hint = (
                f"Reduce {format_option('max_size')} or {format_option('batch_size')}, "
                f"or change {format_option('workspace_mb')}."
            )
        elif get_precision(model) == "int8":
            tokens = set(re.findall(r"[\w./]+", cause))
            layer_names = [node.name for node in model.graph.node if node.op_type == "Conv" and node.name in tokens]
            int8_call = format_call("quantize", precision="int8", keep_float=layer_names or ["LAYER"])
            hint = f"Try {int8_call}, or {format_call('quantize', precision='fp16')}."
        return InputError(f"{self.library.name} {self.library.version} could not build the engine: {cause}", hint)

"""The trtexec command that builds a graph on each JetPack release, with no Python on the board."""

import shlex
from dataclasses import dataclass

import onnx

from edgekit.core.errors import InputError
from edgekit.core.onnx_model import get_graph_inputs, get_input_shape, get_opset, get_precision
from edgekit.core.option_names import format_call, format_option
from edgekit.deploy.engine.builder import create_profile, get_precision_flags
from edgekit.deploy.hardware.gpu import Gpu
from edgekit.options.engine import EngineOptions

DEFAULT_WORKSPACE_MB = 1024


@dataclass(frozen=True)
class JetPack:
    max_opset: int
    accepts_uint8: bool = True
    workspace_flag: str = "--memPoolSize=workspace:{}"
    is_strongly_typed: bool = False
    """Whether the graph's types alone set the precision, which is the only mode of TensorRT 11."""
    executable: str = "/usr/src/tensorrt/bin/trtexec"


JETPACKS = {
    "4": JetPack(13, accepts_uint8=False, workspace_flag="--workspace={}"),  # TensorRT 8.2
    "5.0": JetPack(17, accepts_uint8=False),  # 8.4
    "5": JetPack(17),  # 8.5
    "6.0": JetPack(17),  # 8.6
    "6": JetPack(20),  # 10.3
    # 10.13 to 11. Later releases install trtexec in /usr/bin, and earlier ones in the directory that is appended here.
    "7": JetPack(20, is_strongly_typed=True, executable='PATH="$PATH:/usr/src/tensorrt/bin" trtexec'),
}


def find_jetpack(version: str) -> JetPack:
    for release, jetpack in JETPACKS.items():
        if f"{version.strip()}.".startswith(f"{release}."):
            return jetpack
    raise InputError(
        f"{format_option('jetpack')} is {version!r}, but a version from 4 to 7 is expected, such as 5.1 or 6.2."
    )


def prepare_trtexec_build(
    model: onnx.ModelProto, version: str, options: EngineOptions, file_name: str
) -> tuple[onnx.ModelProto, str]:
    """Return the model to save as `file_name`, and the shell command that builds it on JetPack `version`."""
    jetpack, precision = find_jetpack(version), get_precision(model)
    if get_opset(model) > jetpack.max_opset:
        raise InputError(
            f"The graph has opset {get_opset(model)}, but JetPack {version} supports at most {jetpack.max_opset}."
        )
    if jetpack is JETPACKS["4"] and precision == "int8" and options.sm is None:
        raise InputError(
            f"The graph is INT8 and {format_option('sm')} is not set, but on JetPack 4 only Xavier supports INT8.",
            f"Pass {format_option('sm', 72)} for Xavier, or use {format_call('quantize', precision='fp16')}.",
        )
    if options.sm:
        Gpu("target GPU", options.sm).require_precision(precision)

    device_model = onnx.ModelProto()
    device_model.CopyFrom(model)
    graph_input = get_graph_inputs(device_model)[0]
    if not jetpack.accepts_uint8:  # The Cast that follows becomes a no-op.
        graph_input.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    arguments = [f"--onnx={file_name}", "--saveEngine=model.plan"]
    if jetpack.is_strongly_typed:
        arguments.append("--stronglyTyped")
    else:
        arguments += [f"--{flag.lower()}" for flag in get_precision_flags(model)]
    if None in get_input_shape(model):
        shapes = zip(("min", "opt", "max"), dict(create_profile(model, options)).values(), strict=True)
        arguments += [f"--{key}Shapes={graph_input.name}:{'x'.join(map(str, shape))}x3" for key, shape in shapes]
    arguments.append(jetpack.workspace_flag.format(options.workspace_mb or DEFAULT_WORKSPACE_MB))
    return device_model, f"{jetpack.executable} {shlex.join(arguments)}"

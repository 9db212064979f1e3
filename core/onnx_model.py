"""Loading ONNX models, and accessing their signature, metadata and precision."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import onnx
from google.protobuf.message import DecodeError

from edgekit.core.errors import InputError
from edgekit.core.files import require_file
from edgekit.core.onnx_repair import find_constant_resize, has_resize, is_output_shape, normalize_fields
from edgekit.core.option_names import format_call

logger = logging.getLogger(__name__)

Precision = Literal["fp32", "fp16", "int8"]
FORMAT_VERSION = 2
READABLE_FORMATS = ("1", "2")
METADATA_PREFIX = "edgekit."


def load_model(path: Path) -> onnx.ModelProto:
    """Return the model in `path`. Raise `InputError` unless it is valid and `has_edgekit_signature`.

    A dimension that is declared dynamic, but that constant Resize sizes determine, is declared fixed in the result.
    """
    model = load_any_model(path)
    if not has_edgekit_signature(model):
        inputs, outputs = format_signature(model)
        raise InputError(
            f"{path} has inputs {inputs} and outputs {outputs}. "
            "Expected one uint8 NxHxWx3 input and one float32 Nx1xHxW output.",
            f"Create a model with {format_call('export')}.",
        )
    return _declare_hard_coded_shape(model, path)


def load_any_model(path: Path) -> onnx.ModelProto:
    """Return the model in `path`, with any signature. Raise `InputError` if it is invalid or of an unknown format."""
    require_file(path, f"an ONNX file, such as the model.onnx that {format_call('export')} writes")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        normalize_fields(model)
        _load_external_data(model, path)
        onnx.checker.check_model(model)
    except (DecodeError, UnicodeDecodeError, onnx.checker.ValidationError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path} is a truncated or invalid ONNX file ({cause}).", f"Create a model with {format_call('export')}."
        ) from error
    format_version = get_metadata(model).get("format", str(FORMAT_VERSION))
    if format_version not in READABLE_FORMATS:
        raise InputError(
            f"{path} has graph format {format_version}. Expected {' or '.join(READABLE_FORMATS)}.", "Upgrade edgekit."
        )
    return model


def has_edgekit_signature(model: onnx.ModelProto) -> bool:
    """Return whether `model` has one uint8 N×H×W×3 input and one float32 N×1×H×W output."""
    inputs, outputs = get_graph_inputs(model), model.graph.output
    return (
        len(inputs) == len(outputs) == 1
        and _is_image_batch(inputs[0], onnx.TensorProto.UINT8, channel_axis=3, channel_count=3)
        and _is_image_batch(outputs[0], onnx.TensorProto.FLOAT, channel_axis=1, channel_count=1)
    )


def format_signature(model: onnx.ModelProto) -> tuple[str, str]:
    """Return the names, types and shapes of the inputs and of the outputs, as two strings."""
    inputs, outputs = (
        ", ".join(map(onnx.helper.printable_value_info, value_infos))
        for value_infos in (get_graph_inputs(model), model.graph.output)
    )
    return inputs, outputs


def set_input_shape(model: onnx.ModelProto, shape: Sequence[int | None]) -> onnx.ModelProto:
    """Return a copy of a size-independent `model` that declares `shape` (N, H, W). None makes a dimension dynamic."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor, axes in ((get_graph_inputs(copy)[0], (0, 1, 2)), (copy.graph.output[0], (0, 2, 3))):
        for axis, length, name in zip(axes, shape, ("batch", "height", "width"), strict=True):
            setattr(tensor.type.tensor_type.shape.dim[axis], "dim_value" if length else "dim_param", length or name)
    return copy


def make_shapes_dynamic(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with dynamic N, H and W, or `model` itself if it may hard-code its shapes.

    Any third-party model may, and so does an exported one after another tool has folded its constants.
    """
    if "architecture" not in get_metadata(model):
        return model
    dynamic_model = set_input_shape(model, (None,) * 3)
    return model if find_constant_resize(dynamic_model) else dynamic_model


def get_precision(model: onnx.ModelProto) -> Precision:
    if any("Quantize" in node.op_type or "quantize" in node.op_type for node in model.graph.node):
        return "int8"
    return "fp16" if any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer) else "fp32"


def get_input_shape(model: onnx.ModelProto) -> tuple[int | None, ...]:
    """Return (N, H, W), with None for a dynamic dimension."""
    return tuple(dim.dim_value or None for dim in get_graph_inputs(model)[0].type.tensor_type.shape.dim[:3])


def get_metadata(model: onnx.ModelProto) -> dict[str, str]:
    """Return the `edgekit.*` metadata entries, without the prefix."""
    return {
        entry.key.removeprefix(METADATA_PREFIX): entry.value
        for entry in model.metadata_props
        if entry.key.startswith(METADATA_PREFIX)
    }


def get_threshold(model: onnx.ModelProto) -> float | None:
    """Return the ODS threshold in the metadata, or None if there is none."""
    text = get_metadata(model).get("threshold")
    return float(text) if text else None


def get_opset(model: onnx.ModelProto) -> int:
    return int(next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")))


def set_metadata(model: onnx.ModelProto, **entries: object) -> None:
    """Set `edgekit.*` metadata entries in place. A value of None removes the entry."""
    metadata: dict[str, object] = {entry.key: entry.value for entry in model.metadata_props}
    metadata |= {METADATA_PREFIX + key: value for key, value in {"format": FORMAT_VERSION, **entries}.items()}
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items() if value is not None})


def get_graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the graph inputs that are not initializers."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    return [value_info for value_info in model.graph.input if value_info.name not in initializer_names]


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except TypeError as error:  # onnx's C++ binding accepts only UTF-8 paths.
        raise InputError(
            f"{path} has external data whose directory or file name is not UTF-8.",
            "Rename the directory, or save the model as one file.",
        ) from error
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"The external data of {path} is missing or truncated ({error}).",
            "Copy the complete data file into the model's directory.",
        ) from error


def _declare_hard_coded_shape(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Return `model`, with each dynamic input dimension fixed if constant Resize sizes fix it in the output."""
    declared_shape = get_input_shape(model)
    if all(declared_shape) or not has_resize(model) or not (constant_resize := find_constant_resize(model)):
        return model
    node_name, output_shape = constant_resize
    shape = tuple(declared or inferred for declared, inferred in zip(declared_shape, output_shape, strict=True))
    if shape == declared_shape:
        return model
    cause = (
        f"{path} declares a dynamic input, but Resize node {node_name} has constant sizes, which fix the output's "
        f"NxHxW at {'x'.join(str(length or '?') for length in output_shape)}"
    )
    fixed_model = set_input_shape(model, shape)
    if not is_output_shape(fixed_model, shape):
        raise InputError(
            f"{cause}. The graph does not accept an input of that shape.",
            "Export it with a fixed input shape, or with Resize sizes that are computed from the input.",
        )
    logger.warning(f"{cause}. The input is treated as fixed at that shape.")
    return fixed_model


def _is_image_batch(value_info: onnx.ValueInfoProto, element_type: int, channel_axis: int, channel_count: int) -> bool:
    tensor = value_info.type.tensor_type
    dims = tensor.shape.dim
    return tensor.elem_type == element_type and len(dims) == 4 and dims[channel_axis].dim_value in (0, channel_count)

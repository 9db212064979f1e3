"""Detection and repair of exporter defects that pass ONNX's checker, but that runtimes reject or misread."""

from collections.abc import Sequence
from contextlib import suppress

import onnx
from google.protobuf.message import Message

_RESIZE_OPERATORS = ("Resize", "Upsample")
_DATA_PROPAGATION_OPSET = 13
"""Below this opset, shape inference does not follow the values of Shape, Slice and Concat."""


def normalize_fields(message: Message) -> None:
    """Make negative dimensions dynamic, and escape the bytes of strings that are not UTF-8, at any depth."""
    if isinstance(message, onnx.TensorShapeProto.Dimension) and message.dim_value < 0:
        message.ClearField("dim_value")
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE and field.name != "external_data":  # A file name must stay as it is.
            for child in [value] if isinstance(value, Message) else value:
                normalize_fields(child)
        elif field.type == field.TYPE_STRING and not isinstance(value, str):  # protobuf returns invalid UTF-8 as bytes.
            if isinstance(value, bytes):
                setattr(message, field.name, _decode_string(value))
            else:
                value[:] = list(map(_decode_string, value))


def find_constant_resize(model: onnx.ModelProto) -> tuple[str, tuple[int | None, ...]] | None:
    """Return the name of a Resize node that hard-codes the output shape, and the output's inferred (N, H, W).

    `model` has an N×1×H×W output and declares a dynamic input. None means that no Resize fixes a dimension.
    """
    graph = _infer_shapes(model).graph
    shapes = {value.name: _get_batch_and_size(value) for value in (*graph.value_info, *graph.output)}
    output_shape = shapes[graph.output[0].name]
    for node in graph.node:
        if node.op_type in _RESIZE_OPERATORS:
            lengths = zip(shapes.get(node.output[0], ()), output_shape, strict=False)
            if any(all(pair) for pair in lengths):
                return node.name or node.output[0], output_shape
    return None


def has_resize(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _RESIZE_OPERATORS for node in model.graph.node)


def is_output_shape(model: onnx.ModelProto, shape: Sequence[int | None]) -> bool:
    """Return whether the nodes' shapes are consistent with each other, and with an output of `shape` (N, H, W)."""
    try:
        output = _infer_shapes(model, is_strict=True).graph.output[0]
    except onnx.shape_inference.InferenceError:
        return False
    return _get_batch_and_size(output) == tuple(shape)


def _infer_shapes(model: onnx.ModelProto, is_strict: bool = False) -> onnx.ModelProto:
    """Return a copy whose shapes follow from the input's alone, regardless of the declared ones."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    copy.graph.output[0].type.tensor_type.ClearField("shape")
    if any(entry.domain in ("", "ai.onnx") and entry.version < _DATA_PROPAGATION_OPSET for entry in copy.opset_import):
        with suppress(RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
            copy = onnx.version_converter.convert_version(copy, _DATA_PROPAGATION_OPSET)
    return onnx.shape_inference.infer_shapes(copy, strict_mode=is_strict, data_prop=True)


def _get_batch_and_size(value_info: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    """Return N, H and W of an N×C×H×W tensor, with None for an unknown dimension."""
    dims = value_info.type.tensor_type.shape.dim
    return tuple(dims[axis].dim_value or None if len(dims) == 4 else None for axis in (0, 2, 3))


def _decode_string(value: str | bytes) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

"""Matching of single ONNX nodes. Each function raises `InputError`, with the node's name, if there is no match."""

import numpy as np
import onnx_ir as ir

from edgekit.core.errors import InputError
from edgekit.core.onnx_edit import get_input
from edgekit.core.option_names import format_call
from edgekit.core.types import Array
from edgekit.deploy.fused.layout import HALO, MAX_CHANNELS
from edgekit.deploy.fused.network import Convolution

FLOAT_TYPES = (int(ir.DataType.FLOAT), int(ir.DataType.FLOAT16))
_SUPPORTED_ATTRIBUTES: dict[str, dict[str, tuple[object, ...]]] = {
    "Cast": {"to": FLOAT_TYPES, "saturate": (0, 1)},
    "Conv": {"auto_pad": ("NOTSET",), "strides": ((1, 1),)},
    "MaxPool": {
        "auto_pad": ("NOTSET",),
        "ceil_mode": (0,),
        "dilations": ((1, 1),),
        "kernel_shape": ((2, 2),),
        "pads": ((0, 0, 0, 0),),
        "storage_order": (0,),
        "strides": ((2, 2),),
    },
    "Resize": {"mode": ("linear",), "coordinate_transformation_mode": ("half_pixel",), "antialias": (0,)},
    "Transpose": {"perm": ((0, 3, 1, 2),)},
}
_REQUIRED_ATTRIBUTES = {"MaxPool": "strides", "Resize": "mode", "Transpose": "perm"}
"""Attributes whose default value is not supported."""
_UNCHECKED_ATTRIBUTES = {"Conv": ("dilations", "group", "kernel_shape", "pads"), "Resize": ("nearest_mode",)}
"""Attributes that `read_convolution` interprets, or that have no effect."""


def make_mismatch_error(value: ir.Value, expected: str) -> InputError:
    """Return the error for the node that produces `value`. `expected` completes the sentence "Expected ..."."""
    node = value.producer()
    subject = f"node {node.name or value.name!r} ({node.op_type})" if node else f"tensor {value.name!r}"
    return InputError(
        f"The fused runtime does not support {subject}. Expected {expected}.",
        f"It runs only PiDiNet. Build a TensorRT engine for this model with {format_call('build')}.",
    )


def split_quantization(value: ir.Value) -> tuple[ir.Value, Array | None]:
    """Return the input and the scales of the Q/DQ pair that produces `value`, or `value` and None without one."""
    dequantize = value.producer()
    if dequantize is None or dequantize.op_type != "DequantizeLinear":
        return value, None
    quantize = get_input(dequantize, 0).producer()
    if quantize and quantize.op_type == "QuantizeLinear" and len(quantize.inputs) == len(dequantize.inputs) == 3:
        scales, zero_points = (read_constant(get_input(quantize, index)) for index in (1, 2))
        is_pair = quantize.inputs[1:] == dequantize.inputs[1:] and zero_points.dtype == np.int8
        is_first_axis = all(node.attributes.get_int("axis", 1) == 0 for node in (quantize, dequantize))
        is_weight = get_input(quantize, 0).const_value is not None
        if is_pair and not zero_points.any() and (scales.size == 1 or (is_weight and is_first_axis)):
            return get_input(quantize, 0), scales.astype(np.float32)
    raise make_mismatch_error(value, "a symmetric INT8 Q/DQ pair, per tensor or per output channel of a weight")


def get_operand(node: ir.Node, index: int = 0) -> ir.Value:
    """Return an input of `node`, from before its Q/DQ pair if it has one."""
    return split_quantization(get_input(node, index))[0]


def get_operator(value: ir.Value) -> str | None:
    node = value.producer()
    return node.op_type if node and node.domain == "" else None


def match_node(value: ir.Value, op_type: str) -> ir.Node:
    """Return the producer of `value`, which must be `op_type` with attributes that the kernels implement."""
    node = value.producer()
    if node is None or get_operator(value) != op_type:
        raise make_mismatch_error(value, f"a {op_type} node")
    supported_attributes = _SUPPORTED_ATTRIBUTES.get(op_type, {})
    if (name := _REQUIRED_ATTRIBUTES.get(op_type)) and name not in node.attributes:
        raise make_mismatch_error(value, f"{name}={supported_attributes[name][0]}")
    for name, attribute in node.attributes.items():
        actual = tuple(attribute.value) if attribute.type == ir.AttributeType.INTS else attribute.value
        supported_values = supported_attributes.get(name, ())
        if actual not in supported_values and name not in _UNCHECKED_ATTRIBUTES.get(op_type, ()):
            expected = f"{name}={supported_values[0]}, not {actual}" if supported_values else f"no attribute {name}"
            raise make_mismatch_error(value, expected)
    return node


def list_summands(value: ir.Value) -> list[ir.Value]:
    """Return the leaves of the tree of Add nodes that produces `value`, or `value` itself if it is not a sum."""
    if get_operator(value) != "Add":
        return [value]
    node = match_node(value, "Add")
    return [*list_summands(get_operand(node, 0)), *list_summands(get_operand(node, 1))]


def read_constant(value: ir.Value) -> Array:
    if value.const_value is None:
        raise make_mismatch_error(value, "a constant")
    return value.const_value.numpy()


def read_convolution(value: ir.Value, is_depthwise: bool = False, max_radius: int = 0) -> tuple[Convolution, ir.Value]:
    """Return the convolution that produces `value`, with dequantized weights, and its input.

    `max_radius` is the largest allowed offset of a tap from the center, in pixels. It must not exceed `HALO`.
    """
    assert max_radius <= HALO
    node = match_node(value, "Conv")
    weight_value, weight_scales = split_quantization(get_input(node, 1))
    weights = read_constant(weight_value).astype(np.float32)
    if weights.ndim != 4 or len(weights) > MAX_CHANNELS:
        raise make_mismatch_error(value, f"a 2D convolution with at most {MAX_CHANNELS} output channels")
    if weight_scales is not None:
        weight_scales = weight_scales.reshape(-1, 1, 1, 1)
        weights = np.clip(np.rint(weights / weight_scales), -128, 127) * weight_scales
    group_count = node.attributes.get_int("group", 1)
    if group_count != (len(weights) if is_depthwise else 1) or (is_depthwise and weights.shape[1] != 1):
        raise make_mismatch_error(value, "a depthwise convolution" if is_depthwise else "group=1")
    dilations = node.attributes.get_ints("dilations", (1, 1))
    radii = [(length - 1) * dilation / 2 for length, dilation in zip(weights.shape[2:], dilations, strict=True)]
    if list(node.attributes.get_ints("pads", (0, 0, 0, 0))) != radii * 2 or max(radii) > max_radius:
        side = 2 * max_radius + 1
        raise make_mismatch_error(value, f"a window of at most {side}x{side}, with padding that preserves the size")

    taps = {
        (row * dilations[0] - int(radii[0]), column * dilations[1] - int(radii[1])): weights[:, :, row, column].T
        for row, column in np.ndindex(weights.shape[2:])
        if weights[:, :, row, column].any()
    }
    has_bias = len(node.inputs) > 2 and node.inputs[2] is not None
    bias = read_constant(get_input(node, 2)) if has_bias else np.zeros(len(weights))
    source, scale = split_quantization(get_input(node, 0))
    convolution = Convolution(
        name=node.name or str(value.name),
        taps=taps or {(0, 0): weights[:, :, 0, 0].T},
        bias=bias.astype(np.float32),
        input_scale=None if scale is None else scale.item(),
    )
    return convolution, source

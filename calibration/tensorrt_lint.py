"""Checks of TensorRT's rules for explicit quantization. Its latest parser accepts graphs that older ones reject."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.core.onnx_edit import convert_to_ir, get_initializer, get_input, is_constant
from edgekit.core.onnx_model import get_opset

QDQ_OPS = ("QuantizeLinear", "DequantizeLinear")
UNSUPPORTED_OPS = {"QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"}
MAX_OPSET_BY_VERSION = {"8.2": 13, "8.4": 17, "10.0": 20, "10.15": 24}
"""The highest opset that each TensorRT version documents."""


def lint_model(proto: onnx.ModelProto) -> list[str]:
    """Return one message for each rule violation."""
    violations = [f"{node.name}: {message}" for node in convert_to_ir(proto).graph for message in _lint_node(node)]
    if get_min_tensorrt_version(proto):
        return violations
    return [f"opset {get_opset(proto)} exceeds TensorRT's maximum of {max(MAX_OPSET_BY_VERSION.values())}", *violations]


def get_min_tensorrt_version(proto: onnx.ModelProto) -> str | None:
    """Return the oldest TensorRT version known to support the model's opset, or None if there is none."""
    return next((version for version, max_opset in MAX_OPSET_BY_VERSION.items() if get_opset(proto) <= max_opset), None)


def _lint_node(node: ir.Node) -> Iterator[str]:
    op_type = node.op_type
    if op_type in UNSUPPORTED_OPS:
        yield f"TensorRT does not support {op_type}"
    if op_type != "Cast" and any(
        value and value.is_graph_input() and value.dtype == ir.DataType.UINT8 for value in node.inputs
    ):
        yield f"the consumer of a uint8 graph input must be a Cast, not {op_type}"
    if op_type in QDQ_OPS:
        yield from _lint_qdq_node(node)
    if op_type == "Conv":
        is_quantized = [_is_produced_by(value, "DequantizeLinear") for value in node.inputs]
        if is_quantized[0] != is_quantized[1]:
            yield "the input and the weights must be both quantized or both float"
        if any(is_quantized[2:]):
            yield "the bias must be float, not quantized"
    if op_type == "Relu" and _is_quantized_conv_output(get_input(node, 0)) and len(get_input(node, 0).uses()) == 1:
        yield "a Q/DQ pair between a convolution and its ReLU prevents their fusion"
    if op_type == "Add" and all(map(_is_quantized_conv_output, node.inputs)):
        yield "Q/DQ pairs on both inputs of an Add prevent its fusion"
    if op_type == "MaxPool":
        neighbors = [get_input(node, 0).producer(), *node.outputs[0].consumers()]
        qdq_nodes = [neighbor for neighbor in neighbors if neighbor and neighbor.op_type in QDQ_OPS]
        if len({get_initializer(qdq_node).tobytes() for qdq_node in qdq_nodes if is_constant(qdq_node.inputs[1])}) > 1:
            yield "the input and output scales of a MaxPool must be equal"


def _lint_qdq_node(node: ir.Node) -> Iterator[str]:
    if len(node.inputs) < 3 or not all(map(is_constant, node.inputs[1:])):
        yield "the scale and the zero point must be constants"
        return
    scale, zero_point, input_value = get_initializer(node, 1), get_initializer(node, 2), get_input(node, 0)
    if zero_point.dtype != np.int8 or zero_point.any():
        yield "the zero point must be 0, of type int8"
    if not (np.isfinite(scale) & (scale >= np.finfo(np.float16).smallest_normal)).all():
        yield "the scale must be positive, finite and normal in FP16"
    if node.op_type == "DequantizeLinear":
        if not _is_produced_by(input_value, "QuantizeLinear"):
            yield "the input of a DequantizeLinear must come from a QuantizeLinear"
    elif is_constant(input_value):
        if scale.ndim and node.attributes.get_int("axis") != 0:
            yield "weights must be quantized along axis 0"
    elif scale.size > 1:
        yield f"an activation must have one scale, not {scale.size}"


def _is_produced_by(value: ir.Value | None, op_type: str) -> bool:
    producer = value.producer() if value is not None else None
    return producer is not None and producer.op_type == op_type


def _is_quantized_conv_output(value: ir.Value | None) -> bool:
    """Return whether `value` is a convolution's output after a Q/DQ pair that has no other consumer."""
    for op_type in ("DequantizeLinear", "QuantizeLinear"):
        producer = value.producer() if value is not None and len(value.uses()) == 1 else None
        if producer is None or producer.op_type != op_type:
            return False
        value = producer.inputs[0]
    return _is_produced_by(value, "Conv")

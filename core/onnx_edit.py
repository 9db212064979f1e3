"""Primitives for reading and editing a graph with onnx-ir."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass, NameFixPass, RemoveUnusedNodesPass

from edgekit.core.types import Array


def convert_to_ir(proto: onnx.ModelProto) -> ir.Model:
    """Return a copy with inferred tensor types, and with every constant stored as an initializer."""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    NameFixPass()(model)
    return model


def get_name(value: ir.Value | None) -> str:
    assert value is not None and value.name is not None
    return value.name


def get_input(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def is_convolution(node: ir.Node | None) -> bool:
    """Return whether `node` is a Conv with constant weights and bias."""
    return node is not None and node.op_type == "Conv" and all(map(is_constant, node.inputs[1:]))


def get_initializer(node: ir.Node, index: int = 1) -> Array:
    tensor = get_input(node, index).const_value
    assert tensor is not None
    return tensor.numpy()


def set_initializer(node: ir.Node, array: Array, index: int = 1) -> None:
    """Set input `index` of `node` to `array` as float32. A shared initializer is left unchanged for its other uses."""
    assert node.graph is not None
    current_value = node.inputs[index] if index < len(node.inputs) else None
    if current_value is not None and len(current_value.uses()) == 1:
        current_value.const_value = ir.tensor(array.astype(np.float32), name=current_value.name)
        current_value.shape = ir.Shape(array.shape)
        return
    node.resize_inputs(max(len(node.inputs), index + 1))
    node.replace_input_with(
        index, add_initializer(node.graph, f"{get_name(node.outputs[0])}.{index}", array.astype(np.float32))
    )


def broadcast_input_channels(node: ir.Node, values: Array) -> Array:
    """Return `values`, one per input channel of a Conv, as C_out×(C_in / groups)×1×1 to broadcast over its weights."""
    group_count = node.attributes.get_int("group", 1)
    outputs_per_group = len(get_initializer(node)) // group_count
    return np.repeat(values.reshape(group_count, -1), outputs_per_group, axis=0)[:, :, None, None]


def add_initializer(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    value = ir.val(name, ir.DataType.from_numpy(array.dtype), array.shape, const_value=ir.tensor(array, name=name))
    graph.register_initializer(value)
    return value


def add_node(graph: ir.Graph, op_type: str, name: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
    """Append a node and return its output. `convert_to_proto` restores the topological order."""
    node = ir.node(op_type, inputs, attributes, name=name, outputs=[ir.Value(name=name)])
    graph.append(node)
    return node.outputs[0]


def replace_uses(uses: Iterable[tuple[ir.Node, int]], value: ir.Value) -> None:
    for node, index in uses:
        node.replace_input_with(index, value)


def convert_to_proto(model: ir.Model) -> onnx.ModelProto:
    """Sort `model` topologically and remove its unused nodes in place, and return it as a proto."""
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    proto: onnx.ModelProto = ir.to_proto(model)
    del proto.graph.value_info[:]  # Edits leave the inferred types and shapes stale.
    return proto

"""Groups of tensors whose channels can be rescaled or padded without changing the model's output.

ReLU, pooling, Resize and Add commute with a positive per-channel factor. If only these operators lie between
convolutions, the producers can divide a channel by a factor and the consumers can multiply by the same factor.
"""

from dataclasses import dataclass

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from edgekit.core.onnx_edit import get_initializer, get_input, is_convolution

_UNARY_PASSTHROUGH_OPS = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Identity"}


@dataclass(frozen=True)
class EqualizationGroup:
    """Tensors that must share their per-channel factors, and the convolutions that produce and consume them."""

    values: list[ir.Value]
    producers: list[ir.Node]
    consumers: list[ir.Node]

    @property
    def channel_count(self) -> int:
        return len(get_initializer(self.producers[0]))


def find_equalization_groups(graph: ir.Graph) -> list[EqualizationGroup]:
    """Return the groups that are bounded by convolutions on all sides, in graph order."""
    all_values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    disjoint_set = DisjointSet(all_values)
    for node in graph:
        for value in _get_passthrough_inputs(node):
            disjoint_set.merge(value, node.outputs[0])
    components: dict[ir.Value, list[ir.Value]] = {}
    for value in all_values:
        components.setdefault(disjoint_set[value], []).append(value)
    return [group for values in components.values() if (group := _create_group(values))]


def is_depthwise(node: ir.Node) -> bool:
    return get_group_count(node) == len(get_initializer(node)) > 1 and get_initializer(node).shape[1] == 1


def is_dense(node: ir.Node) -> bool:
    """Return whether `node` is an ungrouped 2D convolution with constant weights."""
    return is_convolution(node) and get_group_count(node) == 1 and get_initializer(node).ndim == 4


def get_group_count(node: ir.Node) -> int:
    """Return the `group` attribute of a Conv node."""
    return node.attributes.get_int("group", 1)


def _get_passthrough_inputs(node: ir.Node) -> list[ir.Value]:
    """Return the inputs of `node` whose positive per-channel factors propagate to its output."""
    if node.op_type == "Mul":  # A product with a sigmoid gate is linear in the other operand.
        gated_inputs = [value for index in (0, 1) if not _is_sigmoid_output(value := get_input(node, index))]
        return gated_inputs if len(gated_inputs) == 1 else []
    input_count = 2 if node.op_type == "Add" else int(node.op_type in _UNARY_PASSTHROUGH_OPS)
    return [get_input(node, index) for index in range(input_count)]


def _is_sigmoid_output(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "Sigmoid"


def _create_group(values: list[ir.Value]) -> EqualizationGroup | None:
    """Return the group of `values`, or None unless convolutions bound it and its producers have equal widths."""
    producers, consumers = [], []
    for value in values:
        producer = value.producer()
        if producer is None or value.is_graph_output():
            return None
        if is_convolution(producer):
            producers.append(producer)
        elif not _get_passthrough_inputs(producer):
            return None
        for consumer in value.consumers():
            if is_convolution(consumer):
                consumers.append(consumer)
            elif value not in _get_passthrough_inputs(consumer) and consumer.op_type != "Shape":
                return None
    has_equal_widths = len({len(get_initializer(node)) for node in producers}) == 1
    return EqualizationGroup(values, producers, consumers) if has_equal_widths else None

"""Placement of Q/DQ pairs that lets TensorRT fuse each convolution with the operators after it.

- A convolution's input is quantized, not its output: the next pair follows the ReLU or the Add.
- An Add has a pair on one input only: the skip connection, or the partial sum of parallel branches.
- A depthwise convolution with a float consumer is float: TensorRT 8.6 has no depthwise kernel from INT8 to float.
- A MaxPool's input and output share one scale, as do a quantized tensor and its ReLU, which avoids double rounding.
"""

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.calibration.transforms.channel_groups import is_depthwise
from edgekit.core.onnx_edit import get_initializer, get_input, is_convolution

MIN_INPUT_CHANNELS = 8  # With fewer, as in the stem, INT8 gives no speedup and causes the largest errors.


@dataclass(frozen=True)
class QdqPlacement:
    int8_layers: list[ir.Node]
    scale_sources: dict[ir.Value, ir.Value]
    """Maps each quantized activation to the one whose scale it uses, which is usually itself."""

    @property
    def calibrated_tensors(self) -> list[ir.Value]:
        """The activations that have their own scale, in graph order."""
        return list(dict.fromkeys(self.scale_sources.values()))

    def get_dependent_layers(self, value: ir.Value) -> list[ir.Node]:
        """Return the layers that must run in float for the calibrated tensor `value` to stay unquantized."""
        producer = value.producer()
        consumers = [layer for layer in self.int8_layers if self.scale_sources[get_input(layer, 0)] is value]
        return consumers or [layer for layer in self.int8_layers if layer is producer]


def plan_qdq_placement(graph: ir.Graph, float_layers: Collection[ir.Node] = ()) -> QdqPlacement:
    """Return the layers and activations to quantize, excluding `float_layers`. `graph` is not modified."""
    layers = [node for node in graph if node not in float_layers and _is_quantizable(node)]
    layers = [layer for layer in layers if not (is_depthwise(layer) and _has_float_consumer(layer, layers))]
    quantized_values = {get_input(layer, 0) for layer in layers}
    for node in reversed(graph):
        if node.op_type == "MaxPool" and node.outputs[0] in quantized_values:
            quantized_values.add(get_input(node, 0))
        elif node.op_type == "Add" and node.outputs[0] in quantized_values:
            branch, skip = sorted((get_input(node, 0), get_input(node, 1)), key=_get_branch_depth, reverse=True)
            skip_producer = skip.producer()
            if (
                branch.producer() in layers
                and skip_producer
                and (skip_producer in layers or skip_producer.op_type == "Add")
            ):
                quantized_values.add(skip)

    scale_sources: dict[ir.Value, ir.Value] = {}
    for node in graph:
        for value in filter(quantized_values.__contains__, node.outputs):
            is_scale_preserving = node.op_type in ("MaxPool", "Relu")
            scale_sources[value] = scale_sources.get(get_input(node, 0), value) if is_scale_preserving else value
    return QdqPlacement(layers, scale_sources)


def _is_quantizable(node: ir.Node) -> bool:
    if not is_convolution(node):
        return False
    weights = get_initializer(node)
    return is_depthwise(node) or (weights.shape[1] >= MIN_INPUT_CHANNELS and weights.ndim == 4)


def _has_float_consumer(node: ir.Node, int8_layers: Collection[ir.Node]) -> bool:
    """Return whether a convolution outside `int8_layers` consumes the output of `node`, directly or through a ReLU."""
    return any(
        _has_float_consumer(consumer, int8_layers)
        if consumer.op_type == "Relu"
        else consumer.op_type == "Conv" and consumer not in int8_layers
        for consumer in node.outputs[0].consumers()
    )


def _get_branch_depth(value: ir.Value) -> int:
    """Return the number of Conv and Relu nodes between `value` and the preceding fork or join."""
    depth = 0
    while len(value.uses()) == 1 and (node := value.producer()) is not None and node.op_type in ("Conv", "Relu"):
        depth, value = depth + 1, get_input(node, 0)
    return depth

"""Insertion of explicit, symmetric QuantizeLinear and DequantizeLinear (Q/DQ) pairs."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgekit.calibration.analysis.calibrators import INT8_MAX
from edgekit.calibration.transforms.channel_groups import is_depthwise
from edgekit.calibration.transforms.qdq_placement import QdqPlacement
from edgekit.calibration.transforms.weight_quantization import clip_weights, quantize_weights, round_scales_to_fp16
from edgekit.core.onnx_edit import (
    add_initializer,
    add_node,
    broadcast_input_channels,
    get_initializer,
    get_input,
    get_name,
    replace_uses,
    set_initializer,
)
from edgekit.core.types import Array


def insert_qdq_pairs(
    graph: ir.Graph, placement: QdqPlacement, clip_values: Mapping[str, float], channel_amax: Mapping[str, Array]
) -> None:
    """Quantize the weights and activations in `placement`, in place. Both mappings are keyed by tensor name."""
    for layer in placement.int8_layers:
        input_value, weights, is_dense = get_input(layer, 0), get_initializer(layer), not is_depthwise(layer)
        if is_dense:
            weights = clip_weights(weights, broadcast_input_channels(layer, channel_amax[get_name(input_value)]))
        weights, scales = quantize_weights(weights, limit_pair_sums=is_dense and not _is_relu_output(input_value))
        set_initializer(layer, weights)
        layer.replace_input_with(1, _add_qdq_pair(graph, get_input(layer, 1), scales, axis=0))

    for value, scale_source in placement.scale_sources.items():
        # A float convolution keeps the unquantized tensor as its input.
        uses = [use for use in value.uses() if use.node.op_type != "Conv" or use.node in placement.int8_layers]
        scale = round_scales_to_fp16(clip_values[get_name(scale_source)] / INT8_MAX)
        replace_uses(uses, _add_qdq_pair(graph, value, scale))


def _add_qdq_pair(graph: ir.Graph, value: ir.Value, scales: Array, **attributes: int) -> ir.Value:
    """Add a Q/DQ pair that consumes `value`, and return the dequantized tensor."""
    name = get_name(value)
    parameters = (
        add_initializer(graph, f"{name}.scale", scales),
        add_initializer(graph, f"{name}.zero", np.zeros(scales.shape, np.int8)),
    )
    quantized_value = add_node(graph, "QuantizeLinear", f"{name}.q", value, *parameters, **attributes)
    return add_node(graph, "DequantizeLinear", f"{name}.dq", quantized_value, *parameters, **attributes)


def _is_relu_output(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "Relu"

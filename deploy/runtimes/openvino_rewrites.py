"""Output-preserving graph rewrites that speed up OpenVINO's CPU plugin. They are applied at load time only."""

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.core.onnx_edit import (
    add_initializer,
    add_node,
    convert_to_ir,
    convert_to_proto,
    get_initializer,
    get_input,
    get_name,
    is_constant,
    replace_uses,
)

POOL_LANES = 32  # INT8 elements in an AVX2 vector


def adapt_for_openvino(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return a rewritten copy of `proto`."""
    model = convert_to_ir(proto)
    for node in list(model.graph):
        if node.op_type == "QuantizeLinear":
            _convert_relu_output_to_uint8(model.graph, node)
        elif node.op_type == "MaxPool" and _has_unaligned_channels(node):
            _replace_pool_with_slices(model.graph, node)
        elif node.op_type == "MaxPool":
            _remove_redundant_qdq(node)
        elif node.op_type == "Resize":
            _squeeze_resize_channel(model.graph, node)
    return convert_to_proto(model)


def _has_unaligned_channels(pool: ir.Node) -> bool:
    """Return whether `pool` is a plain 2×2 pool of INT8 data whose channel count is no multiple of `POOL_LANES`."""
    source = get_input(pool, 0)
    producer, channel_count = source.producer(), source.shape[1] if source.shape else None
    attributes = {name: np.ravel(attribute.value).tolist() for name, attribute in pool.attributes.items()}
    return (
        producer is not None
        and producer.op_type == "DequantizeLinear"
        and isinstance(channel_count, int)
        and channel_count % POOL_LANES != 0
        and attributes == {"kernel_shape": [2, 2], "strides": [2, 2]}
    )


def _replace_pool_with_slices(graph: ir.Graph, pool: ir.Node) -> None:
    """Compute `pool` as the Max of four strided slices. OpenVINO's kernel is 4× slower on a partial vector."""
    name, slices = get_name(pool.outputs[0]), []
    for index, starts in enumerate(([0, 0], [0, 1], [1, 0], [1, 1])):
        slice_name = f"{name}.corner{index}"
        ends = [np.iinfo(np.int32).max if start else -1 for start in starts]
        parameters = {"starts": starts, "ends": ends, "axes": [2, 3], "steps": [2, 2]}
        operands = (
            add_initializer(graph, f"{slice_name}.{key}", np.array(value, np.int64))
            for key, value in parameters.items()
        )
        slices.append(add_node(graph, "Slice", slice_name, get_input(pool, 0), *operands))
    replace_uses(pool.outputs[0].uses(), add_node(graph, "Max", f"{name}.largest", *slices))


def _remove_redundant_qdq(pool: ir.Node) -> None:
    """Bypass a Q/DQ pair after `pool` that has the parameters of the pool's input. OpenVINO would execute it."""
    producer = get_input(pool, 0).producer()
    if producer is None or producer.op_type != "DequantizeLinear":
        return
    if not (parameters := _get_quantization_parameters(producer)):
        return
    for quantize in pool.outputs[0].consumers():
        if quantize.op_type == "QuantizeLinear" and _get_quantization_parameters(quantize) == parameters:
            for dequantize in quantize.outputs[0].consumers():
                if dequantize.op_type == "DequantizeLinear" and _get_quantization_parameters(dequantize) == parameters:
                    replace_uses(dequantize.outputs[0].uses(), pool.outputs[0])


def _get_quantization_parameters(node: ir.Node) -> list[tuple[str, bytes]] | None:
    """Return the data type and bytes of the scale and the zero point, or None if they are not constants."""
    if not all(map(is_constant, node.inputs[1:])):
        return None
    return [
        (get_initializer(node, index).dtype.name, get_initializer(node, index).tobytes())
        for index in range(1, len(node.inputs))
    ]


def _convert_relu_output_to_uint8(graph: ir.Graph, quantize: ir.Node) -> None:
    """Store the levels 0..127 as uint8. x86 kernels shift int8 inputs by 128, which is slower and can saturate."""
    relu = get_input(quantize, 0).producer()
    if (
        relu is None
        or relu.op_type != "Relu"
        or len(quantize.inputs) < 3
        or not all(map(is_constant, quantize.inputs[1:]))
    ):
        return
    scale, zero_point = get_initializer(quantize, 1), get_initializer(quantize, 2)
    if zero_point.dtype != np.int8 or zero_point.ndim or zero_point:
        return
    name = get_name(quantize.outputs[0])
    clip_bounds = (
        add_initializer(graph, f"{name}.limit{level}", np.asarray(level * scale, scale.dtype)) for level in (0, 127)
    )
    clip_input = _insert_identity_conv(graph, get_input(relu, 0), name)
    quantize.replace_input_with(0, add_node(graph, "Clip", f"{name}.clip", clip_input, *clip_bounds))
    uint8_zero_point = add_initializer(graph, f"{name}.unsigned", zero_point.astype(np.uint8))
    replace_uses([(node, 2) for node in (quantize, *quantize.outputs[0].consumers())], uint8_zero_point)


def _insert_identity_conv(graph: ir.Graph, value: ir.Value, name: str) -> ir.Value:
    """Return the output of an identity depthwise convolution of `value`, or `value` itself if it is not quantized.

    A following ReLU fuses into that integer kernel. A standalone ReLU needs a float conversion and two reorders.
    """
    producer, channel_count = value.producer(), value.shape[1] if value.shape and len(value.shape) == 4 else None
    if producer is None or producer.op_type != "DequantizeLinear" or not isinstance(channel_count, int):
        return value
    int8_weight = add_initializer(graph, f"{name}.ones", np.ones((channel_count, 1, 1, 1), np.int8))
    scale = add_initializer(graph, f"{name}.unit", np.ones((), get_initializer(producer, 1).dtype))
    weight = add_node(graph, "DequantizeLinear", f"{name}.kernel", int8_weight, scale)
    return add_node(graph, "Conv", f"{name}.copy", value, weight, group=channel_count)


def _squeeze_resize_channel(graph: ir.Graph, resize: ir.Node) -> None:
    """Resize a single-channel tensor without its channel axis. With it, OpenVINO uses one vector lane of eight."""
    source, output = get_input(resize, 0), resize.outputs[0]
    if source.shape is None or len(source.shape) != 4 or source.shape[1] != 1 or output.is_graph_output():
        return
    if len(resize.inputs) < 4 or any(resize.inputs[1:3]) or "axes" in resize.attributes:
        return
    name, uses = get_name(output), output.uses()
    channel_axis = add_initializer(graph, f"{name}.channel", np.array([1]))
    remaining_axes = add_initializer(graph, f"{name}.others", np.array([0, 2, 3]))
    resize.replace_input_with(0, add_node(graph, "Squeeze", f"{name}.plane", source, channel_axis))
    resize.replace_input_with(3, add_node(graph, "Gather", f"{name}.sizes", get_input(resize, 3), remaining_axes))
    replace_uses(uses, add_node(graph, "Unsqueeze", f"{name}.map", output, channel_axis))

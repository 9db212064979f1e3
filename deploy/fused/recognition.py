"""Recognition of PiDiNet in an ONNX graph, from the output backward. Node names are used only in messages."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.core.errors import InputError
from edgekit.core.onnx_edit import convert_to_ir, get_input
from edgekit.core.onnx_model import format_signature, has_edgekit_signature
from edgekit.core.types import Float32Array
from edgekit.deploy.fused.layout import HALO
from edgekit.deploy.fused.matching import (
    get_operand,
    get_operator,
    list_summands,
    make_mismatch_error,
    match_node,
    read_constant,
    read_convolution,
)
from edgekit.deploy.fused.network import Block, Convolution, Head, Network

LEVEL_COUNT = 4


def recognize_network(model: onnx.ModelProto) -> Network:
    """Return the structure and weights of `model`. Raise `InputError` at the first node that does not match."""
    if not has_edgekit_signature(model):
        inputs, outputs = format_signature(model)
        raise InputError(f"The model has inputs {inputs} and outputs {outputs}. Expected those of an edgekit model.")
    (output,) = convert_to_ir(model).graph.outputs
    if get_operator(output) == "Cast":
        output = get_operand(match_node(output, "Cast"))
    logits = get_operand(match_node(output, "Sigmoid"))
    biases = [read_constant(term) for term in list_summands(logits) if term.const_value is not None]
    terms = [term for term in list_summands(logits) if term.const_value is None]
    if not terms or any(bias.size != 1 for bias in biases):
        raise make_mismatch_error(logits, "a sum of side outputs and a scalar")

    sides = [_read_head(_split_resize(term)[0]) for term in terms]
    stem_output, stages, stage_outputs = max((_read_stages(value) for _, value in sides), key=lambda path: len(path[1]))
    stem, stem_input = read_convolution(stem_output, max_radius=2)
    normalized, scaled_shape = _split_resize(stem_input)
    scaling_operations = () if scaled_shape is None else _read_scaling_operations(scaled_shape, normalized)
    heads: dict[int, Head] = {}
    for term, (head, features) in zip(terms, sides, strict=True):
        if features not in stage_outputs or (level := stage_outputs.index(features)) in heads:
            raise make_mismatch_error(term, "at most one side output for each stage, from its last block")
        if (output_shape := _split_resize(term)[1]) is not None:
            _check_output_shape(output_shape, normalized)
        elif level or scaling_operations:
            raise make_mismatch_error(term, "a Resize node")
        heads[level] = head
    mean, gain = _read_normalization(normalized)
    return Network(mean, gain, scaling_operations, stem, stages, heads, sum(float(bias.item()) for bias in biases))


def _read_head(value: ir.Value) -> tuple[Head, ir.Value]:
    """Return the head that produces the side output `value`, and the feature map that it consumes."""
    gate = None
    if get_operator(value) == "Mul":
        value, gate = _sort_operands(match_node(value, "Mul"), last_operator="Sigmoid")
    reduction, features = _read_single_channel(value, max_radius=0)
    attention = None
    if gate is not None:
        spatial, hidden = _read_single_channel(get_operand(match_node(gate, "Sigmoid")), max_radius=1)
        pointwise, source = _read_activated_pointwise(hidden)
        if source is not features:
            raise make_mismatch_error(hidden, f"the same input as {reduction.name!r}")
        attention = pointwise, spatial

    branches = list_summands(features)
    if not all(get_operator(branch) == "Conv" for branch in branches):
        return Head(None, reduction, attention), features
    hidden = get_operand(match_node(branches[0], "Conv"))
    if get_operator(hidden) != "Conv":  # The summands belong to the stem or to a block with a shortcut.
        return Head(None, reduction, attention), features
    pointwise, features = _read_activated_pointwise(hidden)
    return Head((pointwise, _merge_branches(branches, hidden)), reduction, attention), features


def _merge_branches(branches: list[ir.Value], hidden: ir.Value) -> Convolution:
    """Return the sum of parallel convolutions of `hidden` as one convolution, in which they share the center tap."""
    merged = read_convolution(branches[0], max_radius=HALO)[0]
    for branch in branches[1:]:
        convolution, source = read_convolution(branch, max_radius=HALO)
        if source is not hidden or convolution.matrix.shape != merged.matrix.shape:
            raise make_mismatch_error(branch, f"the same input and channel count as {merged.name!r}")
        sums = {tap: merged.taps.get(tap, 0) + weights for tap, weights in convolution.taps.items()}
        merged = replace(merged, taps=dict(sorted((merged.taps | sums).items())), bias=merged.bias + convolution.bias)
    return merged


def _read_stages(value: ir.Value) -> tuple[ir.Value, list[list[Block]], list[ir.Value]]:
    """Return the stem's output, and the blocks and the output of each stage from there to the feature map `value`."""
    stages: list[list[Block]] = [[]]
    stage_outputs = [value]
    while get_operator(value) != "Conv":
        block, value = _read_block(value)
        stages[0].insert(0, block)
        if block.shortcut:
            if len(stages) == LEVEL_COUNT:
                raise make_mismatch_error(value, f"at most {LEVEL_COUNT - 1} pooling layers")
            value = get_operand(match_node(value, "MaxPool"))
            stages.insert(0, [])
            stage_outputs.insert(0, value)
    return value, stages, stage_outputs


def _read_block(value: ir.Value) -> tuple[Block, ir.Value]:
    """Return the residual block that produces `value`, and the input of its depthwise convolution."""
    node = match_node(value, "Add")
    branch, skip = get_operand(node, 0), get_operand(node, 1)
    if get_operator(branch) != "Conv" or get_operator(get_operand(match_node(branch, "Conv"))) != "Relu":
        branch, skip = skip, branch
    pointwise, hidden = _read_activated_pointwise(branch)
    depthwise, source = read_convolution(hidden, is_depthwise=True, max_radius=2)
    shortcut, skip_shape = None, (len(depthwise.bias),) * 2
    if get_operator(source) == "MaxPool":
        shortcut, skip = read_convolution(skip)
        skip_shape = shortcut.matrix.shape
    if skip is not source or skip_shape != pointwise.matrix.shape:
        raise make_mismatch_error(value, f"a skip connection from the input of {depthwise.name!r}")
    return Block(node.name or str(value.name), depthwise, pointwise, shortcut), source


def _read_activated_pointwise(value: ir.Value) -> tuple[Convolution, ir.Value]:
    """Return the 1×1 convolution that produces `value`, and the input of the ReLU before it."""
    convolution, source = read_convolution(value)
    return convolution, get_operand(match_node(source, "Relu"))


def _read_single_channel(value: ir.Value, max_radius: int) -> tuple[Convolution, ir.Value]:
    convolution, source = read_convolution(value, max_radius=max_radius)
    if len(convolution.bias) != 1:
        raise make_mismatch_error(value, "one output channel")
    return convolution, source


def _sort_operands(node: ir.Node, last_operator: str | None) -> list[ir.Value]:
    """Return the inputs of a commutative `node`, with the output of `last_operator` last. None selects a constant."""
    return sorted((get_operand(node, 0), get_operand(node, 1)), key=lambda value: get_operator(value) == last_operator)


def _split_resize(value: ir.Value) -> tuple[ir.Value, ir.Value | None]:
    """Return the input and the output shape of the Resize that produces `value`, or `value` and None without one."""
    if get_operator(value) != "Resize":
        return value, None
    node = match_node(value, "Resize")
    if len(node.inputs) < 4 or node.inputs[3] is None:
        raise make_mismatch_error(value, "the input `sizes`")
    return get_operand(node), get_input(node, 3)


def _read_normalization(value: ir.Value) -> tuple[Float32Array, Float32Array]:
    """Return the mean and the gain of each color channel in `value = (image - mean) * gain`."""
    centered, gain = _sort_operands(match_node(value, "Mul"), last_operator=None)
    subtraction = match_node(centered, "Sub")
    image = get_operand(match_node(get_operand(match_node(get_operand(subtraction), "Transpose")), "Cast"))
    if not image.is_graph_input():
        raise make_mismatch_error(image, "the graph's input")
    means, gains = read_constant(get_input(subtraction, 1)), read_constant(gain)
    if not means.shape == gains.shape == (1, 3, 1, 1):
        raise make_mismatch_error(value, "a mean and a gain of shape (1, 3, 1, 1)")
    return means.ravel().astype(np.float32), gains.ravel().astype(np.float32)


def _read_scaling_operations(shape: ir.Value, normalized: ir.Value) -> tuple[tuple[str, int], ...]:
    """Return the operations that compute the height and the width in `shape` from those of `normalized`."""
    if (op_type := get_operator(shape)) not in ("Add", "Mul", "Div"):
        _check_shape_source(shape, normalized)
        return ()
    node, identity = match_node(shape, op_type), int(op_type != "Add")
    operands = read_constant(get_input(node, 1)).ravel().tolist()
    if operands != [identity, identity, operands[-1], operands[-1]] or operands[-1] < 1:
        raise make_mismatch_error(shape, "one positive operand for the height and the width")
    return *_read_scaling_operations(get_input(node, 0), normalized), (op_type, operands[-1])


def _check_output_shape(shape: ir.Value, normalized: ir.Value) -> None:
    node = match_node(shape, "Div")
    if read_constant(get_input(node, 1)).tolist() != [1, 3, 1, 1]:
        raise make_mismatch_error(shape, "the image's shape with one channel")
    _check_shape_source(get_input(node, 0), normalized)


def _check_shape_source(shape: ir.Value, normalized: ir.Value) -> None:
    if get_operand(match_node(shape, "Shape")) is not normalized:
        raise make_mismatch_error(shape, f"the shape of {normalized.name!r}")

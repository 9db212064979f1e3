"""Conversion between fp32 and FP16. Apply `equalization.rescale_channels` first: a plain cast of PiDiNet overflows."""

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.core.errors import InputError
from edgekit.core.onnx_edit import (
    add_initializer,
    add_node,
    convert_to_ir,
    convert_to_proto,
    get_name,
    is_constant,
    replace_uses,
)
from edgekit.core.onnx_model import get_opset

FLOAT16, FLOAT32 = ir.DataType.FLOAT16, ir.DataType.FLOAT
FP16_SCALES_OPSET = 19


def convert_to_fp16(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with every float tensor but the output in FP16. FP16 scales raise a Q/DQ model to opset 19."""
    if any(node.op_type == "QuantizeLinear" for node in proto.graph.node):
        proto = upgrade_opset(proto, FP16_SCALES_OPSET)
    model = convert_to_ir(proto)
    _convert_dtype(model, FLOAT32, FLOAT16)
    (fp16_output,) = model.graph.outputs
    output_name, fp16_output.name = get_name(fp16_output), f"{fp16_output.name}.half"
    fp32_output = add_node(model.graph, "Cast", f"{output_name}.float", fp16_output, to=int(FLOAT32))
    fp32_output.name, fp32_output.dtype, fp32_output.shape = output_name, FLOAT32, fp16_output.shape
    model.graph.outputs[0] = fp32_output
    return convert_to_proto(model)


def emulate_fp16_rounding(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return an fp32 model that rounds each FP16 tensor of `proto` as a GPU does, including overflow.

    CPU runtimes compute an FP16 model in fp32, so scoring `proto` directly would hide these errors.
    """
    model = convert_to_ir(proto)
    fp16_values = [value for node in model.graph for value in node.outputs if value.dtype == FLOAT16]
    _convert_dtype(model, FLOAT16, FLOAT32)
    for value in fp16_values:
        uses, name = value.uses(), get_name(value)
        rounded_value = add_node(model.graph, "Cast", f"{name}.narrow", value, to=int(FLOAT16))
        replace_uses(uses, add_node(model.graph, "Cast", f"{name}.wide", rounded_value, to=int(FLOAT32)))
    return convert_to_proto(model)


def upgrade_opset(proto: onnx.ModelProto, min_opset: int) -> onnx.ModelProto:
    """Return `proto` if its opset is at least `min_opset`, and otherwise a copy converted to `min_opset`."""
    if get_opset(proto) < min_opset:
        proto = onnx.version_converter.convert_version(proto, min_opset)
        proto.ir_version = max(proto.ir_version, onnx.helper.find_min_ir_version_for(proto.opset_import, True))
    return proto


def _convert_dtype(model: ir.Model, source_dtype: ir.DataType, target_dtype: ir.DataType) -> None:
    """Change the constants and Cast targets of type `source_dtype` to `target_dtype`, in place."""
    converted_constants: dict[ir.Value, ir.Value] = {}
    for node in model.graph:
        if node.op_type == "Cast" and node.attributes.get_int("to") == source_dtype:
            node.attributes["to"] = ir.AttrInt64("to", int(target_dtype))
        for index, value in enumerate(node.inputs):
            if value is None or value.dtype != source_dtype or not is_constant(value):
                continue
            if node.op_type == "Resize" and index:  # The scales of a Resize are fp32 for any data type.
                continue
            if value not in converted_constants:
                converted_constants[value] = _convert_constant(model.graph, value, target_dtype)
            node.replace_input_with(index, converted_constants[value])


def _convert_constant(graph: ir.Graph, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Return a new initializer with the constant `value` cast to `dtype`. Raise `InputError` if it overflows."""
    assert value.const_value is not None
    array = value.const_value.numpy()
    amax, dtype_max = np.abs(array).max(initial=0), np.finfo(dtype.numpy()).max
    if amax > dtype_max:
        raise InputError(
            f"Initializer {value.name} contains a magnitude of {amax:.3g}, which overflows FP16. "
            f"Expected at most {dtype_max:g}.",
            "Use the fp32 model.",
        )
    return add_initializer(graph, f"{value.name}.{dtype.name.lower()}", array.astype(dtype.numpy()))

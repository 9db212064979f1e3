"""Subgraph extraction and execution, to read or replace an intermediate tensor."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx_ir as ir

from edgekit.core.onnx_edit import is_constant
from edgekit.core.types import Array
from edgekit.deploy.runtimes.onnxruntime_runner import is_onnxruntime_usable, open_session
from edgekit.deploy.runtimes.openvino_runner import compile_graph


def compile_subgraph(
    model: ir.Model, inputs: Iterable[ir.Value], outputs: Sequence[ir.Value]
) -> Callable[[Mapping[str, Array]], list[Array]]:
    """Return a function from the arrays of `inputs`, keyed by name, to the arrays of `outputs`, in order."""
    subgraph = ir.convenience.extract(model.graph, list(inputs), outputs)
    serialized_model = ir.to_proto(ir.Model(subgraph, ir_version=model.ir_version)).SerializeToString()
    if not is_onnxruntime_usable():
        return compile_graph(serialized_model)
    session = open_session(serialized_model)
    return lambda feeds: list(session.run(None, {arg.name: feeds[arg.name] for arg in session.get_inputs()}))


def find_subgraph_inputs(model: ir.Model, value: ir.Value) -> list[ir.Value]:
    """Return the non-constant inputs of the subgraph downstream of `value`, with `value` first."""
    downstream_values = {value}
    other_inputs: dict[ir.Value, None] = {}  # An ordered set.
    for node in model.graph:
        if downstream_values.intersection(node.inputs):
            downstream_values.update(node.outputs)
            other_inputs |= {
                operand: None for operand in node.inputs if operand is not None and operand not in downstream_values
            }
    return [value, *(operand for operand in other_inputs if not is_constant(operand))]

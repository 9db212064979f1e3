"""Metadata for a fused program, and comparisons of its kernels with the source graph."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.calibration.transforms.fp16_conversion import emulate_fp16_rounding
from edgekit.core.onnx_edit import add_initializer, add_node, convert_to_ir, convert_to_proto, replace_uses
from edgekit.core.optional_imports import import_optional
from edgekit.deploy.engine.metadata import EngineMetadata, OptimizationProfile

MAX_FEATURE_ERROR = 0.004
MAX_HEAD_ERROR = 0.01
"""The limits for a `Comparison`. The kernels and the graph round to FP16 at different points."""


def make_metadata(program, probes=(), max_shape=(8, 2160, 3840)):
    return EngineMetadata(
        sha256=program.compute_identity(),
        source="model.fp16.onnx",
        precision=program.activation_precision,
        library="triton",
        version=program.compiler_version,
        gpu="GPU",
        sm=program.sm,
        profile=OptimizationProfile(min_shape=(1, 8, 8), opt_shape=(1, 8, 8), max_shape=max_shape),
        threshold=0.25,
        probes=list(probes),
    )


def run_graph(model, images):
    """Return the edge maps of `model`, run node by node with each FP16 tensor rounded."""
    return _run_literally(emulate_fp16_rounding(model), {"image": images})[0]


def _run_literally(model, inputs):
    onnxruntime = import_optional("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)


@dataclass
class Comparison:
    edges: np.ndarray
    feature_errors: dict
    """By launch, the largest error of its feature map beyond INT8 rounding, as a fraction of the largest magnitude."""
    head_error: float
    """The largest error of the edge maps, given the feature maps that the kernels stored."""


def compare_kernels(runner, device, program, model, images):
    """Run `images` on an interpreting `device`, and compare each kernel with `model`'s nodes on that kernel's input.

    Errors do not accumulate, so an INT8 value that rounds the other way does not hide a fault in a later kernel.
    """
    feature_maps, edges = _record_feature_maps(runner, device, program, images)
    reference = convert_to_ir(emulate_fp16_rounding(model))
    graph = reference.graph
    scales = _replace_quantization_with_clipping(graph)
    pools, nodes = [node for node in graph if node.op_type == "MaxPool"], {node.name: node for node in graph}
    inputs, steps, output_scales = {"image": images}, {}, {}
    for launch, level, stored in feature_maps:
        value = (nodes[launch.name] if level == launch.level else pools[launch.level]).outputs[0]
        steps[launch.name] = scales[value] if stored.dtype == np.int8 else 0
        output_scales[launch.name] = scales.get(value, np.inf)
        assert not stored[:, value.shape[1] :].any(), f"{launch.name} has nonzero padding channels"
        inputs[launch.name + ".stored"] = stored[:, : value.shape[1]].astype(np.float32) * (steps[launch.name] or 1)
        graph.inputs.append(stored_value := ir.val(launch.name + ".stored", ir.DataType.FLOAT, [None] * 4))
        replace_uses(value.uses(), stored_value)
        graph.outputs.append(value)
    expected_edges, *expected_maps = _run_literally(convert_to_proto(reference), inputs)

    errors = {}
    for (name, step), expected in zip(steps.items(), expected_maps, strict=True):
        expected = np.clip(expected, -128 * output_scales[name], 127 * output_scales[name])
        errors[name] = float((np.abs(inputs[name + ".stored"] - expected).max() - step / 2) / np.abs(expected).max())
    return Comparison(edges, errors, float(np.abs(edges - expected_edges).max()))


def _replace_quantization_with_clipping(graph):
    """Remove the rounding of activations, and the Q/DQ pairs of summands. Return the scale of each clipped tensor."""
    scales = {}
    for node in list(graph):
        if node.op_type == "DequantizeLinear" and (value := node.inputs[0].producer().inputs[0]).const_value is None:
            replace_uses([use for use in node.outputs[0].uses() if use.node.op_type == "Add"], value)
            if uses := node.outputs[0].uses():
                scales[value] = scale = node.inputs[1].const_value.numpy().item()
                bounds = [add_initializer(graph, f"{value.name}{n}", np.array(n * scale, "f4")) for n in (-128, 127)]
                replace_uses(uses, add_node(graph, "Clip", f"{value.name}.clipped", value, *bounds))
    return scales


def _record_feature_maps(runner, device, program, images):
    """Return (launch, level, N×C×H×W array) for each stored feature map, and the edge maps. Check every halo."""
    schedule, launches, feature_maps = program.schedule, iter(program.schedule.launches), []

    def record_buffers(kernel, addresses):
        launch = next(launches)
        for name, argument in launch.arguments.items():
            if argument.kind == "buffer" and (layout := schedule.buffers[argument.value]).has_halo:
                shape = schedule.get_level_shape(images.shape[:3], layout.level)
                stored, halo_count = _read_buffer(device.memory[addresses[name]], layout, shape)
                assert not halo_count, f"{name} of {launch.name} has {halo_count} nonzero elements in its halo"
                if name == "output" and kernel.source.function in ("run_stem", "run_block"):
                    feature_maps.append((launch, layout.level, stored.copy()))

    device.after_launch = record_buffers
    try:
        return feature_maps, runner.run(images)
    finally:
        device.after_launch = lambda kernel, addresses: None


def _read_buffer(memory, layout, shape):
    """Return the N×C×H×W images and the count of nonzero elements outside them. This restates the layout."""
    (batch_size, height, width), channel_count = shape, layout.channel_count
    dtype = {"i8": np.int8, "fp16": np.float16, "fp32": np.float32}[layout.element_type]
    group_size, stride = (1 if dtype is np.float32 else 16), -(-(width + 16) // 16) * 16
    rows = memory[: layout.compute_byte_count(*shape)].view(dtype)
    rows = rows.reshape(-1, channel_count // group_size, stride, group_size)
    images = rows[: batch_size * (height + 16)].reshape(batch_size, height + 16, *rows.shape[1:])
    images = images[:, 16:, :, 16 : 16 + width].transpose(0, 2, 4, 1, 3).reshape(batch_size, -1, height, width)
    return images, np.count_nonzero(rows) - np.count_nonzero(images)

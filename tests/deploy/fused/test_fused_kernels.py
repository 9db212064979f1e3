"""The kernels in Triton's interpreter, launched by the real runner, against the graph run node by node."""

import numpy as np
import pytest
from fakes.fused_models import make_fp16_graph, make_images, make_int8_graph
from fakes.fused_reference import MAX_FEATURE_ERROR, MAX_HEAD_ERROR, compare_kernels, make_metadata, run_graph
from support import compute_rms

from edgekit.core.onnx_edit import convert_to_ir, convert_to_proto
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy.fused.compiler import compile_model
from edgekit.deploy.fused.launcher import bind_launches
from edgekit.deploy.fused.layout import MAX_BATCH, MAX_SIDE
from edgekit.deploy.fused.runner import FusedRunner


def assert_kernels_match(device, model, batches, **options):
    """Return the program and its edge maps for each of `batches`, which run in order on one runner."""
    program = compile_model(model, device.sm, **options)
    with FusedRunner(program, make_metadata(program)) as runner:
        comparisons = [compare_kernels(runner, device, program, model, images) for images in batches]
    for comparison in comparisons:
        assert max(comparison.feature_errors.values()) < MAX_FEATURE_ERROR, comparison.feature_errors
        assert comparison.head_error < MAX_HEAD_ERROR
    return program, [comparison.edges for comparison in comparisons]


@pytest.mark.parametrize(
    "name, shapes",
    [
        ("irregular", [(1, 17, 19)]),
        ("light", [(2, 9, 17)]),
        ("downscaled", [(2, 21, 13)]),
        ("no_first_head", [(1, 25, 35)]),
        ("minimal", [(1, 9, 35), (1, 8, 8)]),  # The second shape's halo overlaps the first one's pixels.
    ],
)
def test_fp16_kernels_match_graph(interpreting_gpu, name, shapes):
    model, batches = make_fp16_graph(name), [make_images(*shape) for shape in shapes]
    _, edge_maps = assert_kernels_match(interpreting_gpu, model, batches)
    for images, edges in zip(batches, edge_maps, strict=True):
        expected = run_graph(model, images)
        assert np.abs(edges - expected).max() < min(0.005, 0.05 * expected.std())


def test_int8_kernels_match_graph_with_float_layers(interpreting_gpu, int8_model):
    """A layer that is kept in float makes its input FP16, so this covers each pair of input and output types."""
    model = convert_to_ir(int8_model)
    for node in model.graph:
        if node.name in ("block2_2.conv1", "block2_3.conv1", "block4_1.shortcut"):
            node.replace_input_with(0, node.inputs[0].producer().inputs[0].producer().inputs[0])
    model, images = convert_to_proto(model), make_synthetic_sample(0, 64, 64)[0][None, 20:36, 20:36].copy()
    program, (edges,) = assert_kernels_match(interpreting_gpu, model, [images])
    kernels = {launch.name: program.schedule.kernels[launch.kernel_index] for launch in program.schedule.launches}
    fp16_blocks = [name for name, kernel in kernels.items() if kernel.source.parameter_types.get("source") == "*fp16"]
    assert [name for name in fp16_blocks if name.startswith("block")] == ["block2_2", "block2_3", "block4_1"]
    expected = run_graph(model, images)
    assert compute_rms(edges, expected) < 0.03 < expected.std()


@pytest.mark.parametrize("name, int8_activations", [("minimal", False), ("light", True)])
def test_kernels_saturate_as_graph(interpreting_gpu, name, int8_activations):
    """A probe is a synthetic image, whose activations exceed the ranges that were calibrated on photographs."""
    model, images = make_int8_graph(name, clip_value=0.25), make_images(1, 8, 16)
    _, (edges,) = assert_kernels_match(interpreting_gpu, model, [images], int8_activations=int8_activations)
    assert compute_rms(edges, run_graph(make_fp16_graph(name), images)) > 2 * MAX_HEAD_ERROR


@pytest.mark.parametrize("name", ["minimal", "downscaled"])
def test_offsets_do_not_overflow_at_largest_shape(interpreting_gpu, name):
    """The last program of each launch must address the end of each buffer. No memory is accessed."""
    from fakes.triton_interpreter import interpret_kernel

    program, shape, spacing = compile_model(make_fp16_graph(name), 87), (MAX_BATCH, MAX_SIDE, MAX_SIDE), 2**56
    byte_counts = program.compute_buffer_bytes(shape)
    addresses = [spacing * index for index in range(1, len(byte_counts) + 1)]
    accessed_buffers = set()

    def check_access(pointers, element_bytes, is_store):
        if pointers.max() >= len(program.weights):
            index = int(pointers.min()) // spacing - 1
            last_image = addresses[index] + byte_counts[index] * (MAX_BATCH - 2) // MAX_BATCH
            assert last_image <= pointers.min() and pointers.max() < addresses[index] + byte_counts[index]
            accessed_buffers.add(index)
        return False

    for launch in bind_launches(program.schedule, shape, addresses, 0):
        kernel, last_program = program.schedule.kernels[launch.kernel_index], [length - 1 for length in launch.grid]
        values = dict(zip(kernel.parameters, launch.values, strict=False))
        interpret_kernel(kernel, values, launch.grid, check_access, [last_program])
    assert accessed_buffers == set(range(len(byte_counts)))

"""Recognition, scheduling and compilation. benchmarks/fused.py compiles every checkpoint for every SM."""

import sys

import numpy as np
import onnx
import pytest
from fakes.fake_fused_gpu import install_fake_fused_gpu, read_cubin
from fakes.fused_models import ARCHITECTURES, make_fp16_graph, make_images
from fakes.fused_reference import make_metadata
from support import ROOT, modify_initializers

from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16
from edgekit.core.errors import InputError, MissingError
from edgekit.deploy.fused import compiler
from edgekit.deploy.fused.compiler import compile_kernel, compile_model
from edgekit.deploy.fused.program import KernelSource, Tile
from edgekit.deploy.fused.runner import FusedRunner
from edgekit.models.pidinet.config import estimate_compute_cost

INT8_BLOCK = KernelSource(
    function="run_block",
    parameter_types={"source": "*i8", "depthwise": "*i32", "pointwise": "*fp16", "output": "*i8"}
    | dict.fromkeys(("source_scale", "depthwise_scale", "output_scale"), "*fp32")
    | dict.fromkeys(("height", "width"), "i32"),
    constants={"TAP_MASK": 0b111 << 11, "SOURCE_CHANNELS": 48, "CHANNELS": 48, "LENGTH": 64, "IS_POOLED": 0},
)


def get_node(model, name):
    return next(node for node in model.graph.node if node.name == name)


def test_real_cubins_accept_launcher_arguments(monkeypatch):
    pytest.importorskip("triton")
    device = install_fake_fused_gpu(monkeypatch, compile_kernels=True)
    program = compile_model(make_fp16_graph("downscaled"), device.sm)
    with FusedRunner(program, make_metadata(program)) as runner:
        runner.run(make_images(2, 33, 47))
    assert device.kernel_launch_count == len(program.schedule.launches)
    tensor_core_use = {kernel.source.function: kernel.uses_tensor_cores for kernel in program.schedule.kernels}
    assert tensor_core_use == dict.fromkeys(("run_stem", "run_block", "run_head"), True) | dict.fromkeys(
        ("run_resize", "run_attention", "run_fusion"), False
    )
    assert not any(str(ROOT).encode() in cubin for cubin in program.cubins)


@pytest.mark.parametrize("sm", compiler.SUPPORTED_SMS)
def test_block_compiles_for_each_sm(sm):
    pytest.importorskip("triton")
    kernel, cubin = compile_kernel(INT8_BLOCK, sm, "block")
    header = read_cubin(cubin)
    assert kernel.uses_tensor_cores and header.sm == sm and header.parameter_sizes == [8] * 7 + [4, 4, 8, 8]


def test_compile_kernel_rejects_spill(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(compiler, "list_tiles", lambda source: [Tile(rows=8, columns=16, warp_count=1, chunk=16)])
    with pytest.raises(InputError, match=r"'block' does not fit SM87.*spills \d+ bytes"):
        compile_kernel(INT8_BLOCK, 87, "block")


def test_compile_kernel_takes_next_tile_within_shared_memory_limit(monkeypatch):
    pytest.importorskip("triton")
    preferred_kernel, _ = compile_kernel(INT8_BLOCK, 87, "block")
    monkeypatch.setitem(compiler.MAX_SHARED_KIB, 87, (preferred_kernel.shared_bytes - 1) / 1024)
    assert compile_kernel(INT8_BLOCK, 87, "block")[0].shared_bytes < preferred_kernel.shared_bytes


def test_missing_triton_is_reported(monkeypatch, int8_model):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(MissingError, match="pip install triton"):
        compile_model(int8_model, 87)


def test_unsupported_sm_is_rejected(int8_model):
    with pytest.raises(InputError, match=r"SM75.*80, 86, 87"):
        compile_model(int8_model, 75)


def test_graph_without_rescaling_is_rejected(fp32_model):
    for model in (fp32_model, convert_to_fp16(fp32_model)):
        with pytest.raises(InputError, match=r"'init_block' on were not rescaled.*quantize"):
            compile_model(model, 87)


def test_excitation_is_rejected():
    with pytest.raises(InputError, match=r"node 'excitations\.0' \(Mul\)"):
        compile_model(make_fp16_graph("excitation"), 87)


@pytest.mark.parametrize(
    "name, attribute, value",
    [
        ("block2_1.conv1", "strides", [2, 2]),
        ("block2_1.conv1", "pads", [2, 2, 0, 0]),
        ("dilations.1.conv2_2", "dilations", [7, 6]),
        ("block2_1.pool", "ceil_mode", 1),
        ("block2_1.pool", "strides", None),
        ("side1.resized", "coordinate_transformation_mode", "align_corners"),
        ("side1.resized", "mode", None),
        ("planes", "perm", [0, 3, 2, 1]),
    ],
)
def test_unsupported_attribute_is_rejected_with_node_name(name, attribute, value):
    node = get_node(model := make_fp16_graph("minimal"), name)
    attributes = [entry for entry in node.attribute if entry.name != attribute]
    del node.attribute[:]
    node.attribute.extend(attributes + ([] if value is None else [onnx.helper.make_attribute(attribute, value)]))
    with pytest.raises(InputError, match=f"node '{name}'"):
        compile_model(model, 87)


@pytest.mark.parametrize(
    "name, index, source, reported_name",
    [
        ("block4_2", 1, "block4_1.shortcut", "block4_2"),
        ("block2_1.hidden", 0, "block2_1.shortcut", "block2_1.shortcut"),
        ("attentions.1.relu", 0, "dilations.1.sum3", "attentions.1.conv1"),
        ("dilations.1.conv2_3", 0, "dilations.1.conv2_1", "dilations.1.conv2_3"),
        ("sides.sum2", 1, "side1.resized", "side1.resized"),
        ("sides.sum1", 1, "side1", "side1"),
        ("side1.resized", 3, "shape", "shape"),
    ],
)
def test_unsupported_connection_is_rejected_with_node_name(name, index, source, reported_name):
    get_node(model := make_fp16_graph("minimal"), name).input[index] = source
    with pytest.raises(InputError, match=f"node '{reported_name}'"):
        compile_model(model, 87)


@pytest.mark.parametrize(
    "initializer, change, message",
    [
        ("block1_1.zero", lambda zero_point: zero_point + 1, r"'block1_1\.dq'.*symmetric"),
        ("block1_1.conv2.weight", lambda array: array * 1e7, r"'block1_1\.conv2'.*65504"),
    ],
)
def test_unsupported_constant_is_rejected(int8_model, initializer, change, message):
    with pytest.raises(InputError, match=message):
        compile_model(modify_initializers(int8_model, initializer, change), 87)


def test_recognition_ignores_names_and_operand_order(fused_gpu):
    model = make_fp16_graph("irregular")
    expected = compile_model(model, 87)
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
        if node.op_type in ("Add", "Mul") and "sum" not in node.output[0]:  # A sum's order affects its rounding.
            node.input.reverse()
    actual = compile_model(model, 87)
    assert (actual.weights, actual.cubins) == (expected.weights, expected.cubins)


def test_int8_activations_are_optional(fused_gpu, int8_model):
    programs = [compile_model(model, 87) for model in (int8_model, convert_to_fp16(int8_model))]
    programs.append(compile_model(int8_model, 87, int8_activations=False))
    assert [program.activation_precision for program in programs] == ["int8", "int8", "fp16"]
    int8_cost, _, fp16_cost = (program.compute_costs((1, 512, 512))[1] for program in programs)
    assert int8_cost.byte_count / fp16_cost.byte_count == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize("name", ["minimal", "downscaled"])
def test_macs_equal_architecture_without_shared_center_taps(fused_gpu, name):
    program, architecture = compile_model(make_fp16_graph(name), 87), ARCHITECTURES[name]
    pixel_count = sum(np.prod(program.schedule.get_level_shape((1, 101, 75), level)) for level in range(4))
    expected = estimate_compute_cost(architecture, (101, 75)).macs - 3 * 8 * 8 * pixel_count
    assert sum(cost.mac_count for cost in program.compute_costs((3, 101, 75))) == 3 * expected


def test_zero_taps_are_skipped_and_buffers_are_reused(fused_gpu, int8_model):
    schedule = compile_model(int8_model, 87).schedule
    blocks = [launch for launch in schedule.launches if launch.name.startswith("block")]
    tap_counts = [schedule.kernels[block.kernel_index].source.constants["TAP_MASK"].bit_count() for block in blocks]
    assert tap_counts == [8, 16, 9] + [9, 8, 16, 9] * 3
    assert len({block.arguments["source"].value for block in blocks}) == 2 + 3 + 3 + 2

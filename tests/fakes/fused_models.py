"""Small rescaled graphs with random weights, for each structure that the fused runtime supports."""

import functools

import numpy as np
import torch

from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16
from edgekit.calibration.transforms.qdq_insertion import insert_qdq_pairs
from edgekit.calibration.transforms.qdq_placement import plan_qdq_placement
from edgekit.core.onnx_edit import convert_to_ir, convert_to_proto
from edgekit.core.onnx_model import set_metadata
from edgekit.models.pidinet.config import BLOCKS, Architecture, PiDiNetConfig
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.onnx_export import export_onnx

OPTIONAL_BLOCKS = (*BLOCKS[0], *(name for stage in BLOCKS[1:] for name in stage[1:]))


def make_architecture(widths, head_widths, blocks=(), removed=(), order="carv" * 4, resolution=100, **options):
    """`blocks` are those to keep, besides the first of each pooled stage."""
    removed = (*removed, *(name for name in OPTIONAL_BLOCKS if name not in blocks))
    config = PiDiNetConfig(order, removed=removed, resolution=resolution)
    return Architecture(widths, head_widths, options.pop("has_attention", bool(head_widths)), config, **options)


ARCHITECTURES = {
    "minimal": make_architecture((16,) * 4, ((8, 8),) * 4, blocks=["block4_2"], order="v" * 16),
    "irregular": make_architecture(
        (20, 42, 130, 7),
        ((5, 24), (24, 3), (33, 17), (8, 8)),
        blocks=["block1_1", "block1_2", "block2_3", "block3_2"],
        removed=["dilations.1.conv2_1", "dilations.2.conv2_1", "dilations.2.conv2_2", "dilations.2.conv2_3"],
    ),
    "light": make_architecture((12, 24, 40, 40), (), blocks=["block2_2"], order="rarv" * 4, norm="folded"),
    "downscaled": make_architecture((8,) * 4, ((8, 8),) * 4, resolution=60),
    "no_first_head": make_architecture((8,) * 4, (), removed=["head1"], resolution=50, has_attention=True),
    "excitation": make_architecture((8,) * 4, ((8, 8),) * 4, has_excitation=True),
}


@functools.cache
def _create_graph(name):
    torch.manual_seed(0)
    model = PiDiNet(ARCHITECTURES[name]).eval()
    with torch.no_grad():  # The default initialization would leave the heads with almost no effect on the output.
        for key, parameter in model.named_parameters():
            parameter *= 3 if key.startswith(("attentions", "conv_reduces")) else 1.5
    graph = export_onnx(model)
    set_metadata(graph, rescaled="for FP16")
    return graph


def make_fp16_graph(name):
    """Return a new copy of the graph of `ARCHITECTURES[name]`."""
    return convert_to_fp16(_create_graph(name))


def make_int8_graph(name, clip_value):
    """Return the graph of `ARCHITECTURES[name]` with the usual Q/DQ placement, and one range for all activations."""
    model = convert_to_ir(_create_graph(name))
    placement = plan_qdq_placement(model.graph)
    channel_amax = {value.name: np.ones(value.shape[1]) for value in placement.scale_sources}
    insert_qdq_pairs(model.graph, placement, dict.fromkeys(channel_amax, clip_value), channel_amax)
    return convert_to_proto(model)


def make_images(*shape):
    return np.random.default_rng(shape).integers(256, size=(*shape, 3), dtype=np.uint8)

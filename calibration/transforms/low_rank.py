"""Low-rank compression of linear bottlenecks: consecutive convolutions with no activation function between them.

Such a pair is one linear map, so the intermediate tensor can be expressed in any basis. With the components sorted
by their contribution to the consumers' outputs, removing the last ones can cause less error than INT8 rounding.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.calibration.analysis.sensitivity import make_error_function
from edgekit.calibration.analysis.subgraph import compile_subgraph
from edgekit.calibration.transforms.channel_groups import is_dense
from edgekit.calibration.transforms.channel_padding import CHANNEL_ALIGNMENT
from edgekit.core.onnx_edit import (
    convert_to_ir,
    convert_to_proto,
    get_initializer,
    get_name,
    is_convolution,
    set_initializer,
)
from edgekit.core.types import Array, UInt8Array

MAX_RMS_ERROR = 0.02
"""Saving a fraction s of the MACs may cause an RMS edge map error of this times √s. INT8 itself causes as much."""
MIN_SAVED_MAC_FRACTION = 0.02


@dataclass(frozen=True)
class LowRankResult:
    widths: dict[str, int]
    """The new output channel count of each compressed layer, by name."""
    mac_fraction: float
    """The MAC count after compression divided by the count before."""


def compress_low_rank(
    proto: onnx.ModelProto, crops: Sequence[UInt8Array], excluded_layers: Collection[str]
) -> tuple[onnx.ModelProto, LowRankResult]:
    """Return a copy with each bottleneck at the lowest aligned rank within the error limit, and a summary.

    The error is measured on the N×H×W×3 `crops`. The layers named in `excluded_layers` are not modified.
    """
    model, widths = convert_to_ir(proto), {}
    pixel_counts = _count_output_pixels(model, crops[0])

    def count_macs(layers: Iterable[ir.Node]) -> int:
        return sum(pixel_counts[layer] * get_initializer(layer).size for layer in layers)

    total_macs = count_macs(pixel_counts)
    for producer in pixel_counts:
        value, width = producer.outputs[0], len(get_initializer(producer))
        layers = [producer, *(consumers := value.consumers())]
        if value.is_graph_output() or not all(is_dense(node) and node.name not in excluded_layers for node in layers):
            continue
        saved_fractions = {
            rank: (1 - rank / width) * count_macs(layers) / total_macs
            for rank in range(CHANNEL_ALIGNMENT, width, CHANNEL_ALIGNMENT)
        }
        candidate_ranks = [rank for rank, fraction in saved_fractions.items() if fraction >= MIN_SAVED_MAC_FRACTION]
        if not candidate_ranks:
            continue
        encoder, decoder = _compute_basis(model, value, consumers, crops)
        compute_error = make_error_function(model, value, crops)
        for rank in candidate_ranks:
            projection = (decoder[:, :rank] @ encoder[:rank]).astype(np.float32)
            if compute_error(partial(_mix_channels, projection)) <= MAX_RMS_ERROR * saved_fractions[rank] ** 0.5:
                _project_weights(producer, consumers, encoder[:rank], decoder[:, :rank])
                widths[str(producer.name)] = rank
                break
    return convert_to_proto(model), LowRankResult(widths, count_macs(pixel_counts) / total_macs)


def _count_output_pixels(model: ir.Model, crop: UInt8Array) -> dict[ir.Node, int]:
    """Return H×W of each convolution's output for the input `crop`, in graph order."""
    layers = [node for node in model.graph if is_convolution(node)]
    run_subgraph = compile_subgraph(model, model.graph.inputs, [layer.outputs[0] for layer in layers])
    activations = run_subgraph({get_name(model.graph.inputs[0]): crop})
    return {layer: activation[0, 0].size for layer, activation in zip(layers, activations, strict=True)}


def _compute_basis(
    model: ir.Model, value: ir.Value, consumers: Sequence[ir.Node], crops: Sequence[UInt8Array]
) -> tuple[Array, Array]:
    """Return the C×C encoder from the channels of `value` to components by descending contribution, and its inverse."""
    run_subgraph = compile_subgraph(model, model.graph.inputs, [value])
    activations = (run_subgraph({get_name(model.graph.inputs[0]): crop})[0].astype(np.float64) for crop in crops)
    gram = np.sum([np.tensordot(activation, activation, ((0, 2, 3), (0, 2, 3))) for activation in activations], axis=0)
    cholesky_factor = np.linalg.cholesky(gram / (gram.trace() or 1) + 1e-6 * np.eye(len(gram)))
    weights = np.concatenate([np.moveaxis(get_initializer(node), 1, -1).reshape(-1, len(gram)) for node in consumers])
    _, eigenvectors = np.linalg.eigh(cholesky_factor.T @ weights.T @ weights @ cholesky_factor)
    decoder = cholesky_factor @ eigenvectors[:, ::-1]
    decoder /= np.linalg.norm(decoder, axis=0)
    return np.linalg.inv(decoder), decoder


def _mix_channels(matrix: Array, tensor: Array) -> Array:
    """Return the N×D×H×W product of a D×C `matrix` and an N×C×H×W `tensor`."""
    product: Array = np.einsum("dc,nchw->ndhw", matrix, tensor, order="C", optimize=True)
    return product


def _project_weights(producer: ir.Node, consumers: Sequence[ir.Node], encoder: Array, decoder: Array) -> None:
    """Fold the rank×C `encoder` into the producer's weights and bias, and the C×rank `decoder` into the consumers."""
    for index in range(1, len(producer.inputs)):
        set_initializer(producer, np.tensordot(encoder, get_initializer(producer, index), 1), index)
    for consumer in consumers:
        set_initializer(consumer, _mix_channels(decoder.T, get_initializer(consumer)))
    producer.outputs[0].shape = None

"""Conversion of convolutions to the zero-padded arrays that the kernels load."""

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.types import Array
from edgekit.deploy.fused.network import Convolution, Head

FP16_MAX = float(np.finfo(np.float16).max)
MAX_INTEGER_WEIGHT = 127 * 2**12
"""25 products with INT8 activations fit in int32. As a multiple of 127, it represents most INT8 kernels exactly."""


def pad_array(array: Array, *shape: int) -> Array:
    return np.pad(array, [(0, length - current) for current, length in zip(array.shape, shape, strict=True)])


def pack_matrices(convolution: Convolution, row_count: int, column_count: int) -> Array:
    """Return the FP16 weights as (taps, `row_count`, `column_count`). Raise `InputError` if they overflow."""
    weights = np.array(list(convolution.taps.values()))
    if not (amax := np.abs(weights).max()) <= FP16_MAX:
        raise InputError(
            f"Node {convolution.name!r} has a weight of magnitude {amax:.3g}. Expected at most {FP16_MAX:g}, for FP16."
        )
    return pad_array(weights, len(weights), row_count, column_count).astype(np.float16)


def pack_window(convolution: Convolution, radius: int, matrices: Array | None = None) -> Array:
    """Return the weights of each tap in a square window, in row-major order. `matrices` replaces the stored taps."""
    matrices = np.array(list(convolution.taps.values())) if matrices is None else matrices
    window = np.zeros(((2 * radius + 1) ** 2, *matrices.shape[1:]), matrices.dtype)
    window[list_tap_indices(convolution, radius)] = matrices
    return window


def list_tap_indices(convolution: Convolution, radius: int) -> list[int]:
    return [(row + radius) * (2 * radius + 1) + column + radius for row, column in convolution.taps]


def pack_depthwise(convolution: Convolution, channel_count: int, source_scale: float | None) -> dict[str, Array]:
    """Return the depthwise arguments of `run_block`. `source_scale` is that of an INT8 input."""
    weights = pad_array(pack_window(convolution, 2)[:, 0], 25, channel_count)
    arrays = {"depthwise": weights}
    if source_scale is not None:
        scales = np.maximum(np.abs(weights).max(axis=0).astype(np.float64), 1e-20) / MAX_INTEGER_WEIGHT
        arrays["depthwise"] = np.rint(weights / scales).astype(np.int32)
        arrays["depthwise_scale"] = (scales * source_scale).astype(np.float32)
        arrays["source_scale"] = pack_scalar(source_scale)
    if convolution.bias.any():
        arrays["depthwise_bias"] = pad_array(convolution.bias, channel_count)
    return arrays


def pack_projection(head: Head, length: int) -> Array:
    """Return the `projection` of `store_planes`: the reduction, then the attention's 1×1 convolution."""
    layers = [head.reduction, head.attention[0]] if head.attention else [head.reduction]
    rows = np.concatenate([layer.matrix.T for layer in layers])
    return np.concatenate([pad_array(rows, len(rows), length).ravel(), *(layer.bias for layer in layers)])


def pack_attention(convolution: Convolution) -> Array:
    """Return the `attention` of `compute_side_output`."""
    return np.concatenate([pack_window(convolution, 1)[:, :, 0].T.ravel(), convolution.bias])


def pack_scalar(value: float) -> Array:
    return np.array([value], np.float32)

"""Inference on a large image in overlapping tiles, with linear blending."""

import numpy as np

from edgekit.core.types import Array, Detector, Float32Array, UInt8Array

TILE_ALIGNMENT = 8  # The network's total stride: aligned tiles have the same pooling windows.
MAX_OVERLAP = 256


def run_tiled(detector: Detector, image: UInt8Array, max_tile_size: tuple[int, int]) -> Float32Array:
    """Return the H×W edge map of an H×W×3 image. All tiles have one size, so the runtime compiles only once."""
    row_layout, column_layout = (
        _compute_tile_layout(length, max_length) for length, max_length in zip(image.shape, max_tile_size, strict=False)
    )
    padded_size = [starts[-1] + len(weights[-1]) for starts, weights in (row_layout, column_layout)]
    padding = [(0, padded_size[0] - image.shape[0]), (0, padded_size[1] - image.shape[1]), (0, 0)]
    padded_image = np.pad(image, padding, mode="edge")
    edges = np.zeros(padded_size, np.float32)
    for top, row_weights in zip(*row_layout, strict=True):
        for left, column_weights in zip(*column_layout, strict=True):
            window = slice(top, top + len(row_weights)), slice(left, left + len(column_weights))
            edges[window] += detector(padded_image[window]) * row_weights[:, None] * column_weights
    return np.minimum(edges[: image.shape[0], : image.shape[1]], 1)


def _compute_tile_layout(length: int, max_tile_length: int) -> tuple[list[int], list[Array]]:
    """Return each tile's start index and blending weights along one axis. The weights sum to 1 at every pixel."""
    if length <= max_tile_length:
        return [0], [np.ones(length, np.float32)]
    overlap = min(MAX_OVERLAP, max_tile_length // 3)
    max_stride = max(TILE_ALIGNMENT, _align_down(max_tile_length - overlap))
    tile_count = _ceil_divide(length - overlap, max_stride)
    stride = _align_up(_ceil_divide(length - overlap, tile_count))
    tile_length = min(_align_down(max_tile_length), stride + _align_up(overlap))
    starts = list(dict.fromkeys([*range(0, length - tile_length, stride), _align_up(length - tile_length)]))
    # The receptive field of a tile's border pixels includes padding, so their weight is almost zero.
    ramp = np.clip(np.arange(tile_length) / max(1, tile_length - stride) * 2 - 0.5, 1e-6, 1)
    weights = [(ramp if start else 1) * (ramp[::-1] if start != starts[-1] else 1) for start in starts]
    weight_sum = np.zeros(starts[-1] + tile_length)
    for start, weight in zip(starts, weights, strict=True):
        weight_sum[start : start + tile_length] += weight
    return starts, [
        (weight / weight_sum[start : start + tile_length]).astype(np.float32)
        for start, weight in zip(starts, weights, strict=True)
    ]


def _ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _align_up(length: int) -> int:
    return _ceil_divide(length, TILE_ALIGNMENT) * TILE_ALIGNMENT


def _align_down(length: int) -> int:
    return length // TILE_ALIGNMENT * TILE_ALIGNMENT

"""Symmetric per-channel INT8 quantization of convolution weights, whose shape is O×I×H×W."""

import numpy as np

from edgekit.calibration.analysis.calibrators import INT8_MAX
from edgekit.core.types import Array

MIN_SCALE = 2.0**-14  # The smallest normal FP16 number. It also gives an all-zero channel a positive scale.


def round_scales_to_fp16(scales: Array | float) -> Array:
    """Return float32 `scales` rounded up to exact FP16 values, so converting the model to FP16 preserves them."""
    return np.asarray(np.maximum(np.multiply(scales, 1 + 2.0**-10), MIN_SCALE), np.float16).astype(np.float32)


def clip_weights(weights: Array, input_amax: Array) -> Array:
    """Return `weights` with each output channel clipped to minimize its clipping plus rounding error.

    The errors are weighted by the square of `input_amax`, which broadcasts to `weights`. An input channel with
    a near-zero amax can have an outlier weight, which would otherwise determine the scale of all the others.
    """
    magnitudes, importance = np.abs(weights.astype(np.float64)), np.broadcast_to(input_amax**2, weights.shape)
    clip_ratios = 2 ** -np.arange(0, 12, 0.25).reshape(-1, 1, 1, 1, 1)
    clip_values = magnitudes.max(axis=(1, 2, 3), keepdims=True) * clip_ratios
    errors = [
        (importance * (np.maximum(magnitudes - clip, 0) ** 2 + (clip / INT8_MAX) ** 2 / 12)).sum(axis=(1, 2, 3))
        for clip in clip_values
    ]
    best_clip_values = clip_values[np.argmin(errors, axis=0), np.arange(len(weights))]
    clipped_weights: Array = np.clip(weights, -best_clip_values, best_clip_values)
    return clipped_weights


def quantize_weights(weights: Array, limit_pair_sums: bool) -> tuple[Array, Array]:
    """Return the fake-quantized float32 `weights`, and their scales of shape (O,).

    With `limit_pair_sums`, the integer weights of each pair of adjacent input channels sum to at most 128 in
    magnitude. x86 CPUs without VNNI add two such products in 16 bits, which a signed activation could saturate.
    """
    min_scales = np.abs(weights).max(axis=(1, 2, 3)) / INT8_MAX
    if limit_pair_sums:
        pair_sums = np.add.reduceat(weights, np.arange(0, weights.shape[1], 2), axis=1)
        min_scales = np.maximum(min_scales, np.abs(pair_sums).max(axis=(1, 2, 3)) / (INT8_MAX - 1))
    scales = round_scales_to_fp16(min_scales)
    levels = _round_preserving_sums((weights / scales[:, None, None, None]).reshape(*weights.shape[:2], -1))
    return (levels.reshape(weights.shape) * scales[:, None, None, None]).astype(np.float32), scales


def _round_preserving_sums(kernels: Array) -> Array:
    """Return `kernels` rounded so that each sum along the last axis equals the rounded original sum.

    A pixel difference kernel sums to zero. Rounding each tap independently would make it respond to constant input.
    """
    floors = np.floor(kernels)
    round_up_counts = np.rint(kernels.sum(axis=-1, keepdims=True)) - floors.sum(axis=-1, keepdims=True)
    remainder_ranks = np.argsort(np.argsort(floors - kernels, axis=-1, kind="stable"), axis=-1)
    rounded: Array = floors + (remainder_ranks < round_up_counts)
    return rounded

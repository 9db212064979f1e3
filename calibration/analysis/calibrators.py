"""Calibrators: functions from a tensor's histogram to its clip value, the magnitude that maps to `INT8_MAX`."""

from collections.abc import Callable

import numpy as np
from scipy.special import rel_entr

from edgekit.calibration.analysis.observers import BIN_COUNT, Histogram

INT8_MAX = 127
PERCENTILE = 99.99


def calibrate_max(histogram: Histogram) -> float:
    return histogram.amax


def calibrate_percentile(histogram: Histogram) -> float:
    cdf = np.cumsum(histogram.counts) / histogram.counts.sum()
    return float(histogram.bin_centers[np.searchsorted(cdf, PERCENTILE / 100)])


def calibrate_entropy(histogram: Histogram) -> float:
    """Return the clip value of minimum KL divergence (Migacz, "8-bit Inference with TensorRT", GTC 2017)."""
    counts = histogram.counts.astype(np.float64)
    counts[0] = counts[1]  # The zeros of a ReLU are exact at any scale, and would dominate the divergence.

    def compute_divergence(bin_count: int) -> float:
        in_range, levels = counts[:bin_count], np.arange(bin_count) * (INT8_MAX + 1) // bin_count
        is_nonzero = in_range > 0
        quantized = (np.bincount(levels, in_range) / np.maximum(np.bincount(levels, is_nonzero), 1))[
            levels
        ] * is_nonzero
        reference = np.append(in_range[:-1], counts[bin_count - 1 :].sum())
        return float(rel_entr(*((mass + 1e-9) / (mass + 1e-9).sum() for mass in (reference, quantized))).sum())

    return float(histogram.bin_centers[min(range(INT8_MAX + 1, BIN_COUNT + 1, 8), key=compute_divergence) - 1])


def calibrate_mse(histogram: Histogram) -> float:
    """Return the clip value that minimizes the sum of the squared clipping and rounding errors."""
    centers = histogram.bin_centers
    clip_values = centers[15::16, None]
    squared_errors = np.where(centers > clip_values, (centers - clip_values) ** 2, (clip_values / INT8_MAX) ** 2 / 12)
    return float(clip_values[np.argmin(squared_errors[:, 1:] @ histogram.counts[1:]), 0])


CALIBRATORS: dict[str, Callable[[Histogram], float]] = {
    "output": calibrate_mse,  # Only the initial value of `sensitivity.search_clip_value`.
    "max": calibrate_max,
    "percentile": calibrate_percentile,
    "entropy": calibrate_entropy,
}

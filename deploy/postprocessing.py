"""Thin and binary edges from an edge map. Unlike scoring, they keep the edges at the image border."""

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.core.types import BoolArray, Float32Array, UInt8Array


def thin_edges(edges: Float32Array) -> UInt8Array:
    """Return the H×W probabilities, from 0 to 255, that remain after non-maximum suppression."""
    from edgekit.evaluation.nms import apply_nms  # It imports Numba, which is slow.

    return apply_nms(np.ascontiguousarray(edges), match_benchmark=False)


def binarize_edges(edges: Float32Array, threshold: float) -> BoolArray:
    """Return an H×W mask of one-pixel-wide lines, where the thin edges have a probability of at least `threshold`."""
    from edgekit.evaluation.thinning import thin_levels

    pixel_indices, active_mask = thin_levels((thin_edges(edges) >= max(1, 255 * threshold)).astype(np.uint8), 1)
    edge_mask = np.zeros(edges.shape, np.bool_)
    edge_mask.flat[pixel_indices[active_mask[0]]] = True
    return edge_mask


def require_threshold(threshold: float | None) -> float:
    if threshold is None:
        raise InputError(
            "Binary edges and polylines need a threshold, and the model stores none because its gate did not run.",
            f"Set {format_option('threshold')}.",
        )
    if not 0 <= threshold <= 1:
        raise InputError(f"{format_option('threshold', threshold)} is invalid. Expected a probability from 0 to 1.")
    return threshold

"""Agreement: the boundary benchmark with a reference model's thinned edges as the labels.

The reference agrees with itself, so a model's drift is its best F-measure against these pseudo-labels minus 1.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgekit.core.types import Array, BoolArray, Detector
from edgekit.datasets.dataset import Sample
from edgekit.evaluation.metrics import Scores, compute_levels
from edgekit.evaluation.scoring import read_sample_image
from edgekit.evaluation.thinning import thin_levels
from edgekit.options.evaluation import EvaluationConfig

MAX_THRESHOLD_IMAGES = 16


def estimate_edge_level(detector: Detector, samples: Sequence[Sample], config: EvaluationConfig) -> int:
    """Return the level of `compute_levels` above which a pixel is an edge, without labels.

    It is Otsu's threshold (IEEE Trans. SMC 1979) of the nonzero levels in evenly spaced `samples`.
    """
    step = -(-len(samples) // MAX_THRESHOLD_IMAGES)
    all_levels = (compute_levels(detector(read_sample_image(sample)), config) for sample in samples[::step])
    values = np.concatenate([levels[levels > 0] for levels in all_levels])
    return int(cv2.threshold(values[None], 0, 1, cv2.THRESH_OTSU)[0]) if len(values) else 0


def create_pseudo_label(edge_map: Array, edge_level: int, config: EvaluationConfig) -> BoolArray:
    """Return the H×W mask of the pixels that the scorer counts as predicted above `edge_level`."""
    pixels, active_mask = thin_levels((compute_levels(edge_map, config) > edge_level).astype(np.uint8), 1)
    label = np.zeros(edge_map.shape, np.bool_)
    label.flat[pixels[active_mask[0]]] = True
    return label


def create_perfect_scores(scores: Scores) -> Scores:
    """Return the scores of a detector that reproduces the labels behind `scores`."""
    return replace(scores, counts=scores.counts[..., 1:2].repeat(4, axis=-1))

"""The Canny baseline."""

from collections.abc import Sequence

import numpy as np

from edgekit.core.types import Array, UInt8Array
from edgekit.datasets.dataset import Sample
from edgekit.evaluation.ground_truth import load_thin_labels
from edgekit.evaluation.metrics import Scores, count_matches, get_thresholds
from edgekit.evaluation.scoring import read_sample_image, score_samples
from edgekit.options.evaluation import EvaluationConfig

CANNY_SIGMA = 2.0
LOW_THRESHOLD_RATIO = 0.4  # The low hysteresis threshold divided by the high one, as in MATLAB.
GRADIENT_SCALE = 10_000  # The maximum gradient magnitude after scaling: OpenCV requires int16 gradients.


def score_canny(samples: Sequence[Sample], config: EvaluationConfig) -> Scores:
    """Return Canny's scores over a sweep of its high threshold. Canny includes NMS, so `config.nms` is ignored."""

    def count_sample_matches(sample: Sample) -> Array:
        levels = _compute_canny_levels(read_sample_image(sample), get_thresholds(config))
        return count_matches(levels, load_thin_labels(sample, levels, sample.image_path), config)

    return score_samples(count_sample_matches, samples, config, "canny")


def _compute_canny_levels(image: UInt8Array, thresholds: Array) -> Array:
    """Return H×W uint8: at how many `thresholds`, fractions of the maximum gradient magnitude, a pixel is an edge."""
    import cv2

    grayscale = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), CANNY_SIGMA)
    gradients = [cv2.Sobel(grayscale, cv2.CV_32F, *orders) for orders in ((1, 0), (0, 1))]
    max_magnitude = max(np.hypot(*gradients).max(), 1)
    dx, dy = ((gradient * GRADIENT_SCALE / max_magnitude).astype(np.int16) for gradient in gradients)
    levels = np.zeros(grayscale.shape, np.uint8)
    for threshold in thresholds:
        low_threshold, high_threshold = LOW_THRESHOLD_RATIO * threshold * GRADIENT_SCALE, threshold * GRADIENT_SCALE
        levels += cv2.Canny(dx, dy, low_threshold, high_threshold, L2gradient=True) > 0
    return levels

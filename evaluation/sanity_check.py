"""A check that a model detects edges at all. Without it, a model with constant output would pass every drift gate."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from edgekit.core.errors import InputError
from edgekit.core.images import read_image
from edgekit.core.option_names import format_option
from edgekit.core.types import BoolArray, Detector, UInt8Array
from edgekit.datasets.annotations import load_consensus
from edgekit.datasets.dataset import Sample
from edgekit.datasets.synthetic import make_synthetic_sample

MIN_CONTRAST = 0.1
MAX_FALLBACK_SAMPLES = 4

SampleProvider = Callable[[], Sequence[Sample]]
"""Returns the user's labeled samples. It is called lazily, because it may download the dataset."""


def measure_edge_contrast(detect: Detector, labeled_image: tuple[UInt8Array, BoolArray] | None = None) -> float:
    """Return the mean edge probability on the boundaries minus the mean at more than 5 pixels from them.

    `labeled_image` is an RGB image and its boundary mask. The default is a small synthetic image with weak texture.
    """
    image, boundary_mask = labeled_image or make_synthetic_sample(3, 96, 128, texture=0.3)
    edge_map, background_mask = detect(image), ~ndimage.binary_dilation(boundary_mask, iterations=5)
    if not (boundary_mask.any() and background_mask.any()):
        return 0
    return float(np.nan_to_num(edge_map[boundary_mask].mean() - edge_map[background_mask].mean()))


def require_edges(detect: Detector, source: str, get_samples: SampleProvider = tuple) -> None:
    """Raise `InputError`, naming `source`, unless the edge contrast reaches `MIN_CONTRAST` on some image.

    A domain-specific model may not respond to the synthetic image, so the user's samples are the fallback.
    """
    if measure_edge_contrast(detect) >= MIN_CONTRAST:
        return
    for sample in get_samples()[:MAX_FALLBACK_SAMPLES]:
        image = read_image(sample.require_image())
        boundary_mask = load_consensus(sample, image[..., 0], sample.image_path) > 0
        if measure_edge_contrast(detect, (image, boundary_mask)) >= MIN_CONTRAST:
            return
    raise InputError(
        f"{source} finds no edges in a synthetic image, or in any labeled image sampled from {format_option('data')}. "
        f"Expected an edge contrast of at least {MIN_CONTRAST}.",
        "Use a trained edge detector.",
    )

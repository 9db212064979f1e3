"""Test-time augmentation (TTA): averaging edge maps over horizontal flips and scales."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from edgekit.core.constants import MIN_IMAGE_SIDE
from edgekit.core.errors import InputError
from edgekit.core.limits import check_image_size
from edgekit.core.option_names import format_option
from edgekit.core.types import Array, Detector, Float32Array, UInt8Array

MAX_SCALE = 4


def wrap_with_tta(detector: Detector, flip: bool = False, scales: Sequence[float] = (1,)) -> Detector:
    """Return a detector that averages over the augmentations, or `detector` itself if there are none."""
    if not scales or not all(0 < scale <= MAX_SCALE for scale in scales):
        raise InputError(
            f"{format_option('scales')} is {list(scales)}, but numbers above 0 and up to {MAX_SCALE} are expected."
        )

    def detect_with_tta(image: UInt8Array) -> Float32Array:
        accumulator = np.zeros(image.shape[:2], np.float32)
        for scale in scales:
            height, width = (
                length if scale == 1 else max(MIN_IMAGE_SIDE, round(length * scale)) for length in image.shape[:2]
            )
            check_image_size(height, width, f"The image at scale {scale:g}")
            scaled_image = _resize_image(image, (height, width))
            edges = detector(scaled_image)
            if flip:
                edges = (edges + detector(scaled_image[:, ::-1])[:, ::-1]) / 2
            accumulator += _resize_image(edges, accumulator.shape)
        accumulator /= len(scales)
        return accumulator

    return detect_with_tta if flip or list(scales) != [1] else detector


def _resize_image(image: Array, size: Sequence[int]) -> Array:
    return np.asarray(Image.fromarray(image).resize((size[1], size[0]), Image.Resampling.BILINEAR))

"""Seeded random crops for calibration and training."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgekit.core.images import ImageSource, read_image
from edgekit.core.types import Array, UInt8Array


def crop_randomly(image: Array, size: tuple[int, int], rng: np.random.Generator) -> Array:
    """Return a crop of `size` (height, width) from an H×W×C array. A smaller image is padded by reflection."""
    padding = [(0, max(0, crop_length - length)) for crop_length, length in zip(size, image.shape, strict=False)]
    if any(pad_width for _, pad_width in padding):
        image = np.pad(image, [*padding, (0, 0)], mode="symmetric")
    top, left = (rng.integers(length - crop_length + 1) for crop_length, length in zip(size, image.shape, strict=False))
    return np.ascontiguousarray(image[top : top + size[0], left : left + size[1]])


def stream_crops(
    paths: Sequence[ImageSource], count: int, size: tuple[int, int], seed: int = 0
) -> Iterator[UInt8Array]:
    """Yield `count` RGB crops from evenly spaced `paths`, with one image in memory at a time."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        yield crop_randomly(read_image(paths[index * len(paths) // count]), size, rng)

"""Data augmentation for supervised training."""

from collections.abc import Iterator, Mapping

import numpy as np

from edgekit.core.crops import crop_randomly
from edgekit.core.types import Array


def augment_samples(samples_by_seed: Mapping[int, Array], max_crop_size: int) -> Iterator[Array]:
    """Yield equally sized square crops of H×W×C samples, each randomly flipped and rotated by a multiple of 90°."""
    crop_size = min(max_crop_size, *(min(sample.shape[:2]) for sample in samples_by_seed.values()))
    for seed, sample in samples_by_seed.items():
        rng = np.random.default_rng(seed)
        crop = np.rot90(crop_randomly(sample, (crop_size, crop_size), rng), int(rng.integers(4)))
        yield crop[:, ::-1] if rng.integers(2) else crop

"""Stateless sampling, so that a resumed or distributed run reads the same samples as a single uninterrupted one."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def get_sample_index(sample_count: int, position: int) -> tuple[int, int]:
    """Return (epoch, sample index) at `position` in an endless sequence that is reshuffled for each epoch."""
    epoch, offset = divmod(position, sample_count)
    return epoch, int(np.random.default_rng(epoch).permutation(sample_count)[offset])


def subsample_evenly(items: Sequence[Item], count: int) -> Sequence[Item]:
    """Return about `count` evenly spaced `items`."""
    return items[:: max(1, len(items) // count)]

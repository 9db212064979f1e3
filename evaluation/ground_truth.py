"""Labels as the matcher needs them: binary and one pixel wide."""

import logging
from functools import cache
from pathlib import Path

import numpy as np

from edgekit.core.types import Array, BoolArray
from edgekit.datasets.annotations import load_labels
from edgekit.datasets.dataset import Sample
from edgekit.datasets.regions import is_thin
from edgekit.evaluation.thinning import thin_levels

logger = logging.getLogger(__name__)


def load_thin_labels(sample: Sample, edge_map: Array, source: object) -> list[BoolArray]:
    """Return `load_labels`, with wide lines and the boundaries of masks thinned by the same rule as predictions.

    Matching is one to one, so a label that is three pixels wide would limit recall to a third.
    """
    labels = load_labels(sample, edge_map, source)
    if sample.options.label_boundaries:
        return list(map(_thin_label, labels))
    if all(map(is_thin, labels)):
        return labels
    directory = sample.label_paths[0].absolute().parent
    _log_thinning(directory.parent if directory.name.casefold() == sample.name else directory)
    return [label if is_thin(label) else _thin_label(label) for label in labels]


def _thin_label(label: BoolArray) -> BoolArray:
    thin_label = np.zeros(label.shape, np.bool_)
    thin_label.flat[thin_levels(np.ascontiguousarray(label, np.uint8), 1)[0]] = True
    return thin_label


@cache
def _log_thinning(directory: Path) -> None:
    """Log once per `directory`."""
    logger.warning(f"Labels in {directory} are wider than one pixel: thinning them for scoring.")

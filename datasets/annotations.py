"""Pairing samples with edge maps, and loading labels that are consistent with them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.files import index_by_stem, list_files
from edgekit.core.types import Array, BoolArray, Float32Array
from edgekit.datasets.array_files import ARRAY_SUFFIXES, format_size
from edgekit.datasets.dataset import Sample
from edgekit.datasets.edge_maps import EdgeMapFile, find_min_full_scale
from edgekit.datasets.labels import read_annotations, read_consensus, read_labels


def find_edge_maps(directory: Path, samples: Sequence[Sample]) -> dict[str, EdgeMapFile]:
    """Return each sample's edge map in `directory`, by sample name."""
    names = {sample.name for sample in samples}
    paths = index_by_stem(path for path in list_files(directory, ARRAY_SUFFIXES) if path.stem.casefold() in names)
    if missing_names := [sample.name for sample in samples if sample.name not in paths]:
        raise InputError(
            f"{directory} has no edge map for {len(missing_names)} of the {len(samples)} images, "
            f"starting with {missing_names[0]}.",
            f"Add {missing_names[0]}.png, .npy or .mat.",
        )
    min_full_scale = find_min_full_scale(paths.values())
    return {name: EdgeMapFile(path, min_full_scale) for name, path in paths.items()}


def load_labels(sample: Sample, edge_map: Array, source: object) -> list[BoolArray]:
    """Return one H×W mask per annotator. Raise `InputError`, naming `source`, if `edge_map` has another size."""
    labels = read_labels(sample.label_paths, sample.options)
    _check_size(sample, labels[0], edge_map, source)
    return labels


def load_consensus(sample: Sample, edge_map: Array, source: object, is_dataset_soft: bool = False) -> Float32Array:
    """Return `read_consensus` for `sample`. Raise `InputError`, naming `source`, if `edge_map` has another size."""
    consensus = read_consensus(sample.label_paths, sample.options, is_dataset_soft)
    _check_size(sample, consensus, edge_map, source)
    return consensus


def load_labels_for_edge_map(sample: Sample, edge_map: Array, source: object) -> Float32Array:
    """Return `load_consensus` for a teacher's `edge_map`. Also raise `InputError` if the edge map is inverted."""
    consensus = load_consensus(sample, edge_map, source)
    check_polarity(edge_map, [consensus > 0], source)
    return consensus


def has_soft_labels(samples: Sequence[Sample]) -> bool:
    """Return whether any label of `samples` is an average of annotators."""
    return any(
        annotation.is_soft and not annotation.has_index_values
        for sample in samples
        for annotation in read_annotations(sample.label_paths, sample.options)
    )


def check_polarity(edge_map: Array, labels: Sequence[BoolArray], source: object) -> None:
    """Raise `InputError` if `edge_map` is mostly bright, and darker than its mean on the boundaries in `labels`."""
    if edge_map.mean() <= 0.5:
        return
    boundary_mask = np.logical_or.reduce(labels)
    if boundary_mask.any() and edge_map[boundary_mask].mean() < edge_map.mean() - 0.02:
        raise InputError(f"{source} has dark edges on white. Expected bright edges on black.", "Invert it.")


def _check_size(sample: Sample, label: Array, edge_map: Array, source: object) -> None:
    if label.shape != edge_map.shape:
        raise InputError(
            f"{source} is {format_size(edge_map)}, but its label {sample.label_paths[0]} is {format_size(label)}.",
            "Resize it to match: scores are valid only at the label's size.",
        )

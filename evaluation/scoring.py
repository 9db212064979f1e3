"""Multithreaded scoring of a detector or a directory of edge maps on labeled samples, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.images import read_image
from edgekit.core.limits import MAX_UNTILED_PIXELS
from edgekit.core.option_names import format_option
from edgekit.core.parallel import get_core_count, map_in_threads
from edgekit.core.progress import show_progress
from edgekit.core.types import Array, Detector, Float32Array, UInt8Array
from edgekit.datasets.annotations import check_polarity, find_edge_maps
from edgekit.datasets.dataset import Sample
from edgekit.datasets.edge_maps import read_edge_map, validate_edge_map
from edgekit.evaluation.ground_truth import load_thin_labels
from edgekit.evaluation.metrics import Scores, compute_levels, count_matches
from edgekit.options.evaluation import EvaluationConfig


def count_detector_matches(
    detect: Detector, samples: Sequence[Sample], config: EvaluationConfig, display_name: str
) -> Iterator[Array]:
    """Yield each sample's T×4 match counts, in order. `display_name` names the detector in progress and errors."""

    def count_sample_matches(prediction: tuple[Sample, Float32Array]) -> Array:
        sample, edge_map = prediction
        edge_map = validate_edge_map(edge_map, f"The output of {display_name} for {sample.image_path}")
        labels = load_thin_labels(sample, edge_map, sample.image_path)
        return count_matches(compute_levels(edge_map, config), labels, config)

    # Inference and matching each use every core, so they alternate in chunks.
    chunk_size = 4 * get_core_count()
    with show_progress(f"Scoring {display_name}", len(samples)) as report_progress:
        for start in range(0, len(samples), chunk_size):
            chunk = samples[start : start + chunk_size]
            predictions = [(sample, detect(read_sample_image(sample))) for sample in chunk]
            yield from map_in_threads(count_sample_matches, predictions)
            report_progress(start + len(chunk))


def score_detector(detect: Detector, samples: Sequence[Sample], config: EvaluationConfig, display_name: str) -> Scores:
    return collect_scores(samples, list(count_detector_matches(detect, samples, config, display_name)), config)


def score_directory(directory: Path, samples: Sequence[Sample], config: EvaluationConfig) -> Scores:
    """Return the scores of the precomputed edge maps in `directory`, which has one file per sample name."""
    paths = find_edge_maps(directory, samples)

    def count_sample_matches(sample: Sample) -> Array:
        edge_map = read_edge_map(paths[sample.name])
        labels = load_thin_labels(sample, edge_map, paths[sample.name])
        check_polarity(edge_map, labels, paths[sample.name])
        return count_matches(compute_levels(edge_map, config), labels, config)

    return score_samples(count_sample_matches, samples, config, str(directory))


def collect_scores(samples: Sequence[Sample], counts: Sequence[Array], config: EvaluationConfig) -> Scores:
    """Return the scores of `counts`. Raise `InputError` if every label is empty, since every model would score 0."""
    if samples and not any(sample_counts[0, 1] for sample_counts in counts):
        threshold = samples[0].options.label_threshold
        raise InputError(
            f"The labels of all {len(samples)} scored images are empty, starting with {samples[0].label_paths[0]}. "
            "Expected at least one boundary pixel.",
            f"Lower {format_option('label_threshold', threshold)}."
            if threshold
            else "Score images that have boundaries.",
        )
    return Scores(tuple(sample.name for sample in samples), np.array(counts), config)


def score_samples(
    count_sample_matches: Callable[[Sample], Array],
    samples: Sequence[Sample],
    config: EvaluationConfig,
    display_name: str,
) -> Scores:
    """Return the scores from `count_sample_matches`, which returns T×4 counts and must be thread-safe."""
    counts = []
    with show_progress(f"Scoring {display_name}", len(samples)) as report_progress:
        for sample_counts in map_in_threads(count_sample_matches, samples):
            counts.append(sample_counts)
            report_progress(len(counts))
    return collect_scores(samples, counts, config)


def read_sample_image(sample: Sample) -> UInt8Array:
    return read_image(sample.require_image(), MAX_UNTILED_PIXELS)

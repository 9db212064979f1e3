"""Comparing two models on one split: by ODS where it has labels, and by agreement where it has none."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.files import make_cache_key, write_atomically
from edgekit.core.images import encode_png
from edgekit.core.progress import track_progress
from edgekit.datasets.dataset import Sample
from edgekit.evaluation.agreement import create_perfect_scores, create_pseudo_label, estimate_edge_level
from edgekit.evaluation.metrics import Scores, get_thresholds
from edgekit.evaluation.scoring import collect_scores, read_sample_image
from edgekit.options.inputs import InputOptions
from edgekit.pipeline.gates.score_cache import EvaluationTarget, ScoreCache
from edgekit.pipeline.workspace.manifest import Accuracy, Metric

CHANCE_SAMPLE_COUNT = 4
MIN_MARGIN_OVER_CHANCE = 0.05
"""On four BSDS500 images, `pidinet-tiny` is at least 0.14 above chance with its labels, and below it with others."""


@dataclass(frozen=True)
class Comparison:
    baseline: Scores
    candidate: Scores

    @property
    def change(self) -> float:
        return self.candidate.ods - self.baseline.ods


@dataclass(frozen=True)
class Scorer(ABC):
    metric: ClassVar[Metric]
    cache: ScoreCache
    samples: Sequence[Sample]

    @property
    def data_hash(self) -> str:
        return make_cache_key([sample.content_hash for sample in self.samples])

    @abstractmethod
    def compare_targets(self, baseline: EvaluationTarget, candidate: EvaluationTarget) -> Comparison: ...

    @abstractmethod
    def prepare_baseline(self, baseline: EvaluationTarget) -> None:
        """Do and cache the baseline's part of `compare_targets`, which reads every image and label."""

    @abstractmethod
    def find_threshold(self, target: EvaluationTarget) -> float:
        """Return the probability at which the target's thinned edge map is binarized best."""

    @abstractmethod
    def get_accuracy(self, scores: Scores) -> Accuracy: ...

    @abstractmethod
    def check_reference(self, reference: EvaluationTarget) -> None:
        """Raise `InputError` if any model would pass against `reference` on these samples."""

    def is_cached(self, target: EvaluationTarget) -> bool:
        """Return whether `target` can be a baseline without being opened."""
        return False


class LabelScorer(Scorer):
    metric = "ODS"

    def compare_targets(self, baseline: EvaluationTarget, candidate: EvaluationTarget) -> Comparison:
        return Comparison(*(self.cache.score_target(target, self.samples) for target in (baseline, candidate)))

    def prepare_baseline(self, baseline: EvaluationTarget) -> None:
        self.cache.score_target(baseline, self.samples)

    def find_threshold(self, target: EvaluationTarget) -> float:
        return self.cache.score_target(target, self.samples).threshold

    def get_accuracy(self, scores: Scores) -> Accuracy:
        return Accuracy(
            ods=scores.ods, ois=scores.ois, ap=scores.ap, image_count=len(self.samples), data_hash=self.data_hash
        )

    def check_reference(self, reference: EvaluationTarget) -> None:
        check_above_chance(self.cache, self.samples, self.cache.score_target(reference, self.samples), reference.label)

    def is_cached(self, target: EvaluationTarget) -> bool:
        return self.cache.has_scores(target, self.samples)


@dataclass(frozen=True)
class AgreementScorer(Scorer):
    """The baseline's thinned edges are the labels. They are stored as PNG files in the cache's directory."""

    metric = "agreement"
    threshold_samples: Sequence[Sample]
    """The images that a baseline's edge threshold is estimated on."""

    def compare_targets(self, baseline: EvaluationTarget, candidate: EvaluationTarget) -> Comparison:
        scores = self.cache.score_target(candidate, self._create_labeled_samples(baseline))
        return Comparison(create_perfect_scores(scores), scores)

    def prepare_baseline(self, baseline: EvaluationTarget) -> None:
        self._create_labeled_samples(baseline)

    def find_threshold(self, target: EvaluationTarget) -> float:
        return float(get_thresholds(self.cache.config)[self._get_edge_level(target)])

    def get_accuracy(self, scores: Scores) -> Accuracy:
        return Accuracy(agreement=scores.ods, image_count=len(self.samples), data_hash=self.data_hash)

    def check_reference(self, reference: EvaluationTarget) -> None:
        if not self._get_edge_level(reference):
            raise InputError(
                f"{reference.label} finds no edges in the {len(self.threshold_samples)} images from "
                f"{Path(self.threshold_samples[0].require_image()).parent}, so agreement with it means nothing.",
                "Use images like those that the model will process.",
            )

    def _get_directory(self, baseline: EvaluationTarget) -> Path:
        hashes = [sample.content_hash for sample in self.threshold_samples]
        return self.cache.directory / f"pseudo-labels-{self.cache.make_key(baseline, hashes)}"

    def _get_edge_level(self, baseline: EvaluationTarget) -> int:
        path = self._get_directory(baseline) / "level"
        if not (path.is_file() and path.read_bytes().isdigit()):
            with baseline.open_detector() as detector:
                write_atomically(path, b"%d" % estimate_edge_level(detector, self.threshold_samples, self.cache.config))
        return int(path.read_bytes())

    def _create_labeled_samples(self, baseline: EvaluationTarget) -> list[Sample]:
        directory, edge_level = self._get_directory(baseline), self._get_edge_level(baseline)
        samples = [
            Sample(
                sample.name,
                sample.image_path,
                (directory / f"{sample.content_hash[:32]}.png",),
                InputOptions(input_range=sample.options.input_range),
            )
            for sample in self.samples
        ]
        if missing_samples := [sample for sample in samples if not sample.label_paths[0].is_file()]:
            with baseline.open_detector() as detector:
                for sample in track_progress(missing_samples, f"Extracting the edges of {baseline.label}"):
                    label = create_pseudo_label(detector(read_sample_image(sample)), edge_level, self.cache.config)
                    write_atomically(sample.label_paths[0], encode_png(label * np.uint8(255)))
        return samples


def check_above_chance(cache: ScoreCache, samples: Sequence[Sample], scores: Scores, label: str) -> None:
    """Raise `InputError` if `scores` are no better than those of random edge maps on the same labels."""
    labeled_indices = np.flatnonzero(scores.counts[:, 0, 1])
    indices = labeled_indices[:: max(1, len(labeled_indices) // CHANCE_SAMPLE_COUNT)][:CHANCE_SAMPLE_COUNT]
    subset = [samples[index] for index in indices]
    ods = collect_scores(subset, list(scores.counts[indices]), scores.config).ods
    noise = EvaluationTarget(
        "random edge maps",
        "uniform noise",
        lambda: nullcontext(lambda image: np.random.default_rng(0).random(image.shape[:2], np.float32)),
    )
    chance = cache.score_target(noise, subset).ods
    # Fewer images are too noisy for a margin.
    if ods <= chance + (MIN_MARGIN_OVER_CHANCE if len(subset) == CHANCE_SAMPLE_COUNT else 0):
        raise InputError(
            f"The reference {label} scores an ODS of {ods:.4f} on {len(subset)} of the images, and random edge maps "
            f"score {chance:.4f}. A gate against it could not fail.",
            f"Check that labels such as {subset[0].label_paths[0]} belong to their images and mark their boundaries.",
        )

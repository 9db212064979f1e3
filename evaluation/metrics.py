"""Match counts of edge maps, and the ODS, OIS and AP computed from them (Arbeláez et al., TPAMI 2011)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.core.types import Array, BoolArray
from edgekit.evaluation.matching import match_pixels
from edgekit.evaluation.nms import apply_nms
from edgekit.evaluation.thinning import thin_levels
from edgekit.options.evaluation import EvaluationConfig

BOOTSTRAP_RESAMPLE_COUNT = 1000


def get_thresholds(config: EvaluationConfig) -> Array:
    """Return k / (T + 1) for k from 1 to T = `config.threshold_count`.

    The rounding matches the MATLAB benchmark's, which matters for a gray level equal to a threshold, such as 1/3.
    """
    min_threshold = 1 / (config.threshold_count + 1)
    return np.linspace(min_threshold, 1 - min_threshold, config.threshold_count)


def compute_levels(edge_map: Array, config: EvaluationConfig) -> Array:
    """Return H×W uint8: the number of thresholds at or below each pixel's value, after NMS if `config.nms`."""
    if config.nms:
        lookup_table = np.searchsorted(get_thresholds(config), np.arange(256) / 255, side="right")
        return lookup_table.astype(np.uint8)[apply_nms(edge_map.astype(np.float32))]
    return np.searchsorted(get_thresholds(config), edge_map, side="right").astype(np.uint8)


def count_matches(levels: Array, labels: Sequence[BoolArray], config: EvaluationConfig) -> Array:
    """Return one image's T×4 pixel counts, by ascending threshold: matched label, label, matched predicted, predicted.

    Label pixels are summed over annotators. A predicted pixel is matched if it matches for any annotator.
    """
    pixels, active_mask = thin_levels(levels, config.threshold_count)
    radius = config.tolerance * float(np.hypot(*levels.shape))
    matched_mask = np.zeros_like(active_mask)
    counts = np.zeros((config.threshold_count, 4), np.int64)
    if len(pixels):
        counts[:, 0] = sum(
            match_pixels(pixels, active_mask, label, radius, seed, matched_mask) for seed, label in enumerate(labels)
        )
    counts[:, 1] = sum(np.count_nonzero(label) for label in labels)
    counts[:, 2] = [np.count_nonzero(row) for row in matched_mask]
    counts[:, 3] = [np.count_nonzero(row) for row in active_mask]
    return counts[::-1]


@dataclass(frozen=True)
class Scores:
    """One detector's match counts on N named images, and the metrics derived from them."""

    names: tuple[str, ...]
    counts: Array
    """N×T×4: the result of `count_matches` for each image."""
    config: EvaluationConfig

    @property
    def curve(self) -> tuple[Array, Array]:
        """Recall and precision at each threshold."""
        return _compute_recall_precision(self.counts.sum(axis=0))

    @property
    def ods(self) -> float:
        """Optimal dataset scale: the F-measure at the best threshold for the whole dataset."""
        return float(_interpolate_f_measure(self.counts.sum(axis=0)).max())

    @property
    def threshold(self) -> float:
        """The interpolated threshold at which the F-measure equals `ods`."""
        best_index = _interpolate_f_measure(self.counts.sum(axis=0)).argmax()
        return float(_interpolate_curve(get_thresholds(self.config))[best_index])

    @property
    def ois(self) -> float:
        """Optimal image scale: the F-measure of the summed counts, with each image at its best threshold."""
        best_indices = self._f_measures.argmax(axis=1)
        total_counts = self.counts[np.arange(len(best_indices)), best_indices].sum(axis=0)
        return float(_compute_f_measure(*_compute_recall_precision(total_counts)))

    @property
    def ap(self) -> float:
        """Average precision: the area under `curve`, sampled at recall steps of 0.01."""
        recall, precision = self.curve
        recall, unique_indices = np.unique(recall, return_index=True)
        if len(recall) < 2:
            return 0.0
        return float(np.interp(np.linspace(0, 1, 101), recall, precision[unique_indices], left=0, right=0).sum() / 100)

    @property
    def per_image_f_measure(self) -> Array:
        """Each image's maximum F-measure, in the order of `names`."""
        max_f_measures: Array = self._f_measures.max(axis=1)
        return max_f_measures

    @property
    def _f_measures(self) -> Array:
        """N×T: the F-measure of each image at each threshold."""
        return _compute_f_measure(*_compute_recall_precision(self.counts))

    def to_dict(self) -> dict[str, object]:
        """Return the metrics as JSON-serializable data. The keys are part of the CLI's JSON output."""
        return {
            "ods": self.ods,
            "ois": self.ois,
            "ap": self.ap,
            "threshold": self.threshold,
            "images": len(self.names),
            "protocol": {
                "thresholds": self.config.threshold_count,
                "nms": self.config.nms,
                "tolerance": self.config.tolerance,
            },
            "per_image": [
                {"name": name, "f": f_measure, "threshold": threshold}
                for name, f_measure, threshold in self.get_per_image_scores()
            ],
        }

    def get_per_image_scores(self) -> list[tuple[str, float, float]]:
        """Return (name, maximum F-measure, its threshold) for each image, by ascending F-measure."""
        best_thresholds = get_thresholds(self.config)[self._f_measures.argmax(axis=1)]
        rows = zip(self.names, self.per_image_f_measure.tolist(), best_thresholds.tolist(), strict=True)
        return sorted(rows, key=lambda row: row[1])


def compute_drift_interval(baseline: Scores, candidate: Scores) -> tuple[float, float] | None:
    """Return the 95% paired bootstrap interval of `candidate.ods` − `baseline.ods`, or None for a single image."""
    assert baseline.names == candidate.names
    image_count = len(baseline.names)
    if image_count < 2:
        return None
    rng = np.random.default_rng(0)
    probabilities = np.full(image_count, 1 / image_count)
    image_weights = rng.multinomial(image_count, probabilities, BOOTSTRAP_RESAMPLE_COUNT).astype(np.float64)
    baseline_ods, candidate_ods = (
        _estimate_ods(np.tensordot(image_weights, scores.counts, 1)) for scores in (baseline, candidate)
    )
    lower_bound, upper_bound = np.quantile(candidate_ods - baseline_ods, [0.025, 0.975])
    return float(lower_bound), float(upper_bound)


def _estimate_ods(counts: Array) -> Array:
    """Return the ODS of each of R resamples' T×4 `counts`, interpolating only next to its best threshold."""
    recall, precision = _compute_recall_precision(counts)
    best_indices = _compute_f_measure(recall, precision).argmax(axis=1)
    positions = (best_indices[:, None] + np.linspace(-2, 2, 4 * 99 + 1)).clip(0, counts.shape[1] - 1)
    lower, upper, weights = np.floor(positions).astype(np.intp), np.ceil(positions).astype(np.intp), positions % 1
    curves = (
        np.take_along_axis(values, lower, 1) * (1 - weights) + np.take_along_axis(values, upper, 1) * weights
        for values in (recall, precision)
    )
    ods: Array = _compute_f_measure(*curves).max(axis=1)
    return ods


def _compute_recall_precision(counts: Array) -> tuple[Array, Array]:
    return counts[..., 0] / np.maximum(counts[..., 1], 1), counts[..., 2] / np.maximum(counts[..., 3], 1)


def _compute_f_measure(recall: Array, precision: Array) -> Array:
    f_measure: Array = 2 * recall * precision / np.maximum(recall + precision, 1e-12)
    return f_measure


def _interpolate_curve(values: Array) -> Array:
    """Return `values` linearly interpolated at 100 points per interval, endpoints included."""
    return np.interp(np.linspace(0, len(values) - 1, 99 * (len(values) - 1) + 1), np.arange(len(values)), values)


def _interpolate_f_measure(counts: Array) -> Array:
    """Return the F-measure along the interpolated precision-recall curve of T×4 `counts`."""
    return _compute_f_measure(*map(_interpolate_curve, _compute_recall_precision(counts)))

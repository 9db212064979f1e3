import numpy as np
import pytest

from edgekit.evaluation.metrics import Scores, compute_drift_interval, compute_levels, count_matches
from edgekit.options.evaluation import EvaluationConfig


def score_edge_maps(edge_maps, labels, **options):
    config = EvaluationConfig(**options)
    counts = [
        count_matches(compute_levels(edge_map.astype(np.float32), config), [label], config)
        for edge_map, label in zip(edge_maps, labels, strict=True)
    ]
    return Scores(tuple(map(str, range(len(counts)))), np.array(counts), config)


@pytest.fixture
def line_label():
    """A horizontal boundary of 20 pixels, away from the border and from the center of a 40×40 image."""
    label = np.zeros((40, 40), bool)
    label[8, 10:30] = True
    return label


def test_count_matches_matches_each_label_pixel_once():
    label, edge_map = np.zeros((2, 200, 200), bool)
    label[100, 20:120] = edge_map[99, 20:120] = edge_map[102, 20:120] = True
    scores = score_edge_maps([edge_map], [label], threshold_count=1, nms=False, tolerance=0.01)
    assert scores.counts.tolist() == [[[100, 100, 100, 200]]]


@pytest.mark.parametrize("value", [0, 0.5, 1])
@pytest.mark.parametrize("nms", [True, False])
def test_scores_are_zero_for_constant_edge_map(line_label, value, nms):
    assert score_edge_maps([line_label], [line_label], nms=nms).ods > 0.9
    # A nonzero constant covers every label pixel, so its recall would be 1 if thinning did not reduce it to the center.
    scores = score_edge_maps([np.full(line_label.shape, value)], [line_label], nms=nms)
    assert (scores.ods, scores.ois, scores.ap) == (0, 0, 0)
    assert scores.counts[..., 3].any() == (value > 0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 30), (30, 2)])
def test_count_matches_predicts_nothing_if_all_pixels_are_border(shape):
    label = np.ones(shape, bool)
    assert (score_edge_maps([label], [label]).counts == [0, label.size, 0, 0]).all()


def test_scores_count_predictions_on_empty_label_as_false_positives(line_label):
    empty_label = np.zeros_like(line_label)
    scores = score_edge_maps([line_label], [empty_label], nms=False)
    assert (scores.ods, scores.ois, scores.ap) == (0, 0, 0)
    # With one exact image added, recall is 1 and precision is 1/2.
    scores = score_edge_maps([line_label, line_label], [empty_label, line_label], nms=False)
    assert (scores.ods, scores.ois) == pytest.approx((2 / 3, 2 / 3))


def test_compute_drift_interval_separates_degradation_from_noise():
    rng = np.random.default_rng(0)
    baseline_counts = np.full((100, 1, 4), 1000)
    baseline_counts[..., ::2] = rng.integers(500, 900, (100, 1, 2))
    names, config = tuple(map(str, range(100))), EvaluationConfig(threshold_count=1)

    def compute_interval(match_count_delta):
        candidate_counts = baseline_counts.copy()
        candidate_counts[..., ::2] += match_count_delta
        return compute_drift_interval(Scores(names, baseline_counts, config), Scores(names, candidate_counts, config))

    noise = rng.integers(-9, 10, (50, 1, 2))
    zero_mean_noise = np.concatenate([noise, -noise])
    lower_bound, upper_bound = compute_interval(zero_mean_noise)
    assert -0.002 < lower_bound < 0 < upper_bound < 0.002
    assert compute_interval(zero_mean_noise - 5)[1] < -0.003

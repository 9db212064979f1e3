import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from edgekit.evaluation.matching import match_pixels

OUT_OF_RADIUS_COST = 1e6


def solve_assignment(predicted_points, label_points, radius):
    """Return the pair count and the total distance of SciPy's optimal assignment."""
    distances = cdist(predicted_points, label_points)
    costs = np.where(distances <= radius, distances, OUT_OF_RADIUS_COST)
    assigned_costs = costs[linear_sum_assignment(costs)]
    pair_distances = assigned_costs[assigned_costs < OUT_OF_RADIUS_COST]
    return len(pair_distances), pair_distances.sum()


@settings(max_examples=200)
@given(
    st.integers(0, 2**32 - 1), st.sampled_from([0.5, 1.0, 1.5, 2.3, 4.34]), st.floats(0.05, 0.7), st.floats(0.05, 0.7)
)
def test_match_pixels_agrees_with_scipy_under_incremental_updates(seed, radius, label_density, predicted_density):
    rng = np.random.default_rng(seed)
    label = rng.random((11, 14)) < label_density
    active_mask = np.logical_xor.accumulate(rng.random((6, label.size)) < [[predicted_density], *[[0.15]] * 5])
    pixels, matched_mask = np.arange(label.size), np.zeros_like(active_mask)
    pair_counts = match_pixels(pixels, active_mask, label, radius, 0, matched_mask)

    points, label_points = np.argwhere(np.ones_like(label)), np.argwhere(label)
    for row in range(len(active_mask)):
        expected_count, expected_distance = solve_assignment(points[active_mask[row]], label_points, radius)
        assert pair_counts[row] == matched_mask[row].sum() == expected_count
        assert not (matched_mask[row] & ~active_mask[row]).any()
        # The pairs are not returned, so check that the matched pixels admit an optimal assignment.
        actual_solution = solve_assignment(points[matched_mask[row]], label_points, radius)
        assert actual_solution == pytest.approx((expected_count, expected_distance), abs=1e-3)
        single_row_mask = np.zeros_like(matched_mask[:1])
        match_pixels(pixels, active_mask[row : row + 1], label, radius, 0, single_row_mask)
        assert np.array_equal(single_row_mask[0], matched_mask[row])

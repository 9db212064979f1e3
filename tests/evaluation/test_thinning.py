import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from edgekit.evaluation.thinning import thin_levels

NEIGHBOR_OFFSETS = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1), (0, 1)]


def compute_reference_skeleton(mask):
    """Return `mask` thinned by a direct implementation of Guo and Hall's conditions, with neighbors x[1] to x[9]."""
    mask = np.pad(mask, 1)
    while True:
        previous_mask = mask.copy()
        for is_first_subiteration in (True, False):
            x = [None, *(np.roll(mask, (-dy, -dx), (0, 1)) for dy, dx in NEIGHBOR_OFFSETS)]
            crossing_number = sum(~x[2 * i - 1] & (x[2 * i] | x[2 * i + 1]) for i in range(1, 5))
            pair_count = np.minimum(
                *(sum(x[2 * i - shift] | x[2 * i + 1 - shift] for i in range(1, 5)) for shift in (0, 1))
            )
            is_preserved = (x[2] | x[3] | ~x[8]) & x[1] if is_first_subiteration else (x[6] | x[7] | ~x[4]) & x[5]
            mask = mask & ~((crossing_number == 1) & (pair_count >= 2) & (pair_count <= 3) & ~is_preserved)
        if np.array_equal(previous_mask, mask):
            return mask[1:-1, 1:-1]


@given(st.integers(0, 2**32 - 1), st.floats(0, 2))
def test_thin_levels_matches_guo_hall_reference(seed, blur_sigma):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random((17, 23)), blur_sigma)
    levels = np.searchsorted(np.quantile(noise, [0.1, 0.3, 0.3, 0.6, 0.9]), noise).astype(np.uint8)
    pixels, active_mask = thin_levels(levels, 6)
    for row, level in enumerate(range(5, -1, -1)):
        assert np.array_equal(pixels[active_mask[row]], np.flatnonzero(compute_reference_skeleton(levels > level)))

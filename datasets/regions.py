"""Line widths, filled regions and region boundaries in label arrays."""

import math

import numpy as np
from scipy import ndimage

from edgekit.core.types import Array, BoolArray

MAX_THIN_INTERIOR_FRACTION = 0.1  # Junctions of one-pixel lines stay below it. Lines two pixels wide give about 0.44.
MAX_LINE_WIDTH = 12  # Pixels, or `MAX_LINE_WIDTH_FRACTION` of the diagonal if that is more.
MAX_LINE_WIDTH_FRACTION = 0.01
MAX_DOT_WIDTH = 3
MIN_LINE_ELONGATION = 8  # Area divided by the squared mean width: 4 for a square, and about 5 for a disk.


def find_interior_pixels(values: Array) -> BoolArray:
    """Return an (H−1)×(W−1) mask of the pixels that are the top left of a 2×2 block with one nonzero value."""
    corner = values[:-1, :-1]
    mask: BoolArray = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    mask &= corner.astype(np.bool_, copy=False)
    return mask


def is_thin(values: Array) -> bool:
    """Return whether the nonzero pixels of H×W `values` form lines that are one pixel wide."""
    return bool(np.count_nonzero(find_interior_pixels(values)) <= MAX_THIN_INTERIOR_FRACTION * np.count_nonzero(values))


def has_filled_regions(values: Array) -> bool:
    """Return whether most nonzero pixels of H×W `values` are in components too wide or too compact to be lines."""
    if is_thin(values):
        return False
    component_ids, count = ndimage.label(values, np.ones((3, 3)))
    areas = np.bincount(component_ids.ravel())[1:]
    interior_areas = np.bincount(component_ids[:-1, :-1][find_interior_pixels(values)], minlength=count + 1)[1:]
    widths = areas / (areas - interior_areas)  # A line of width w has an interior of width w − 1.
    is_wide = widths > max(MAX_LINE_WIDTH, MAX_LINE_WIDTH_FRACTION * math.hypot(*values.shape))
    is_compact = (widths > MAX_DOT_WIDTH) & (areas < MIN_LINE_ELONGATION * widths**2)
    return bool(areas[is_wide | is_compact].sum() > areas.sum() / 2)


def find_region_boundaries(region_ids: Array) -> BoolArray:
    """Return the H×W mask of pixels whose region differs from that of their lower or right neighbor."""
    boundary_mask = np.zeros(region_ids.shape, np.bool_)
    boundary_mask[:-1] |= region_ids[:-1] != region_ids[1:]
    boundary_mask[:, :-1] |= region_ids[:, :-1] != region_ids[:, 1:]
    return boundary_mask

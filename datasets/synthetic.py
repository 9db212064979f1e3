"""Synthetic images with known boundaries: overlapping shaded and textured superellipses."""

import numpy as np
from scipy import ndimage

from edgekit.core.types import Array, BoolArray, UInt8Array
from edgekit.datasets.regions import find_region_boundaries


def make_synthetic_sample(seed: int, height: int, width: int, texture: float = 1.0) -> tuple[UInt8Array, BoolArray]:
    """Return an H×W×3 RGB image and its H×W mask of one-pixel-wide boundaries.

    `texture` scales the amplitude of the stripes and the noise, which are not boundaries.
    """
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((height, width), np.float32)
    region_ids = np.zeros((height, width), np.int32)
    image = _render_surface(rng, rows, columns, texture)
    for region_id in range(1, rng.integers(5, 10)):
        u, v = _rotate_coordinates(rng, rows - rng.uniform(0, height), columns - rng.uniform(0, width))
        u_radius, v_radius = rng.uniform(0.1, 0.35, 2) * min(height, width)
        exponent = rng.choice([1, 2, 8])  # a rhombus, an ellipse or a rounded rectangle
        mask = np.abs(u / u_radius) ** exponent + np.abs(v / v_radius) ** exponent < 1
        region_ids[mask] = region_id
        image[mask] = _render_surface(rng, rows[mask], columns[mask], texture)

    blur_sigma = rng.uniform(0.4, 1.0)
    image = ndimage.gaussian_filter(image, (blur_sigma, blur_sigma, 0)) + rng.normal(0, 3 * texture, image.shape)
    return np.clip(image, 0, 255).astype(np.uint8), find_region_boundaries(region_ids)


def _render_surface(rng: np.random.Generator, rows: Array, columns: Array, texture: float) -> Array:
    """Return RGB values of shape (*rows.shape, 3): a random color with sinusoidal stripes and shading."""
    u, _ = _rotate_coordinates(rng, rows, columns)
    stripes = np.sin(u * rng.uniform(0.5, 1.5)) * rng.uniform(0, 25) * texture
    shading = np.sin(u * rng.uniform(0.01, 0.04) + rng.uniform(0, 6)) * 20
    surface: Array = rng.uniform(30, 225, 3) + (stripes + shading)[..., None]
    return surface


def _rotate_coordinates(rng: np.random.Generator, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Return the coordinates (u, v) in a frame rotated by a random angle."""
    angle = rng.uniform(0, np.pi)
    return rows * np.cos(angle) + columns * np.sin(angle), columns * np.cos(angle) - rows * np.sin(angle)

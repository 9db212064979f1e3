"""Polylines from a binary edge map."""

import cv2
import numpy as np

from edgekit.core.types import Array, BoolArray

_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))  # Index + 4 is the opposite.


def trace_polylines(edge_mask: BoolArray, tolerance: float = 1.0) -> list[Array]:
    """Return a K×2 int32 array of (x, y) for each curve of the one-pixel-wide `edge_mask`, with K ≥ 2.

    A curve runs between end points or junctions. A closed curve, or an isolated pixel, repeats its first point.
    Points are removed while the polyline stays within `tolerance` pixels of the curve (Douglas and Peucker, 1973).
    """
    padded_mask = np.pad(edge_mask, 1)
    stride = padded_mask.shape[1]
    offsets = [dy * stride + dx for dy, dx in _DIRECTIONS]
    pixels = np.flatnonzero(padded_mask)
    is_linked = np.stack([padded_mask.flat[pixels + offset] for offset in offsets], axis=1)
    # A diagonal link beside a horizontal or vertical one would turn each corner into a triangle.
    is_linked[:, 1::2] &= ~(is_linked[:, ::2] | np.roll(is_linked[:, ::2], -1, axis=1))
    degrees = is_linked.sum(axis=1)
    link_bits = np.packbits(is_linked, axis=1, bitorder="little").ravel()
    untraced_links: dict[int, int] = dict(zip(pixels.tolist(), link_bits.tolist(), strict=True))
    interior_pixels = set(pixels[degrees == 2].tolist())

    paths = [[pixel, pixel] for pixel in pixels[degrees == 0].tolist()]
    # The links that remain after the end points and junctions belong to closed curves.
    for start in [*pixels[degrees != 2].tolist(), *pixels[degrees == 2].tolist()]:
        while untraced_links[start]:
            path, pixel = [start], start
            while untraced_links[pixel] and (len(path) == 1 or pixel in interior_pixels):
                direction = untraced_links[pixel].bit_length() - 1
                untraced_links[pixel] ^= 1 << direction
                pixel += offsets[direction]
                untraced_links[pixel] ^= 1 << (direction + 4) % 8
                path.append(pixel)
            paths.append(path)
    return [_simplify_path(np.stack(np.divmod(path, stride)[::-1], axis=1) - 1, tolerance) for path in paths]


def _simplify_path(points: Array, tolerance: float) -> Array:
    points = points.astype(np.int32)
    if len(points) == 2 or not tolerance:
        return points
    if (points[0] == points[-1]).all():  # OpenCV would move the start, which may be a junction.
        middle = len(points) // 2
        halves = _simplify_path(points[: middle + 1], tolerance), _simplify_path(points[middle:], tolerance)[1:]
        return np.concatenate(halves)
    return cv2.approxPolyDP(points, tolerance, closed=False)[:, 0]

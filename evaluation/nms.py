"""Non-maximum suppression (NMS) for edge benchmarks (Dollár and Zitnick, Structured Edges, TPAMI 2015)."""

import cv2
import numpy as np

from edgekit.core.types import Array, Float32Array, UInt8Array
from edgekit.evaluation.jit import compile_kernel

FADE_WIDTH = 5  # Pixels.
SUPPRESSION_MARGIN = 1.01  # A pixel is suppressed only if a neighbor exceeds it by more than this factor.


def apply_nms(edge_map: Float32Array, match_benchmark: bool = True) -> UInt8Array:
    """Return H×W uint8: the local maxima of `edge_map` along the edge normal.

    `match_benchmark` reproduces two properties of the benchmark's code: values fade to zero at the image border, and
    an exactly horizontal edge is not thinned.
    """
    height, width = edge_map.shape
    if min(height, width) < 3:
        if match_benchmark:
            return np.zeros(edge_map.shape, np.uint8)  # Every pixel is on the image border.
        padding = (0, max(0, 3 - height)), (0, max(0, 3 - width))
        return apply_nms(np.pad(edge_map, padding, mode="edge"), match_benchmark)[:height, :width]
    edge_map = _apply_triangle_filter(edge_map, 1)
    dy, dx = np.gradient(_apply_triangle_filter(edge_map, 4))
    yy, xy = np.gradient(dy)
    return _suppress_non_maxima(edge_map, np.gradient(dx, axis=1), xy, yy, match_benchmark)


def _apply_triangle_filter(edge_map: Float32Array, radius: int) -> Array:
    taps = (radius + 1 - np.abs(np.arange(-radius, radius + 1))) / (radius + 1) ** 2
    return cv2.sepFilter2D(edge_map, cv2.CV_32F, taps, taps, borderType=cv2.BORDER_REFLECT)


@compile_kernel
def _suppress_non_maxima(
    edge_map: Float32Array, xx: Float32Array, xy: Float32Array, yy: Float32Array, match_benchmark: bool
) -> UInt8Array:
    """Return the result of `apply_nms`. The second derivatives `xx`, `xy` and `yy` determine the edge normal."""
    height, width = edge_map.shape
    fade_width = min(FADE_WIDTH, height // 2, width // 2)
    maxima = np.zeros((height, width), np.uint8)
    for y in range(height):
        for x in range(width):
            value = edge_map[y, x]
            if value * 255 < 0.5:
                continue
            # Both neighbors along the normal are tested, so its sign does not matter.
            normal_y, normal_x = yy[y, x] * np.sign(-xy[y, x]), xx[y, x] + 1e-5
            if xy[y, x] == 0 and not match_benchmark:
                normal_y = yy[y, x]
            length = np.sqrt(normal_y * normal_y + normal_x * normal_x)
            dy, dx = (normal_y / length, normal_x / length) if length > 0 else (0.0, 1.0)
            neighbor_max = max(_sample_bilinear(edge_map, y + dy, x + dx), _sample_bilinear(edge_map, y - dy, x - dx))
            if value * SUPPRESSION_MARGIN >= neighbor_max:
                fade = min(y, height - 1 - y, fade_width) * min(x, width - 1 - x, fade_width) / fade_width**2
                maxima[y, x] = int(value * (fade if match_benchmark else 1.0) * 255 + 0.5)
    return maxima


@compile_kernel
def _sample_bilinear(edge_map: Float32Array, y: float, x: float) -> float:
    y, x = min(max(y, 0.0), edge_map.shape[0] - 1.001), min(max(x, 0.0), edge_map.shape[1] - 1.001)
    row, column = int(y), int(x)
    dy, dx = y - row, x - column
    upper = edge_map[row, column] * (1 - dx) + edge_map[row, column + 1] * dx
    lower = edge_map[row + 1, column] * (1 - dx) + edge_map[row + 1, column + 1] * dx
    return float(upper * (1 - dy) + lower * dy)

"""Reading and validating precomputed edge maps."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.images import split_alpha
from edgekit.core.types import Array
from edgekit.datasets.array_files import get_min_full_scale, is_drawn_in_alpha, read_arrays


class InvalidEdgeMapError(InputError):
    """An edge map's values are not probabilities."""


@dataclass(frozen=True)
class EdgeMapFile:
    """An edge map file with the result of `find_min_full_scale` for its set. It can be passed as a path."""

    path: Path
    min_full_scale: float | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def find_min_full_scale(paths: Iterable[Path]) -> float | None:
    """Return 1 or 255 if that is white in these integer edge maps although their dtype holds more, and else None.

    One file cannot tell: a map with the values 0 and 1 is either binary or almost empty.
    """
    min_full_scale = 1.0
    for path in paths:
        values = _read_values(path)
        if values.dtype.kind == "f":
            return None
        full_scale = get_min_full_scale(values.max())
        if ((values > 0) & (values < full_scale)).any():
            if full_scale >= _get_dtype_full_scale(values):
                return None
            min_full_scale = full_scale
    return min_full_scale


def read_edge_map(source: Path | EdgeMapFile) -> Array:
    """Return H×W float64 probabilities from an image, a NumPy file, or a MATLAB file with one 2-D array."""
    values = _read_values(Path(source))
    full_scale = _get_dtype_full_scale(values)
    if isinstance(source, EdgeMapFile) and source.min_full_scale:
        full_scale = max(source.min_full_scale, get_min_full_scale(values.max()))
    edge_map: Array = np.divide(values, full_scale, dtype=np.float64)
    return edge_map if values.dtype == np.uint8 else validate_edge_map(edge_map, source)


def validate_edge_map(edge_map: Array, source: object) -> Array:
    """Return `edge_map` clipped to [0, 1]. Raise `InvalidEdgeMapError` if a value is NaN or over 0.001 outside it."""
    if not np.isfinite(edge_map).all():
        raise InvalidEdgeMapError(f"{source} contains NaN or infinity. Expected probabilities from 0 to 1.")
    minimum, maximum = edge_map.min(), edge_map.max()
    if minimum < -1e-3 or maximum > 1 + 1e-3:
        raise InvalidEdgeMapError(
            f"{source} has values from {minimum:.3g} to {maximum:.3g}. Expected probabilities from 0 to 1.",
            "If they are logits, apply a sigmoid." if minimum < 0 else "Divide by the maximum possible value.",
        )
    return edge_map.clip(0, 1)


def _read_values(path: Path) -> Array:
    """Return H×W in the file's dtype: the channel maximum over black, or the alpha of lines on a transparent layer."""
    arrays, _ = read_arrays(path)
    if len(arrays) > 1:
        raise InputError(f"{path} contains the labels of {len(arrays)} annotators. Expected one HxW array.")
    color, alpha = split_alpha(arrays[0])
    if alpha is not None and is_drawn_in_alpha(color, alpha):
        return alpha
    values: Array = color.max(axis=2) if color.shape[2] > 1 else color[..., 0]
    if alpha is not None and alpha.min() < alpha.max():
        values = np.rint(values * (alpha / _get_dtype_full_scale(alpha))).astype(values.dtype)
    return values


def _get_dtype_full_scale(values: Array) -> float:
    return 1 if values.dtype.kind == "f" else 255 if values.itemsize == 1 else 65535

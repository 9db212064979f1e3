"""The raw arrays in label and edge map files: images, NumPy files and MATLAB files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.sparse import issparse

from edgekit.core.errors import InputError
from edgekit.core.images import IMAGE_SUFFIXES, decode_image
from edgekit.core.limits import MAX_UNTILED_PIXELS, check_image_size
from edgekit.core.types import Array

ARRAY_SUFFIXES = IMAGE_SUFFIXES | {".mat", ".npy"}


def read_arrays(path: Path) -> tuple[list[Array], bool]:
    """Return the arrays in `path`, and whether they are the `Boundaries` fields of a BSDS500 `groundTruth` variable.

    Only that variable can hold several arrays, one per annotator. Each is H×W, or H×W×C for an image file.
    """
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return [decode_image(path, MAX_UNTILED_PIXELS)], False
    try:
        variables = (
            {"array": np.load(path, mmap_mode="r")} if path.suffix.lower() == ".npy" else loadmat(path, spmatrix=False)
        )
    except Exception as error:  # Both readers raise many unrelated exception types for a corrupt file.
        raise InputError(f"{path} cannot be read ({error}).", "Save it again as a numeric array.") from error
    is_bsds = "groundTruth" in variables and variables["groundTruth"].dtype.hasobject
    nodes = [variables["groundTruth"]] if is_bsds else [value for key, value in variables.items() if key[0] != "_"]
    arrays = [array for node in nodes for array in _collect_numeric_arrays(node)]
    squeezed_arrays = (array.squeeze() if array.ndim > 2 or array.size == 1 else array for array in arrays)
    candidates = [array for array in squeezed_arrays if array.ndim == 2 and min(array.shape) > 1]
    if not candidates or (len(candidates) > 1 and not is_bsds):
        raise InputError(
            f"{path} contains arrays of shape {[array.shape for array in arrays]}. "
            "Expected one HxW array, or groundTruth{}.Boundaries as in BSDS500.",
            "Save one label or edge map per file.",
        )
    for array in candidates:
        check_image_size(array.shape[0], array.shape[1], path, MAX_UNTILED_PIXELS)
    return [array.astype(np.uint8) if array.dtype == np.bool_ else array for array in candidates], is_bsds


def get_min_full_scale(maximum: float) -> float:
    """Return the smallest conventional value of white that is at least `maximum`."""
    return next((scale for scale in (1, 255, 65535) if maximum <= scale), maximum)


def is_drawn_in_alpha(color: Array, alpha: Array) -> bool:
    """Return whether H×W×C `color` is uniform wherever H×W `alpha` is nonzero, so that only `alpha` has content."""
    visible_colors = color[alpha > 0]
    return bool(alpha.min() < alpha.max() and (visible_colors == visible_colors[0]).all())


def format_size(array: Array) -> str:
    return f"{array.shape[0]}x{array.shape[1]}"


def _collect_numeric_arrays(node: Any) -> Iterator[Array]:
    """Yield the numeric arrays in a MATLAB variable, descending into cells and into the `Boundaries` of structs."""
    if issparse(node):
        yield node.toarray()
    elif not isinstance(node, np.ndarray):
        return
    elif node.dtype.kind in "buif":
        yield node
    elif node.dtype.kind == "O" or "Boundaries" in (node.dtype.names or ()):
        for child in (node if node.dtype.kind == "O" else node["Boundaries"]).flat:
            yield from _collect_numeric_arrays(child)

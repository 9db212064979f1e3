"""Reading and validating boundary labels.

Whatever the container, each annotator's array goes through the same steps:

1. Measure each pixel's difference from the background, which removes polarity, color and transparency.
2. Remove compression noise from a binary label.
3. Reject filled regions, or take their boundaries if `label_boundaries` is set.
4. For scoring, binarize. For training, keep the fraction of annotators.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.images import JPEG_SUFFIXES, split_alpha
from edgekit.core.option_names import format_option
from edgekit.core.types import Array, BoolArray, Float32Array
from edgekit.datasets.array_files import format_size, get_min_full_scale, is_drawn_in_alpha, read_arrays
from edgekit.datasets.regions import find_interior_pixels, find_region_boundaries, has_filled_regions, is_thin
from edgekit.options.inputs import InputOptions

DEFAULT_OPTIONS = InputOptions()
NOISE_FLOOR = 0.03  # Of the maximum. Ringing has values below it, and an average of up to 30 annotators has none.
MIDTONE_RANGE = (0.35, 0.65)
MAX_MIDTONE_RATIO = 0.08  # Midtone pixels per bright pixel, in a binary label with compression noise.
MAX_INDEX_VALUE = 20  # 8-bit values up to this are class indices or annotator counts, not fractions of white.
MAX_BLENDED_VALUE_COUNT = 16  # A mask with more values that fill no 2×2 block was antialiased or compressed.


@dataclass(frozen=True)
class Annotation:
    """One annotator's label, or an average of several."""

    path: Path
    values: Array
    """H×W, with 0 for the background."""
    full_scale: float

    @property
    def is_soft(self) -> bool:
        if self.values.dtype == np.bool_:
            return False
        return bool(np.count_nonzero(self.values) > np.count_nonzero(self.values == (self.values.max() or 1)))

    @property
    def has_index_values(self) -> bool:
        return bool(self.full_scale > 1 and self.values.max() <= MAX_INDEX_VALUE)

    def binarize(self, threshold: float | None) -> BoolArray:
        """Return the H×W boundary mask. Raise `InputError` if the values are soft and `threshold` is None."""
        if threshold is None:
            if self.is_soft:
                levels = np.unique(self.values)[1:]
                example = 0.003 if self.has_index_values else 0.3
                raise InputError(
                    f"{self.path} has {len(levels)} nonzero values, from {levels[0]:g} to {levels[-1]:g} of "
                    f"{self.full_scale:g}: averaged annotators, antialiasing or class indices. Expected one value.",
                    f"Set the threshold as a fraction of white, such as {format_option('label_threshold', example)}.",
                )
            return self.values.astype(np.bool_, copy=False)
        rounding_error = 1e-6 if self.full_scale == 1 else 0.5
        return (self.values > 0) & (self.values >= threshold * self.full_scale - rounding_error)


def read_labels(paths: Sequence[Path], options: InputOptions = DEFAULT_OPTIONS) -> list[BoolArray]:
    """Return one H×W mask per annotator, from the label files of one image. Lines keep their width."""
    labels = []
    for annotation in read_annotations(paths, options):
        labels.append(annotation.binarize(options.label_threshold))
        if options.label_threshold and not options.label_boundaries:
            _reject_filled_regions(labels[-1], annotation.path)
    return labels


def read_consensus(paths: Sequence[Path], options: InputOptions, is_dataset_soft: bool = False) -> Float32Array:
    """Return H×W: the fraction of annotators that marked each pixel. Soft labels stay soft.

    With `is_dataset_soft`, a label with one gray level is an average too, and not a binary label drawn in gray.
    """
    fractions = [
        annotation.values / annotation.full_scale
        if (is_dataset_soft or annotation.is_soft) and not annotation.has_index_values
        else annotation.binarize(options.label_threshold if annotation.is_soft else None)
        for annotation in read_annotations(paths, options)
    ]
    consensus: Float32Array = np.mean(fractions, axis=0, dtype=np.float32)
    return consensus


def read_annotations(paths: Sequence[Path], options: InputOptions) -> list[Annotation]:
    """Return the annotations in the label files of one image. Raise `InputError` if their sizes differ."""
    annotations = [annotation for path in paths for annotation in _read_file(path, options)]
    for annotation in annotations:
        if annotation.values.shape != annotations[0].values.shape:
            raise InputError(
                f"{annotation.path} is {format_size(annotation.values)}, "
                f"but {paths[0]} is {format_size(annotations[0].values)}.",
                "Use the same size for all labels of an image.",
            )
    return annotations


def _read_file(path: Path, options: InputOptions) -> Iterator[Annotation]:
    arrays, is_bsds = read_arrays(path)
    for array in arrays:
        if is_bsds and array.dtype == np.uint8 and array.max() <= 1 and is_thin(mask := array.view(np.bool_)):
            yield Annotation(path, mask, 1)  # A fast path for the labels of BSDS500 itself.
            continue
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{path} contains NaN or infinity. Expected a label with finite values.")
        annotation = _subtract_background(array, path)
        denoised_mask = _remove_noise(annotation.values)
        if options.label_boundaries and not is_bsds:
            if options.label_threshold:
                region_ids = annotation.binarize(options.label_threshold)
            elif denoised_mask is not None and path.suffix.lower() in JPEG_SUFFIXES:
                region_ids = denoised_mask
            else:
                region_ids = _get_region_ids(array, path)
            yield Annotation(path, find_region_boundaries(region_ids), 1)
            continue
        if denoised_mask is not None:
            annotation = Annotation(path, denoised_mask, 1)
        _reject_filled_regions(annotation.values, path)
        yield annotation


def _subtract_background(array: Array, path: Path) -> Annotation:
    """Return each pixel's largest difference, over the channels, from the extreme value that most pixels are near."""
    color, alpha = split_alpha(array)
    visible_mask = None
    if alpha is not None and alpha.min() < alpha.max():
        if np.count_nonzero(alpha) < alpha.size / 2 or is_drawn_in_alpha(color, alpha):
            color = alpha[..., None]
        else:
            visible_mask = alpha > 0
    differences, full_scale = [], 1.0
    for channel in np.moveaxis(color.astype(np.float64) if color.dtype.kind == "i" else color, 2, 0):
        visible_values = channel if visible_mask is None else channel[visible_mask]
        minimum, maximum = visible_values.min(), visible_values.max()
        midpoint = minimum + (maximum - minimum) / 2
        bright_count = np.count_nonzero(visible_values > midpoint.astype(channel.dtype))
        differences.append(maximum - channel if bright_count > visible_values.size / 2 else channel - minimum)
        full_scale = max(full_scale, get_min_full_scale(float(maximum)))
    values = differences[0] if len(differences) == 1 else np.max(differences, axis=0)
    return Annotation(path, values if visible_mask is None else values * visible_mask, full_scale)


def _remove_noise(values: Array) -> BoolArray | None:
    """Return the mask of a binary label that has compression noise, or None for any other label."""
    maximum = float(values.max())
    if values.dtype.kind == "u" and maximum * NOISE_FLOOR < 1:
        return None
    if not ((values > 0) & (values <= NOISE_FLOOR * maximum)).any():
        return None
    above_low_count, bright_count = (np.count_nonzero(values > bound * maximum) for bound in MIDTONE_RANGE)
    has_noisy_lines = np.count_nonzero(values == maximum) < bright_count  # Unlike small class indices beside 255.
    is_bimodal = above_low_count - bright_count <= MAX_MIDTONE_RATIO * bright_count
    return values > maximum / 2 if has_noisy_lines and is_bimodal else None


def _reject_filled_regions(values: Array, path: Path) -> None:
    if has_filled_regions(values):
        raise InputError(
            f"{path} has filled regions, like a segmentation mask. Expected boundary lines.",
            f"To use the boundaries of the regions, set {format_option('label_boundaries', True)}.",
        )


def _get_region_ids(array: Array, path: Path) -> Array:
    """Return H×W positive integers, one for each distinct color of a mask. All transparent pixels are one region."""
    color, alpha = split_alpha(array)
    if alpha is not None and alpha.any():
        color = np.dstack([color, alpha]) * (alpha[..., None] > 0)
    region_ids = np.zeros(color.shape[:2], np.int64)
    for channel in np.moveaxis(color, 2, 0):
        levels = np.unique(channel)
        region_ids = region_ids * len(levels) + np.searchsorted(levels, channel) + 1
    interior_ids = region_ids[:-1, :-1][find_interior_pixels(region_ids)]
    if len(np.unique(region_ids)) - len(np.unique(interior_ids)) > MAX_BLENDED_VALUE_COUNT:
        raise InputError(
            f"{path} has blended values from antialiasing or lossy compression. Expected one exact value per region.",
            f"Save it without either or, if it has two classes, set {format_option('label_threshold', 0.5)}.",
        )
    return region_ids

"""Activation statistics over the calibration images. Memory use is independent of the image count.

"amax" is the maximum absolute value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.calibration.analysis.subgraph import compile_subgraph
from edgekit.core.crops import stream_crops
from edgekit.core.errors import InputError
from edgekit.core.images import ImageSource
from edgekit.core.onnx_edit import get_name
from edgekit.core.option_names import format_option
from edgekit.core.progress import show_progress
from edgekit.core.types import Array, UInt8Array

CROP_SIZE = 160
MIN_CROPS = 64
BIN_COUNT = 2048


@dataclass(frozen=True)
class CalibrationDataset:
    """Seeded random crops of the calibration images: at least one per image, and at least `MIN_CROPS` in total."""

    image_paths: Sequence[ImageSource]
    input_shape: tuple[int | None, ...]
    """The model's N, H and W, with None for a dynamic dimension."""

    def __len__(self) -> int:
        return max(MIN_CROPS, len(self.image_paths))

    def iter_crops(self, max_pixels: int | None = None) -> Iterator[UInt8Array]:
        """Yield N×H×W×3 inputs: `len(self)` of them, or as many as fit in `max_pixels` and at least one."""
        batch_size, height, width = (
            length or default for length, default in zip(self.input_shape, (1, CROP_SIZE, CROP_SIZE), strict=True)
        )
        crop_count = len(self) if max_pixels is None else max(1, max_pixels // (batch_size * height * width))
        crops = stream_crops(self.image_paths, crop_count, (height, width))
        return (np.repeat(crop[None], batch_size, axis=0) for crop in crops)

    def check_contrast(self) -> None:
        """Raise `InputError` unless a channel of some crop has a standard deviation above 1 (of 255)."""
        if not any(crop.std(axis=(0, 1, 2)).max() > 1 for crop in self.iter_crops()):
            raise InputError(
                f"All {len(self.image_paths)} calibration images in {Path(self.image_paths[0]).parent} are blank. "
                "Expected at least one with a pixel standard deviation above 1.",
                f"Set {format_option('calibration')} to a directory of images representative of the model's inputs.",
            )


@dataclass
class Histogram:
    """A tensor's absolute values, counted in `BIN_COUNT` equal bins from zero to `amax`."""

    amax: float
    counts: Array

    @property
    def bin_centers(self) -> Array:
        return (np.arange(BIN_COUNT) + 0.5) * self.amax / BIN_COUNT


def collect_channel_amax(
    model: ir.Model, values: Sequence[ir.Value], dataset: CalibrationDataset
) -> dict[ir.Value, Array]:
    """Return the amax over `dataset`, of shape (C,), for each N×C×H×W tensor in `values`."""
    channel_amax: dict[ir.Value, Array] = {}
    for value, activation in _iter_activations(model, values, dataset, "Collecting channel ranges"):
        crop_amax = np.maximum(activation.max(axis=(0, 2, 3)), -activation.min(axis=(0, 2, 3)))
        if not np.isfinite(crop_amax).all():
            raise InputError(
                f"Tensor {value.name} contains NaN or infinity in fp32 on a calibration image. Expected finite values.",
                "Check the model's weights, and export it again.",
            )
        channel_amax[value] = np.maximum(channel_amax.get(value, 0), crop_amax)
    return channel_amax


def collect_histograms(
    model: ir.Model, tensor_amax: dict[ir.Value, float], dataset: CalibrationDataset
) -> dict[ir.Value, Histogram]:
    """Return the histogram over `dataset` of each tensor in `tensor_amax`."""
    histograms = {value: Histogram(amax, np.zeros(BIN_COUNT, np.int64)) for value, amax in tensor_amax.items()}
    for value, activation in _iter_activations(model, list(tensor_amax), dataset, "Collecting histograms"):
        # Neighboring pixels are correlated, so every seventh element estimates the distribution equally well.
        bin_indices = (np.abs(activation.ravel()[::7]) * np.float32(BIN_COUNT / tensor_amax[value])).astype(np.intp)
        histograms[value].counts += np.bincount(np.minimum(bin_indices, BIN_COUNT - 1), minlength=BIN_COUNT)
    return histograms


def _iter_activations(
    model: ir.Model, values: Sequence[ir.Value], dataset: CalibrationDataset, progress_label: str
) -> Iterator[tuple[ir.Value, Array]]:
    run_subgraph = compile_subgraph(model, model.graph.inputs, values)
    with show_progress(progress_label, len(dataset)) as update_progress:
        for completed_count, crop in enumerate(dataset.iter_crops(), 1):
            yield from zip(values, run_subgraph({get_name(model.graph.inputs[0]): crop}), strict=True)
            update_progress(completed_count)

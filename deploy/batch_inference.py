"""Inference on a batch of any shape, which is padded, split or tiled to fit a runner, and validation of the output."""

import logging
from math import prod

import numpy as np

from edgekit.core.constants import MIN_IMAGE_SIDE
from edgekit.core.errors import InputError
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.deploy.runtimes.base import FIXED_SIZE_HINT, Runner
from edgekit.deploy.tiling import run_tiled

logger = logging.getLogger(__name__)

MAX_UNTILED_AREA_RATIO = 1.35  # Relative to the area of one tile. A Full HD frame is below it.
_FLOAT32_ONE_BITS = 0x3F80_0000


class BatchInference:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._has_logged_tiling = runner, False
        defaults = (1, MIN_IMAGE_SIDE, MIN_IMAGE_SIDE)
        self._min_shape = [minimum or default for minimum, default in zip(runner.min_shape, defaults, strict=True)]

    def run(self, batch: UInt8Array) -> Float32Array:
        """Return N×H×W probabilities for N×H×W×3 RGB."""
        image_count, height, width, _ = batch.shape
        # Padding counts towards the memory: it makes an image of one row eight times as large.
        pixel_count = max(height, self._min_shape[1]) * max(width, self._min_shape[2])
        max_image_count = self._max_untiled_pixels // pixel_count
        if tile_size := self._select_tile_size(height, width, is_oversized=not max_image_count):
            outputs = [run_tiled(self._run_tile, image, tile_size)[None] for image in batch]
        else:
            batch_size = self._runner.max_shape[0] or max_image_count or 1
            if image_count <= batch_size:
                return self._run_padded(batch)
            outputs = [
                self._run_padded(batch[start : start + batch_size]) for start in range(0, image_count, batch_size)
            ]
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        limits = zip(self._min_shape, shape, self._runner.max_shape, strict=False)
        return all(minimum <= length <= (maximum or length) for minimum, length, maximum in limits) and bool(
            self._runner.max_shape[1] or prod(shape[:3]) <= self._max_untiled_pixels
        )

    @property
    def _max_untiled_pixels(self) -> int:
        return int(MAX_UNTILED_AREA_RATIO * self._runner.tile_size**2)

    def _select_tile_size(self, height: int, width: int, is_oversized: bool) -> tuple[int, int] | None:
        """Return the maximum tile height and width, or None if the image runs untiled."""
        runner = self._runner
        _, max_height, max_width = runner.max_shape
        is_within_limits = height <= (max_height or height) and width <= (max_width or width)
        if is_within_limits and (not is_oversized or (max_height and max_width)):
            return None
        if not is_within_limits and not self._has_logged_tiling:
            logger.warning(
                f"Image size {height}x{width} exceeds the model's maximum of {max_height or 'H'}x{max_width or 'W'}, "
                f"so inference is tiled, which is slower. {runner.format_resize_hint(height, width)}"
            )
            self._has_logged_tiling = True
        return max_height or runner.tile_size, max_width or runner.tile_size

    def _run_tile(self, tile: UInt8Array) -> Float32Array:
        edges: Float32Array = self._run_padded(tile[None])[0]
        return edges

    def _run_padded(self, batch: UInt8Array) -> Float32Array:
        """Return N×H×W edge maps. A batch below the model's minimum shape is padded to it."""
        image_count, height, width, _ = batch.shape
        min_count, min_height, min_width = self._min_shape
        if image_count < min_count or height < min_height or width < min_width:
            limits = zip(self._min_shape, batch.shape, strict=False)
            batch = np.pad(batch, [*((0, max(0, minimum - length)) for minimum, length in limits), (0, 0)], mode="edge")
        edges = self._runner.run(np.ascontiguousarray(batch))
        if edges.shape != (expected_shape := (len(batch), 1, *batch.shape[1:3])):
            raise InputError(f"The model's output has shape {edges.shape}. Expected {expected_shape}.", FIXED_SIZE_HINT)
        # One pass suffices: as unsigned integers, NaN, negative values and values above 1 all exceed the bits of 1.0.
        if edges.view(np.uint32).max() > _FLOAT32_ONE_BITS:
            from edgekit.datasets.edge_maps import validate_edge_map  # It imports SciPy, which is slow.

            edges = validate_edge_map(edges, "The model's output")
        return edges[:image_count, 0, :height, :width]

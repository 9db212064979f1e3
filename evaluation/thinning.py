"""Thresholding and thinning (Guo and Hall, "Parallel thinning with two-subiteration algorithms", CACM 1989)."""

import numpy as np

from edgekit.core.types import Array
from edgekit.evaluation.jit import compile_kernel


def _is_removable(code: int, rotation: int) -> bool:
    """Return whether thinning removes a pixel. The bits of `code` are its 8 neighbors, counterclockwise from east."""
    ring = [bool(code >> (index + rotation) % 8 & 1) for index in range(9)]
    crossing_number = sum(not ring[i] and (ring[i + 1] or ring[i + 2]) for i in (0, 2, 4, 6))
    occupied_pair_count = min(sum(ring[i] or ring[i + 1] for i in range(start, 8, 2)) for start in (0, 1))
    is_preserved = (ring[1] or ring[2] or not ring[7]) and ring[0]
    return crossing_number == 1 and 2 <= occupied_pair_count <= 3 and not is_preserved


# The second subiteration is the first one rotated by 180 degrees.
_REMOVAL_TABLE = np.array([[_is_removable(code, rotation) for code in range(256)] for rotation in (0, 4)])


def thin_levels(levels: Array, threshold_count: int) -> tuple[Array, Array]:
    """Thin `levels > k` for each k from `threshold_count` − 1 down to 0.

    Return the sorted flat indices of the P pixels that remain at any k, and a `threshold_count`×P boolean mask of the
    pixels that remain at each k.
    """
    padded = np.pad(levels, 1)
    pixels = np.flatnonzero(padded)
    pixels = pixels[np.argsort(-padded.flat[pixels].astype(np.int16), kind="stable")]
    prefix_lengths = np.searchsorted(-padded.flat[pixels].astype(np.int64), np.arange(1 - threshold_count, 1))
    active_mask = _thin_prefixes(pixels, prefix_lengths, padded.shape[1], padded.size, _REMOVAL_TABLE)

    active_columns = np.flatnonzero(active_mask.any(axis=0))
    active_columns = active_columns[np.argsort(pixels[active_columns])]
    rows, columns = np.divmod(pixels[active_columns], padded.shape[1])
    return (rows - 1) * levels.shape[1] + columns - 1, active_mask.take(active_columns, axis=1)


@compile_kernel
def _thin_prefixes(pixels: Array, prefix_lengths: Array, stride: int, padded_size: int, removal_table: Array) -> Array:
    """Return a mask with one row per prefix length, true for the `pixels` that remain after thinning that prefix.

    A pixel is tested again only after one of its neighbors is removed.
    """
    neighbor_offsets = np.array([1, 1 - stride, -stride, -1 - stride, -1, stride - 1, stride, stride + 1])
    active_mask = np.zeros((len(prefix_lengths), len(pixels)), np.bool_)
    foreground_mask = np.zeros(padded_size, np.bool_)
    codes = np.zeros(padded_size, np.uint8)
    pending_passes = np.zeros(padded_size, np.uint8)  # Subiterations that have not tested the current neighborhood.
    queue = np.empty(len(pixels), np.int64)
    removed_pixels = np.empty(len(pixels), np.int64)
    candidate_table = removal_table[0] | removal_table[1]

    for row, prefix_length in enumerate(prefix_lengths):
        if row and prefix_length == prefix_lengths[row - 1]:
            active_mask[row] = active_mask[row - 1]
            continue
        for pixel in pixels[:prefix_length]:
            if not foreground_mask[pixel]:
                foreground_mask[pixel] = True
                for direction in range(8):
                    codes[pixel - neighbor_offsets[direction]] |= 1 << direction
        queue_length = 0
        for pixel in pixels[:prefix_length]:
            if candidate_table[codes[pixel]]:
                pending_passes[pixel] = 2
                queue[queue_length] = pixel
                queue_length += 1

        subiteration = 0
        while queue_length:
            next_queue_length = removed_count = 0
            for pixel in queue[:queue_length]:
                pending_passes[pixel] -= 1
                if removal_table[subiteration, codes[pixel]]:
                    foreground_mask[pixel] = False
                    pending_passes[pixel] = 0
                    removed_pixels[removed_count] = pixel
                    removed_count += 1
                elif pending_passes[pixel]:
                    queue[next_queue_length] = pixel
                    next_queue_length += 1
            for pixel in removed_pixels[:removed_count]:
                for direction in range(8):
                    neighbor = pixel - neighbor_offsets[direction]
                    codes[neighbor] &= ~(1 << direction)
                    if foreground_mask[neighbor]:
                        if not pending_passes[neighbor]:
                            queue[next_queue_length] = neighbor
                            next_queue_length += 1
                        pending_passes[neighbor] = 2
            queue_length, subiteration = next_queue_length, 1 - subiteration

        for index in range(prefix_length):
            active_mask[row, index] = foreground_mask[pixels[index]]
    return active_mask

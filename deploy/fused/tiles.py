"""The tile configurations of each kernel. They follow from register counts, and none has been timed on a GPU."""

from edgekit.deploy.fused.program import KernelSource, Tile

_MAX_ACCUMULATORS = 64
"""Per thread. With the taps in flight, more would approach the limit of 255 registers."""
_MAX_TAP_VALUES = 16
"""The activations that a thread loads for one depthwise tap. With 32, a radial block spills."""
_MATRIX_TILES = ((8, 16, 4), (8, 8, 4), (8, 8, 8), (4, 8, 8), (2, 8, 8))
"""Rows, columns and warps, by descending pixels per thread. A larger tile reuses more taps and weights."""


def list_tiles(source: KernelSource) -> list[Tile]:
    """Return the candidate tiles in order of preference. The compiler takes the first that fits the GPU."""
    if "LENGTH" not in source.constants:
        return [Tile(rows=8, columns=32, warp_count=4), Tile(rows=4, columns=32, warp_count=4)]
    tiles = [Tile(rows=rows, columns=columns, warp_count=warp_count) for rows, columns, warp_count in _MATRIX_TILES]
    tiles = [tile for tile in tiles if _count_thread_values(tile, source.constants["LENGTH"]) <= _MAX_ACCUMULATORS]
    if source.function == "run_head":
        return [tile.model_copy(update={"stage_count": count}) for tile in tiles for count in (4, 1)]
    if source.function == "run_block":
        return [
            tile.model_copy(update={"chunk": chunk})
            for chunk in (32, 16)
            for tile in tiles
            if source.constants["SOURCE_CHANNELS"] % chunk == 0 and _count_thread_values(tile, chunk) <= _MAX_TAP_VALUES
        ]
    return tiles


def _count_thread_values(tile: Tile, channel_count: int) -> float:
    return tile.rows * tile.columns * channel_count / (32 * tile.warp_count)

"""The memory layout of activations, which the kernels and the launcher share.

A buffer's axes are (row, channel group, column, channel within the group). One tap of one group is therefore contiguous
across a tile row, for any channel count. The images of a batch are stacked vertically, with a halo of zeros around each
image, so that no tap needs a mask. Kernels never write to the halo.
"""

from typing import Literal

from pydantic import BaseModel

HALO = 16
"""The minimum number of zero pixels on each side of an image, and so the maximum offset of a tap."""
CHANNEL_GROUP = 16
"""The channel count of a group in a feature map. It is the depth of one FP16 tensor core instruction."""
MAX_TILE_SIDE = 32
MAX_CHANNELS = 512
MAX_SIDE = 16384
"""Kernels use 64-bit offsets to a tile and 32-bit offsets within it, which this and `MAX_CHANNELS` keep in range."""
MAX_BATCH = 65535
"""CUDA's limit on the third grid dimension."""

ElementType = Literal["u8", "i8", "fp16", "fp32", "i32"]
ELEMENT_BYTES: dict[ElementType, int] = {"u8": 1, "i8": 1, "fp16": 2, "fp32": 4, "i32": 4}
Level = Literal["image"] | int
"""A resolution: the image's, or that of the layers after this many 2×2 poolings."""


class BufferLayout(BaseModel, frozen=True):
    level: Level
    channel_count: int
    element_type: ElementType
    has_halo: bool = True
    """Without a halo, the buffer is a contiguous N×H×W×C array."""

    @property
    def pixel_bytes(self) -> int:
        return self.channel_count * ELEMENT_BYTES[self.element_type]

    def compute_byte_count(self, batch_size: int, height: int, width: int) -> int:
        """Return the allocation size for the `height` and `width` of this buffer's level."""
        if not self.has_halo:
            return batch_size * height * width * self.pixel_bytes
        # A partial tile also loads the taps of its pixels outside the image, and discards the results.
        row_count = batch_size * (height + HALO) + HALO + MAX_TILE_SIDE + 1
        return row_count * round_up(width + HALO, HALO) * self.pixel_bytes


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def round_up_channels(channel_count: int) -> int:
    """Return the length of a register tile that holds `channel_count` channels. Triton requires a power of two."""
    return max(CHANNEL_GROUP, 1 << (channel_count - 1).bit_length())

"""Limits on the image size."""

from edgekit.core.errors import InputError

MAX_PIXELS = 64_000_000
MAX_UNTILED_PIXELS = 9_000_000
"""The limit where tiling is impossible: scoring, and an engine's optimization profile. A 4K frame is within it."""


def check_image_size(height: int, width: int, source: object, max_pixels: int = MAX_PIXELS) -> None:
    """Raise `InputError` if `height` × `width` exceeds `max_pixels`. `source` identifies the image in the message."""
    if height * width > max_pixels:
        raise InputError(
            f"{source} is {height}x{width}, which exceeds the limit of {max_pixels:,} pixels.", "Use a smaller size."
        )

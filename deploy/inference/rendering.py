"""Rendering of an edge map as an image, as SVG or as JSON."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.images import convert_to_uint8, encode_png, is_generated_png
from edgekit.core.option_names import format_option
from edgekit.core.types import Array, Float32Array, UInt8Array
from edgekit.deploy.postprocessing import binarize_edges, require_threshold, thin_edges
from edgekit.options.inference import STYLES, THRESHOLD_STYLES

OVERLAY_COLOR = (255, 32, 32)
POLYLINE_FORMAT_VERSION = 1
_FILE_PREFIXES = {"svg": "<!-- Generator: edgekit -->\n", "json": '{"generator": "edgekit"'}


@dataclass(frozen=True)
class EdgeRenderer:
    style: str = "probability"
    bits: int = 8
    threshold: float | None = None
    """The minimum edge probability of `THRESHOLD_STYLES`."""

    def __post_init__(self) -> None:
        if self.style not in STYLES:
            raise InputError(f"{format_option('style')} is {self.style!r}, but one of {', '.join(STYLES)} is expected.")
        if self.bits != 8 and (self.bits, self.style) != (16, "probability"):
            raise InputError(
                f"{format_option('bits')} is {self.bits} with {format_option('style', self.style)}, "
                "but 8 is expected, or 16 for probabilities."
            )
        if self.style in THRESHOLD_STYLES:
            require_threshold(self.threshold)

    @property
    def suffix(self) -> str:
        return f".{self.style}" if self.style in _FILE_PREFIXES else ".png"

    def render_edges(self, image: UInt8Array, edges: Float32Array) -> Array:
        """Return H×W×3 RGB for the overlay style and H×W grayscale otherwise, as uint8 or, for 16 bits, uint16."""
        if self.style == "probability":
            return convert_to_uint8(edges) if self.bits == 8 else np.rint(edges * 65535).astype(np.uint16)
        if self.style == "overlay":
            alpha = edges[..., None]
            return (image * (1 - alpha) + np.array(OVERLAY_COLOR, np.float32) * alpha + 0.5).astype(np.uint8)
        if self.style == "thin":
            return thin_edges(edges)
        return binarize_edges(edges, require_threshold(self.threshold)) * np.uint8(255)

    def encode_edges(self, image: UInt8Array, edges: Float32Array) -> bytes:
        """Return the content of a file with `suffix`."""
        if self.suffix == ".png":
            return encode_png(self.render_edges(image, edges))

        from edgekit.deploy.polylines import trace_polylines  # It imports OpenCV, which is slow.

        height, width = edges.shape
        polylines = [polyline.tolist() for polyline in trace_polylines(self.render_edges(image, edges) > 0)]
        if self.style == "svg":
            return _format_svg(polylines, height, width).encode()
        header = {"generator": "edgekit", "format": POLYLINE_FORMAT_VERSION, "height": height, "width": width}
        return json.dumps({**header, "threshold": self.threshold, "polylines": polylines}).encode()

    def is_generated_file(self, path: Path) -> bool:
        if self.suffix == ".png":
            return is_generated_png(path)
        prefix = _FILE_PREFIXES[self.style].encode()
        with path.open("rb") as stream:
            return stream.read(len(prefix)) == prefix


def _format_svg(polylines: list[list[list[int]]], height: int, width: int) -> str:
    """The view box is offset by half a pixel, because the coordinates are those of pixel centers."""
    elements = "".join(f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}"/>\n' for points in polylines)
    return (
        f'{_FILE_PREFIXES["svg"]}<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="-0.5 -0.5 {width} {height}" fill="none" stroke="black" stroke-linecap="round" '
        f'stroke-linejoin="round">\n{elements}</svg>\n'
    )

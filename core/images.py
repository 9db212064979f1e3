"""Image decoding and encoding."""

import io
import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.ImageFile import ImageFile as ImageFileBase
from PIL.PngImagePlugin import PngInfo

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, list_files, make_cache_key
from edgekit.core.limits import MAX_PIXELS, MAX_UNTILED_PIXELS, check_image_size
from edgekit.core.pixel_range import InputRange as InputRange
from edgekit.core.pixel_range import scale_to_uint8
from edgekit.core.types import Array, Float32Array, UInt8Array

logger = logging.getLogger(__name__)

JPEG_SUFFIXES = frozenset({".jfif", ".jpe", ".jpeg", ".jpg"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | {
    *(".apng", ".avif", ".bmp", ".dds", ".dib", ".gif", ".j2k", ".jp2", ".jpx", ".mpo", ".pbm", ".pcx", ".pfm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".qoi", ".ras", ".sgi", ".tga", ".tif", ".tiff", ".webp"),
}
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef", ".psd"}
)
CHANNEL_SHAPES = ((), (1,), (2,), (3,), (4,))


@dataclass(frozen=True)
class ImageFile:
    """An image file with the range to read it with. It can be passed wherever a path is accepted."""

    path: Path
    input_range: InputRange | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def compute_hash(self) -> str:
        """Return a digest of the file's content and the range."""
        sha256 = compute_sha256(self.path)
        return make_cache_key(sha256, self.input_range) if self.input_range else sha256


ImageSource = Path | ImageFile


def list_images(directory: Path) -> list[Path]:
    """Return the sorted image files in `directory`. Raise `InputError` if there are none."""
    paths = find_images(directory) if directory.is_dir() else []
    if not paths:
        raise InputError(
            f"{directory} contains no images. Expected a directory of {', '.join(sorted(IMAGE_SUFFIXES))} files."
        )
    return paths


def find_images(directory: Path) -> list[Path]:
    """Return the sorted image files in `directory`, and log those in a format that cannot be decoded."""
    if skipped_paths := list_files(directory, UNSUPPORTED_IMAGE_SUFFIXES):
        logger.warning(
            f"Skipping {len(skipped_paths)} images in unsupported formats, starting with {skipped_paths[0]}. "
            "Convert them to PNG or TIFF."
        )
    return list_files(directory, IMAGE_SUFFIXES)


def read_image(source: ImageSource, max_pixels: int = MAX_PIXELS) -> UInt8Array:
    """Return H×W×3 RGB with the EXIF orientation applied. `convert_array` defines the range and alpha rules."""
    input_range = source.input_range if isinstance(source, ImageFile) else None
    return convert_array(decode_image(Path(source), max_pixels), input_range, str(source))


def convert_pil_image(image: Image.Image, input_range: InputRange | None = None) -> UInt8Array:
    """Return H×W×3 RGB, as `read_image` does for a file."""
    description = str(getattr(image, "filename", "") or "The image")
    with _report_decoding_errors(description):
        return convert_array(_extract_pixels(image), input_range, description)


def convert_array(array: Array, input_range: InputRange | None = None, description: str = "The image") -> UInt8Array:
    """Return H×W×3 RGB from H×W, or from H×W×C with gray, gray and alpha, RGB or RGBA channels, of any numeric dtype.

    Alpha is composited over white. Without `input_range`, values must be uint8, floats from 0 to 1, or integers that
    use the 16-bit range: anything else raises `InputError`, naming `description`. RGB uint8 may be returned uncopied.
    """
    if array.dtype.kind not in "buif" or not array.size or array.ndim < 2 or array.shape[2:] not in CHANNEL_SHAPES:
        raise InputError(
            f"{description} has shape {array.shape} and dtype {array.dtype}. "
            "Expected a non-empty numeric array of HxW, or of HxWxC with 1 to 4 channels."
        )
    pixels = scale_to_uint8(*split_alpha(array), input_range, description)
    return np.ascontiguousarray(pixels) if pixels.shape[2] == 3 else np.repeat(pixels, 3, axis=2)


def split_alpha(array: Array) -> tuple[Array, Array | None]:
    """Return the H×W×1 or H×W×3 color channels of an H×W or H×W×C array, and its H×W alpha channel if it has one."""
    array = np.atleast_3d(array)
    return (array, None) if array.shape[2] % 2 else (array[..., :-1], array[..., -1])


def decode_image(path: Path, max_pixels: int) -> Array:
    """Return the upright H×W or H×W×C pixels, at the file's bit depth and with its alpha."""
    with _report_decoding_errors(str(path)), Image.open(path) as image:
        check_image_size(image.height, image.width, path, max_pixels)
        if _has_second_frame(image):
            raise InputError(f"{path} has several frames or pages. Expected one image.", "Save each as its own file.")
        return _extract_pixels(image)


def read_grayscale(path: Path) -> Array:
    """Return H×W float64 with white at 1, at the file's full bit depth. Color is reduced to the channel maximum."""
    pixels = split_alpha(decode_image(path, MAX_UNTILED_PIXELS))[0].max(axis=2)
    full_scale = 255 if pixels.dtype == np.uint8 else 1 if pixels.dtype.kind == "f" else 65535
    grayscale: Array = pixels.astype(np.float64) / full_scale
    return grayscale


def encode_png(pixels: Array) -> bytes:
    """Return a PNG of uint8 or uint16 `pixels`, with the `Software` tag that `is_generated_png` checks."""
    stream, metadata = io.BytesIO(), PngInfo()
    metadata.add_text("Software", "edgekit")
    Image.fromarray(pixels).save(stream, "PNG", compress_level=1, compress_type=zlib.Z_RLE, pnginfo=metadata)
    return stream.getvalue()


def is_generated_png(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == "edgekit"
    except OSError:
        return False


def convert_to_uint8(probabilities: Float32Array) -> UInt8Array:
    return np.rint(probabilities * 255).astype(np.uint8)


@contextmanager
def _report_decoding_errors(description: str) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{description} cannot be read as an image ({error}).", "Replace or remove it.") from error


def _has_second_frame(image: Image.Image) -> bool:
    """Return whether the file is an animation or a stack. Thumbnails and a phone's depth maps do not count."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    has_same_size = image.size == size
    image.seek(0)
    return has_same_size


def _extract_pixels(image: Image.Image) -> Array:
    """Return the result of `decode_image` for an open image, which is not modified."""
    deep_color_path = _find_deep_color_file(image)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    pixels = np.array(image)
    if deep_color_path is None:
        return pixels
    import cv2

    color = cv2.imdecode(np.fromfile(deep_color_path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB)
    if color is None:
        raise ValueError("unsupported 16-bit color encoding")
    return np.dstack([color, pixels[..., 3:] * np.uint16(257)])


def _find_deep_color_file(image: Image.Image) -> str | None:
    """Return the file of an undecoded image with 16-bit color channels, of which Pillow keeps only the high byte."""
    if not (isinstance(image, ImageFileBase) and image.tile and image.filename and image.mode in ("RGB", "RGBA")):
        return None
    depth_marker = {"PNG": ";16", "TIFF": ";16", "PPM": "65535"}.get(image.format or "")
    decoder_arguments = image.tile[0].args
    arguments = decoder_arguments[:2] if isinstance(decoder_arguments, tuple) else decoder_arguments
    return os.fsdecode(image.filename) if depth_marker and depth_marker in str(arguments) else None

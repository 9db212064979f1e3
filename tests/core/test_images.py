import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from edgekit.core.errors import InputError
from edgekit.core.files import write_atomically
from edgekit.core.images import IMAGE_SUFFIXES, ImageFile, convert_array, convert_pil_image, list_images, read_image

RGB = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
GRAY = RGB[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
ALPHA = np.tile(np.uint8([0, 255, 128, 255, 255]), (40, 10))


@pytest.mark.parametrize(
    "dtype, offset, gain",
    [
        ("uint16", 0, 1),
        ("uint16", 0, 4),
        ("uint16", 0, 16),
        ("uint16", 0, 64),
        ("uint16", 29_000, 10),
        ("int32", 0, 1),
        ("int32", -1000, 1000),
        ("float32", 0, 1),
        ("float32", -1, 2 / 255),
    ],
)
def test_read_image_requires_input_range_for_ambiguous_values(tmp_path, dtype, offset, gain):
    path = tmp_path / "deep.tif"
    Image.fromarray(GRAY.astype(dtype) * gain + offset).save(path)
    with pytest.raises(InputError, match=r"deep\.tif.*ambiguous.*input_range"):
        read_image(path)
    np.testing.assert_array_equal(read_image(ImageFile(path, (offset, offset + 255 * gain))), GRAY_AS_RGB)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
def test_read_image_keeps_low_byte_of_16_bit_color(tmp_path, suffix):
    path = tmp_path / f"deep{suffix}"
    cv2.imwrite(str(path), RGB[..., ::-1].astype(np.uint16) * 16)
    with pytest.raises(InputError, match=r"input_range=\(0, 4095\)"):
        read_image(path)
    np.testing.assert_array_equal(read_image(ImageFile(path, (0, 4080))), RGB)
    with Image.open(path) as image:
        np.testing.assert_array_equal(convert_pil_image(image, (0, 4080)), RGB)


def test_read_image_applies_orientation_and_alpha_to_16_bit_color(tmp_path):
    exif, rgba = Image.Exif(), np.dstack([RGB, ALPHA])
    exif[ExifTags.Base.Orientation] = 6
    metadata = [cv2.IMAGE_METADATA_EXIF], [np.frombuffer(exif.tobytes()[6:], np.uint8)]
    cv2.imwriteWithMetadata(str(tmp_path / "a.png"), np.rot90(rgba)[..., [2, 1, 0, 3]] * np.uint16(257), *metadata)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), convert_array(rgba))


def test_convert_array_ignores_hot_pixel_when_inferring_range():
    pixels = RGB.astype(np.uint16) * 16
    pixels[0, 0] = 65535
    with pytest.raises(InputError, match="ambiguous"):
        convert_array(pixels)


@pytest.mark.parametrize("dtype, gain", [("uint8", 1), ("uint16", 257), (">u2", 257), ("int64", 257), ("f4", 1 / 255)])
@pytest.mark.parametrize("color", [RGB, GRAY, GRAY // 16])
def test_convert_array_composites_alpha_over_white(color, dtype, gain):
    expected = np.broadcast_to(np.atleast_3d(color), RGB.shape)
    np.testing.assert_array_equal(convert_array((color * np.float64(gain)).astype(dtype)), expected)
    opacity = ALPHA[..., None] / 255
    actual = convert_array((np.dstack([color, ALPHA]) * np.float64(gain)).astype(dtype))
    np.testing.assert_allclose(actual, expected * opacity + 255 * (1 - opacity), atol=0.51)


def test_read_image_composites_transparent_palette_entry(tmp_path):
    image = Image.fromarray(ALPHA // 255).convert("P")
    image.putpalette([9, 9, 9, 200, 0, 0])
    image.save(tmp_path / "a.png", transparency=0)
    assert read_image(tmp_path / "a.png")[0, :2].tolist() == [[255, 255, 255], [200, 0, 0]]


@pytest.mark.parametrize("input_range, gain", [((0, 4095), 1), ((0, 1), 1), ((-1, 100), 1), ((0, 85), 3)])
def test_convert_array_applies_only_8_bit_range_to_uint8(input_range, gain):
    np.testing.assert_array_equal(convert_array(RGB, input_range), (RGB.astype(int) * gain).clip(0, 255))


@pytest.mark.parametrize(
    "array, cause",
    [
        (np.where(ALPHA, GRAY / 255, np.nan), "NaN"),
        (np.dstack([RGB, ALPHA * 0]), "fully transparent"),
        (RGB.transpose(2, 0, 1), "1 to 4 channels"),
        (RGB[:0], "non-empty"),
        (RGB.astype(complex), "complex"),
    ],
)
def test_convert_array_rejects_invalid_array(array, cause):
    with pytest.raises(InputError, match=f"Frame 3 .*{cause}"):
        convert_array(array, (0, 1), "Frame 3")


def test_list_images_returns_decodable_formats_and_logs_others(tmp_path, caplog):
    assert {".jfif", ".avif", ".gif", ".jp2"} <= IMAGE_SUFFIXES
    for suffix in IMAGE_SUFFIXES - {".ras"}:  # Pillow cannot write Sun raster files.
        Image.new("RGB", (16, 16), "gray").save(tmp_path / f"a{suffix.upper()}")
    (tmp_path / "b.heic").touch()
    images = list(map(read_image, list_images(tmp_path)))
    np.testing.assert_allclose(images, np.full((len(IMAGE_SUFFIXES) - 1, 16, 16, 3), 128), atol=3)
    assert "b.heic" in caplog.text


@pytest.mark.parametrize("name", ["a" * 251 + ".png", "画" * 83 + ".png", "a." + "b" * 253], ids=len)
def test_write_atomically_accepts_longest_file_name(tmp_path, name):
    write_atomically(tmp_path / name, b"content")
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["stack.tif", "animation.gif", "animation.png"])
def test_read_image_rejects_several_frames(tmp_path, name):
    Image.new("L", (16, 16), 10).save(tmp_path / name, save_all=True, append_images=[Image.new("L", (16, 16), 200)])
    with pytest.raises(InputError, match="several frames"):
        read_image(tmp_path / name)


def test_read_image_ignores_tiff_thumbnail(tmp_path):
    Image.new("L", (16, 16), 10).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (4, 4), 200)])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), np.full((16, 16, 3), 10))

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from fakes.video_files import return_red_channel
from PIL import ExifTags, Image
from scipy import ndimage

from edgekit.core.errors import InputError
from edgekit.core.images import convert_to_uint8, read_image
from edgekit.core.onnx_model import set_metadata
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.inference.images import infer_images
from edgekit.deploy.inference.rendering import EdgeRenderer

IMAGE = make_synthetic_sample(0, 48, 64)[0]
PIL_IMAGE = Image.fromarray(IMAGE)


def test_read_image_converts_every_mode_to_upright_rgb(tmp_path):
    gray_image, palette_image, exif = PIL_IMAGE.convert("L"), PIL_IMAGE.quantize(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    cases = {
        "alpha.png": (PIL_IMAGE.convert("RGBA"), {}, PIL_IMAGE),
        "gray.png": (gray_image, {}, gray_image),
        "uint16.png": (Image.fromarray(np.array(gray_image, np.uint16) * 257), {}, gray_image),
        "palette.png": (palette_image, {}, palette_image),
        "cmyk.tif": (PIL_IMAGE.convert("CMYK"), {}, PIL_IMAGE),
        "rotated.png": (PIL_IMAGE.rotate(90, expand=True), {"exif": exif}, PIL_IMAGE),
    }
    for name, (image, save_options, expected) in cases.items():
        image.save(tmp_path / name, **save_options)
        np.testing.assert_array_equal(read_image(tmp_path / name), expected.convert("RGB"), name)


def test_infer_processes_valid_images_and_reports_invalid_ones(run_cli, quantized_workspace):
    model_path, input_directory = quantized_workspace / "model.onnx", Path("images")
    input_directory.mkdir()
    for name in ("a.png", "a.bmp", "Ünï [b].PNG"):
        PIL_IMAGE.save(input_directory / name)
    (input_directory / "corrupt.jpg").write_text("not an image")
    (input_directory / "Thumbs.db").write_text("not an image")
    Image.new("1", (9000, 9000)).save(input_directory / "oversized.png")
    result = run_cli("infer", model_path, input_directory, "--out", "maps", "--json", expected_status=2)
    stderr = result.stderr
    assert (result.json["status"], result.json["maps"]) == ("error", 3) and "corrupt.jpg" in result.json["message"]
    assert "corrupt.jpg" in stderr and "oversized.png" in stderr and "9000x9000" in stderr
    assert sorted(path.name for path in Path("maps").iterdir()) == ["a.bmp.png", "a.png.png", "Ünï [b].png"]
    np.testing.assert_array_equal(Image.open("maps/a.bmp.png"), convert_to_uint8(EdgeDetector(model_path)(IMAGE)))


def test_infer_overwrites_only_generated_images(run_cli, quantized_workspace):
    command = ("infer", quantized_workspace / "model.onnx")
    PIL_IMAGE.save("a.png")
    PIL_IMAGE.save("a.bmp")
    assert "overwrite an input" in run_cli(*command, "a.png", "--out", ".", "--force", expected_status=2).stderr
    assert "a.png already exists" in run_cli(*command, "a.bmp", "--out", ".", expected_status=2).stderr
    np.testing.assert_array_equal(read_image(Path("a.png")), IMAGE)
    for _ in range(2):
        run_cli(*command, "a.png", "--out", "maps")


def test_infer_renders_each_style_and_applies_tta(run_cli, quantized_workspace):
    image, boundary = make_synthetic_sample(3, 96, 128)
    Image.fromarray(image).save("a.png")

    def run_inference(*options):
        run_cli("infer", quantized_workspace / "model.onnx", "a.png", *options)
        return np.array(Image.open("edges/a.png"))

    detector = EdgeDetector(quantized_workspace / "model.onnx")
    edges, thin, binary = detector(image), run_inference("--style", "thin"), run_inference("--style", "Binary")
    np.testing.assert_allclose(run_inference("--bits", 16) / 65535, edges, atol=1e-5)
    assert (thin > 128).sum() < 0.8 * (edges > 0.5).sum()
    assert set(binary.flat) == {0, 255} and thin[binary > 0].min() >= 255 * detector.threshold
    assert ndimage.binary_dilation(boundary, iterations=2)[binary > 0].mean() > 0.9
    overlay = run_inference("--style", "overlay").astype(int)
    assert np.abs(overlay - image)[edges < 0.01].max() <= 3 and overlay[edges > 0.9][:, 0].min() > 220
    flipped_edges = detector(image[:, ::-1])[:, ::-1]
    np.testing.assert_allclose(run_inference("--flip") / 255, (edges + flipped_edges) / 2, atol=0.003)
    assert 0 < np.abs(run_inference("--scales", "0.5; 1") / 255 - edges).mean() < 0.1


def test_infer_images_writes_output_file_for_one_image(tmp_path):
    PIL_IMAGE.save(source := tmp_path / "a.png")
    infer_images(return_red_channel, source, tmp_path / "result.PNG", EdgeRenderer())
    np.testing.assert_array_equal(Image.open(tmp_path / "result.PNG"), IMAGE[..., 0])
    for invalid_source, name in ((source, "b.jpg"), (source, "b.svg"), (tmp_path, "b.png")):
        with pytest.raises(InputError, match="Expected a directory"):
            infer_images(return_red_channel, invalid_source, tmp_path / name, EdgeRenderer())


def test_infer_images_continues_after_long_name_and_unwritable_output(tmp_path):
    for name in ("a.png", "é" * 125 + ".png", "é" * 125 + ".bmp", "z.png"):
        PIL_IMAGE.save(tmp_path / name)
    (tmp_path / "maps/a.png").mkdir(parents=True)
    result = infer_images(return_red_channel, tmp_path, tmp_path / "maps", EdgeRenderer(), force=True)
    assert len(set(result.written_paths)) == 3 and len(result.failures) == 1 and "a.png" in result.failures[0]


def test_infer_images_writes_same_polylines_as_svg_and_json(tmp_path):
    image = np.zeros((20, 30), np.uint8)
    image[:, 7] = 255
    Image.fromarray(image).save(source := tmp_path / "a.png")
    for style in ("svg", "json") * 2:
        infer_images(return_red_channel, source, tmp_path, EdgeRenderer(style, threshold=0.3))
    content, svg = json.loads((tmp_path / "a.json").read_text()), ElementTree.parse(tmp_path / "a.svg").getroot()
    assert (content["height"], content["width"], content["polylines"]) == (20, 30, [[[7, 0], [7, 19]]])
    assert (svg.get("height"), svg.get("width"), [line.get("points") for line in svg]) == ("20", "30", ["7,0 7,19"])
    (tmp_path / "a.json").write_text('{"shapes": []}')
    with pytest.raises(InputError, match="already exists"):
        infer_images(return_red_channel, source, tmp_path, EdgeRenderer("json", threshold=0.3))


def test_infer_reads_input_range_from_option_or_model(run_cli, fp32_model):
    Image.fromarray(IMAGE[..., 0] * np.uint16(16)).save("deep.png")
    onnx.save(fp32_model, "plain.onnx")
    set_metadata(fp32_model, input_range=json.dumps([0, 4080]))
    onnx.save(fp32_model, "ranged.onnx")
    assert "--input-range" in run_cli("infer", "plain.onnx", "deep.png", expected_status=2).stderr
    expected = convert_to_uint8(EdgeDetector("plain.onnx")(IMAGE[..., 0]))
    for name, options in (("plain", ("--input-range", "0,4080")), ("ranged", ())):
        result = run_cli("infer", f"{name}.onnx", "deep.png", "--out", f"{name}.png", "--json", *options)
        assert result.json["status"] == "ok"
        np.testing.assert_allclose(Image.open(f"{name}.png"), expected, atol=1)

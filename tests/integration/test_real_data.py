"""The official checkpoints and BSDS500, found through EDGEKIT_TEST_DATA."""

import itertools

import numpy as np
import pytest
import torch
from support import compute_rms, create_detector

from edgekit.calibration.fp16 import quantize_fp16
from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16, emulate_fp16_rounding
from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256
from edgekit.core.images import list_images, read_image
from edgekit.deploy.hardware.gpu import find_gpu
from edgekit.deploy.tiling import run_tiled
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.onnx_export import export_onnx
from edgekit.models.pidinet.pretrained import PRETRAINED
from edgekit.models.pidinet.reparameterization import reparameterize_model
from edgekit.options.checkpoint import CheckpointOverrides


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_checkpoint_matches_reference_output(real_data, name):
    path, image = real_data / f"checkpoints/table5_{name}.pth", read_image(real_data / "reference-outputs/input.png")
    assert compute_sha256(path) == PRETRAINED[name].sha256
    model, expected = load_checkpoint(path), np.load(real_data / "reference-outputs/edges.npz")[path.stem]
    graph = export_onnx(model)
    for detect in (
        model.detect,
        reparameterize_model(model).detect,
        create_detector(graph),
        create_detector(graph, "openvino"),
    ):
        np.testing.assert_allclose(detect(image), expected, rtol=0, atol=1e-4)
    np.testing.assert_allclose(
        create_detector(graph)(image[:37, :90]), model.detect(image[:37, :90]), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("name, order", [("pidinet", "baseline"), ("baseline", "carv4")])
def test_load_checkpoint_rejects_wrong_pdc_order(real_data, name, order):
    with pytest.raises(InputError, match="finds no edges"):
        load_checkpoint(real_data / f"checkpoints/table5_{name}.pth", CheckpointOverrides(pdc=order))


def test_controlnet_preprocessing_is_bgr_without_mean(real_data):
    path, image = real_data / "checkpoints/table5_pidinet.pth", read_image(real_data / "reference-outputs/input.png")
    imagenet_model, controlnet_model = (
        load_checkpoint(path),
        load_checkpoint(path, CheckpointOverrides(preprocess="controlnet")),
    )
    # The input for which the ImageNet normalization yields BGR/255.
    equivalent_input = (
        torch.tensor(image[None, ..., ::-1] / 255, dtype=torch.float32) * imagenet_model.std + imagenet_model.mean
    )
    expected = imagenet_model(equivalent_input)[0, -1].sigmoid().detach()
    np.testing.assert_allclose(create_detector(export_onnx(controlnet_model))(image), expected, rtol=0, atol=2e-4)


def test_tiled_output_matches_untiled_output(real_data):
    graph = export_onnx(load_checkpoint(real_data / "checkpoints/table5_pidinet-tiny.pth"))
    images = map(read_image, list_images(real_data / "BSDS500/data/images/val"))
    image = np.hstack([image[:320, :320] for image in itertools.islice(images, 5)])
    detect = create_detector(graph, "openvino")
    assert np.abs(run_tiled(detect, image, (768, 768)) - detect(image)).max() < 0.05


def test_eval_matches_matlab_benchmark(run_cli, real_data):
    sample = real_data / "benchmark-sample"
    result = run_cli("eval", sample / "png", "--data", sample, "--thresholds", 5, "--no-nms", "--json").json
    expected = np.loadtxt(sample / "expected/eval_bdry.txt")
    assert [result[key] for key in ("ods", "ois", "ap")] == pytest.approx(expected[[3, 6, 7]], abs=3e-4)


@pytest.mark.parametrize("name", ["pidinet", "baseline"])
def test_fp16_does_not_overflow_on_high_contrast_patterns(real_data, name):
    graph = export_onnx(load_checkpoint(real_data / f"checkpoints/table5_{name}.pth"))
    fp16_graph = quantize_fp16(graph, list_images(real_data / "BSDS500/data/images/train")[:8])
    rescaled, unscaled = (
        create_detector(emulate_fp16_rounding(model), "onnxruntime-literal")
        for model in (fp16_graph, convert_to_fp16(graph))
    )
    rows, columns = np.indices((128, 128))
    planes = [(rows // step + columns // step) % 2 for step in (1, 2, 4, 8, 16)] + [rows // 4 % 2, rows * 0 + 1]
    images = [np.uint8(255 * plane)[..., None].repeat(3, axis=2) for plane in planes]
    images.append(np.random.default_rng(0).integers(2, size=(128, 128, 3), dtype=np.uint8) * 255)
    reference = create_detector(graph)
    assert all(compute_rms(rescaled(image), reference(image)) < 0.02 for image in images)
    assert not all(np.isfinite(unscaled.runner.run(image[None])).all() for image in images)


def test_export_quantize_bench_reproduce_published_score(run_cli, real_data, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("EDGEKIT_DATA", str(real_data / "BSDS500"))
    run_cli("export", real_data / "checkpoints/table5_pidinet-tiny-l.pth")
    stages = run_cli("quantize", "--int8", "--json").json["stages"]
    assert [stage["status"] for stage in stages[1:3]] == ["passed", "passed"]
    published = np.loadtxt(real_data / "published-curves/PiDiNet-Tiny-L_bdry.txt")
    assert stages[0]["accuracy"]["ods"] == pytest.approx(published[2], abs=7e-4)
    assert stages[0]["accuracy"]["ois"] == pytest.approx(published[5], abs=1e-3)
    assert stages[2]["accuracy"]["ods"] > 0.78 and stages[3]["name"] == "model.plan"
    has_gpu = find_gpu() is not None
    assert stages[3]["status"] == ("passed" if has_gpu else "unchecked")
    run_cli("bench", "--engine", "model.plan", expected_status=0 if has_gpu else 4)

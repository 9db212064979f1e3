import shutil
from pathlib import Path

import onnx
import pytest
from fakes import fake_gpu
from PIL import Image
from support import CHECKPOINT, degrade_model

from edgekit.deploy import EdgeDetector

pytestmark = pytest.mark.usefixtures("small_crops", "without_tensorrt")


@pytest.fixture
def unlabeled_dataset(run_cli, synthetic_dataset):
    shutil.copytree(synthetic_dataset / "images", "frames/images")
    return "frames"


def test_stages_gate_on_agreement_without_labels(run_cli, unlabeled_dataset):
    exported = run_cli("export", CHECKPOINT, "--data", unlabeled_dataset, "--images", 10, "--strict")
    assert "Agreement" in exported.stdout and 0.1 < EdgeDetector("model.onnx").threshold < 0.9
    quantized = run_cli("quantize", "--int8", "--method", "percentile", "--images", 10, "--json").json["stages"][2]
    assert quantized["status"] == "passed" and "ods" not in quantized["accuracy"]
    assert quantized["drift"]["total"] == pytest.approx(quantized["accuracy"]["agreement"] - 1, abs=1e-3)
    assert quantized["drift"]["stage"] < 0 and EdgeDetector("model.int8.onnx").threshold
    pruned = run_cli("prune", "--ratio", 0.6, "--minutes", 0, "--images", 10, "--max-drift", 0.01, expected_status=3)
    assert "agreement" in pruned.stderr
    run_cli("report", expected_status=3)
    page = Path("report.html").read_text().partition('<div class="charts">')[0]
    assert "ODS" not in exported.stdout + pruned.stdout + pruned.stderr + page


def test_agreement_gate_rejects_images_without_edges(run_cli, workspace_copy):
    Path("blank").mkdir()
    for index in range(6):
        Image.new("RGB", (64, 64), "gray").save(f"blank/{index}.png")
    run_cli("eval", "model.onnx", "model.int8.onnx", "--data", "blank", "--max-drift", 0.1, expected_status=2)


@pytest.mark.parametrize("has_labels", [True, False])
def test_eval_with_max_drift_is_a_gate(run_cli, workspace_copy, fp32_model, unlabeled_dataset, has_labels):
    onnx.save(degrade_model(fp32_model), "degraded.onnx")
    options = ["--images", 4, "--max-drift", 0.05, "--json", *([] if has_labels else ["--data", unlabeled_dataset])]
    passed = run_cli("eval", "model.onnx", "model.int8.onnx", *options).json
    assert passed["status"] == "passed" and ("ods" in passed, "agreement" in passed) == (has_labels, not has_labels)
    failed = run_cli("eval", "model.onnx", "degraded.onnx", *options, expected_status=3).json
    assert failed["status"] == "failed" and failed["targets"][1]["drift"] < -0.05
    run_cli("eval", "model.onnx", "model.int8.onnx", *options, "--strict", expected_status=3)


def test_copy_gated_with_another_metric_has_unknown_total(run_cli, quantized_workspace, unlabeled_dataset, monkeypatch):
    shutil.copy(quantized_workspace / "model.int8.onnx", "copy.onnx")
    fake_gpu.install_fake_gpu(monkeypatch)
    engine = run_cli("build", "copy.onnx", "--data", unlabeled_dataset, "--images", 10, "--json").json["stages"][-1]
    assert (engine["status"], engine["drift"]["total"]) == ("passed", None)
    assert "an agreement of" in run_cli("report").stdout


def test_partly_labeled_dataset_scores_labels_and_calibrates_on_the_rest(run_cli, synthetic_dataset, monkeypatch):
    shutil.copytree(synthetic_dataset / "images/test", "data/images")
    shutil.copytree(synthetic_dataset / "labels/test", "data/labels")
    for path in sorted(Path("data/labels").iterdir())[10:]:
        path.unlink()
    assert "ods" in run_cli("export", CHECKPOINT, "--data", "data", "--json").json["stages"][-1]["accuracy"]
    calibration_names = []

    def quantize_fp16(model, images):
        calibration_names.extend(Path(image).stem for image in images)
        return model

    monkeypatch.setattr("edgekit.pipeline.stages.quantize.quantize_fp16", quantize_fp16)
    run_cli("quantize", "--fp16")
    assert set(map(str, range(310, 340))) <= set(calibration_names)

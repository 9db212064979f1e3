import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    CHECKPOINT,
    degrade_model,
    modify_initializers,
    read_model_files,
)

from edgekit.calibration.int8 import QuantizationResult
from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16
from edgekit.calibration.transforms.low_rank import LowRankResult
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.evaluation.metrics import Scores
from edgekit.models.pidinet import onnx_export, pdc
from edgekit.options.evaluation import EvaluationConfig
from edgekit.pipeline.gates.budgets import compute_drift, find_budget_violation
from edgekit.pipeline.gates.scorers import Comparison
from edgekit.pipeline.workspace.manifest import Drift

pytestmark = pytest.mark.usefixtures("small_crops", "without_tensorrt")


def test_export_gate_rejects_wrong_reparameterization(run_cli, tmp_path, monkeypatch):
    original = pdc.PixelDifferenceConv.compute_vanilla_kernel
    monkeypatch.setattr(pdc.PixelDifferenceConv, "compute_vanilla_kernel", lambda layer: original(layer) * 1.01)
    assert "differs from the checkpoint's" in run_cli("export", CHECKPOINT, "--no-check", expected_status=3).stderr
    assert list(read_model_files(tmp_path)) == ["model.rejected.onnx"]


def test_export_gate_rejects_ods_loss(run_cli, tmp_path, monkeypatch):
    original = onnx_export.export_onnx
    monkeypatch.setattr(onnx_export, "export_onnx", lambda model: degrade_model(original(model)))
    monkeypatch.setattr("edgekit.pipeline.stages.export.PARITY_TOLERANCE", 1)
    assert "ODS" in run_cli("export", CHECKPOINT, "--max-drift", 0.9, expected_status=3).stderr
    assert list(read_model_files(tmp_path)) == ["model.rejected.onnx"]


def test_prune_gate_rejects_high_ratio_until_max_drift_accepts_it(run_cli, workspace_copy):
    high_ratio = ("--ratio", 0.6, "--minutes", 0)
    run_cli("run", CHECKPOINT, *high_ratio, expected_status=3)
    assert {"model.pruned.rejected.pth", "model.pruned.rejected.onnx"} <= set(read_model_files(workspace_copy))
    assert not (workspace_copy / "model.pruned.onnx").exists()
    assert "Do not ship" in (workspace_copy / "report.html").read_text()
    assert "Starting from model.onnx" in run_cli("quantize", "--int8").stderr
    run_cli("quantize", "model.pruned.rejected.onnx", "--int8", expected_status=2)
    run_cli("prune", *high_ratio, "--no-check", expected_status=3)

    weights = (workspace_copy / "model.pruned.rejected.pth").read_bytes()
    run_cli("prune", *high_ratio, "--max-drift", 0.9)
    assert (workspace_copy / "model.pruned.pth").read_bytes() == weights
    assert not list(workspace_copy.glob("*rejected*"))
    accepted = (workspace_copy / "model.pruned.onnx").read_bytes()
    run_cli("prune", *high_ratio, expected_status=3)
    assert (workspace_copy / "model.pruned.onnx").read_bytes() == accepted
    assert "--force" in run_cli("prune", "--minutes", 0, expected_status=2).stderr
    assert (workspace_copy / "model.pruned.pth").read_bytes() == weights
    run_cli("export", "model.pruned.pth", "--out", "resumed", "--images", 2)


def test_quantize_gate_rejects_degraded_graph(run_cli, workspace_copy, int8_model, monkeypatch):
    before = read_model_files(workspace_copy)
    result = QuantizationResult(degrade_model(int8_model), {}, [], LowRankResult({}, 1))
    monkeypatch.setattr("edgekit.pipeline.stages.quantize.quantize_int8", lambda *_: result)
    failure = run_cli("quantize", "--int8", "--method", "max", "--json", expected_status=3)
    assert failure.json["stages"][-1]["drift"]["stage"] < -0.002
    assert read_model_files(workspace_copy) == {
        **before,
        "model.int8.rejected.onnx": (workspace_copy / "model.int8.rejected.onnx").read_bytes(),
    }


def test_fp16_gate_rejects_overflow(run_cli, workspace_copy, fp32_model, monkeypatch):
    overflowing = convert_to_fp16(modify_initializers(fp32_model, "gain", lambda gain: gain * 30_000))
    monkeypatch.setattr("edgekit.pipeline.stages.quantize.quantize_fp16", lambda *_: overflowing)
    assert "NaN" in run_cli("quantize", "--fp16", expected_status=3).stderr
    assert (workspace_copy / "model.fp16.rejected.onnx").exists()


def test_find_budget_violation_checks_total_drift():
    drift = Drift(stage=-0.001, interval=None, total=-0.02, budget=0.002, is_conclusive=False)
    assert "total budget" in find_budget_violation(drift, 0.0122, "ODS")
    assert find_budget_violation(drift, 0.03, "ODS") is None


@pytest.mark.parametrize("mean_loss, is_conclusive", [(0, True), (20, False), (100, True)])
def test_compute_drift_is_conclusive_only_if_interval_avoids_budget(mean_loss, is_conclusive):
    def create_scores(matched):
        counts = np.stack([matched, np.full(40, 10_000)] * 2, axis=1)[:, None]
        return Scores(tuple(map(str, range(40))), counts, EvaluationConfig(threshold_count=1))

    baseline = np.full(40, 8000)
    comparison = Comparison(create_scores(baseline), create_scores(baseline - mean_loss + np.tile([-10, 10], 20)))
    assert compute_drift(comparison, None, 0.002).is_conclusive == is_conclusive


@pytest.mark.parametrize("fault", ["empty", "mismatched"])
def test_gate_rejects_labels_that_any_model_would_pass(run_cli, synthetic_dataset, fault):
    paths = sorted((shutil.copytree(synthetic_dataset, Path("data")) / "labels/test").iterdir())
    labels = [np.array(Image.open(path)) for path in paths]
    for path, label in zip(paths, labels[1:], strict=False):
        Image.fromarray(label * (fault != "empty")).save(path)
    run_cli("export", CHECKPOINT, "--data", "data", "--images", 6, expected_status=2)
    assert not list(Path().glob("model*"))


def test_checked_quantize_runs_fallback_after_no_check(run_cli, workspace_copy, int8_model, monkeypatch):
    def quantize_int8(model, image_paths, method, keep_float, meets_budget, *_):
        return QuantizationResult(
            int8_model if meets_budget else degrade_model(int8_model), {}, [], LowRankResult({}, 1)
        )

    monkeypatch.setattr("edgekit.pipeline.stages.quantize.quantize_int8", quantize_int8)
    command = ("quantize", "--int8", "--no-low-rank", "--json")
    assert run_cli(*command, "--no-check").json["status"] == "unchecked"
    assert run_cli(*command).json["status"] == "passed"


def test_no_check_needs_no_labels(run_cli, synthetic_dataset):
    shutil.copytree(synthetic_dataset / "images/train", "unlabeled")
    assert run_cli("export", CHECKPOINT, "--no-check", "--data", "nowhere", "--json").json["status"] == "unchecked"
    stages = run_cli("quantize", "--fp16", "--no-check", "--data", "unlabeled", "--json").json["stages"]
    assert {stage["status"] for stage in stages} == {"unchecked"}


def test_export_rejects_blank_model_unless_it_works_on_the_dataset(run_cli, tmp_path, monkeypatch):
    content = torch.load(CHECKPOINT)
    content["state_dict"]["classifier.weight"] *= 0
    torch.save(content, "blank.pth")
    assert "finds no edges" in run_cli("export", "blank.pth", expected_status=2).stderr
    assert not read_model_files(tmp_path)

    image, boundary = make_synthetic_sample(0, 96, 128)
    monkeypatch.setattr("edgekit.evaluation.sanity_check.make_synthetic_sample", lambda *_, **__: (image * 0, boundary))
    run_cli("export", CHECKPOINT, "--no-check", expected_status=2)
    run_cli("export", CHECKPOINT, "--images", 2)

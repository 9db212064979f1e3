import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    CHECKPOINT,
    compute_rms,
    create_detector,
    read_model_files,
    write_modified_checkpoint,
)

from edgekit.core.onnx_model import get_input_shape, load_model
from edgekit.datasets.discovery import open_dataset
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.evaluation.scoring import score_detector
from edgekit.options.evaluation import EvaluationConfig

pytestmark = pytest.mark.usefixtures("small_crops", "without_tensorrt")


def test_run_reuses_cached_artifacts_and_scores(run_cli, workspace_copy, monkeypatch):
    before = read_model_files(workspace_copy)
    for name in (
        "gates.score_cache.count_detector_matches",
        "stages.quantize.quantize_int8",
        "stages.export.export_checkpoint",
    ):
        monkeypatch.setattr(f"edgekit.pipeline.{name}", None)
    table = run_cli("run", CHECKPOINT, "--no-prune").stdout
    assert read_model_files(workspace_copy) == before
    assert re.search(r"quantize +model.int8.onnx +0\.\d{4} +[+-]0\.\d{4} .* MB .* ms openvino +passed", table)
    threshold = EdgeDetector("model.onnx").threshold
    assert "1 images are too few" in run_cli("export", CHECKPOINT, "--images", 1, "--strict", expected_status=3).stderr
    assert EdgeDetector("model.onnx").threshold == threshold


def test_reduced_resolution_is_reported_and_quantized(run_cli, workspace_copy, monkeypatch):
    monkeypatch.setattr("edgekit.models.pruning.pruner.CROP_SIZE", 96)
    monkeypatch.setattr("edgekit.calibration.analysis.observers.MIN_CROPS", 64)
    assert "at 75% of each" in run_cli("prune", "--resolution", 75, "--minutes", 0.01, "--no-check").stdout
    assert run_cli("inspect", "model.pruned.pth", "--json").json["resolution"] == 75
    run_cli("quantize", "--int8", "--method", "percentile", "--no-check")
    image = make_synthetic_sample(0, 101, 150)[0]
    edge_maps = [
        create_detector(load_model(workspace_copy / f"model.{name}.onnx"), "openvino")(image)
        for name in ("pruned", "int8")
    ]
    assert edge_maps[1].shape == (101, 150) and edge_maps[0].std() > 0.1 and compute_rms(*edge_maps) < 0.04


def test_run_resumes_after_sigkill(synthetic_dataset, tmp_path):
    program = """if True:
        from edgekit.calibration import int8
        from edgekit.cli.main import main
        from edgekit.models.pruning import pruner
        from edgekit.models.training import trainer
        int8.SEARCH_PIXELS, pruner.CROP_SIZE, trainer.SAVE_INTERVAL_SECONDS = 30_000, 64, 1
        main()
    """
    gate_options = ["--data", synthetic_dataset, "--images", "8", "--max-drift", "0.5"]
    options = [*gate_options, "--out", tmp_path, "--minutes", "0.08", "--json"]
    command = [sys.executable, "-c", program, "run", CHECKPOINT, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob(".edgekit/pruning-*/training.pth")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "model.onnx is up to date" in resumed.stderr and "Resuming training" in resumed.stderr
    assert "Reducing" not in resumed.stderr
    _, exported, pruned, quantized, *_ = json.loads(resumed.stdout)["stages"]
    assert pruned["details"]["channels"] <= 0.7 * exported["details"]["channels"]
    assert quantized["parent"] == pruned["identity"] and quantized["status"] == "passed"
    assert "model.int8.onnx" in (tmp_path / "report.html").read_text()


def test_quantize_ignores_pruned_model_of_another_checkpoint(run_cli, workspace_copy):
    run_cli("prune", "--minutes", 0, "--no-check")
    assert "from model.pruned.onnx" in run_cli("quantize", "--fp16", "--no-check").stderr
    write_modified_checkpoint("<b>other.pth")
    run_cli("export", "<b>other.pth", "--no-check")
    assert "from model.onnx" in run_cli("quantize", "--fp16", "--no-check").stderr
    run_cli("run", "<b>other.pth", "--no-prune", "--fp16", "--no-check")
    assert "<b>" not in (workspace_copy / "report.html").read_text()


def test_fixed_shape_is_gated_as_it_runs_and_preserved(run_cli, synthetic_dataset):
    command = ("export", CHECKPOINT, "--size", "8x16", "--batch", 2, "--images", 3, "--json")
    assert "fixed shape" in run_cli(*command, expected_status=3).json["hint"]
    ods = run_cli(*command, "--max-drift", 0.3).json["stages"][-1]["accuracy"]["ods"]
    expected = score_detector(
        EdgeDetector("model.onnx"),
        open_dataset(synthetic_dataset).get_labeled_samples("test", 3),
        EvaluationConfig(),
        "",
    )
    assert ods == expected.ods
    run_cli("quantize", "--fp16", "--no-check")
    assert get_input_shape(load_model(Path("model.fp16.onnx"))) == (2, 8, 16)
    assert EdgeDetector("model.onnx")(np.zeros((3, 20, 50, 3), np.uint8)).shape == (3, 20, 50)

import sys
from pathlib import Path

import numpy as np
import pytest
from fakes.fake_fused_gpu import install_fake_fused_gpu
from PIL import Image
from support import degrade_model

from edgekit.deploy import EdgeDetector

BUILD_COMMAND = ("build", "model.int8.onnx", "--fused", "--images", 3, "--size", "64x64", "--json")


def test_fused_program_is_gated_and_runs_in_every_command(run_cli, workspace_copy, synthetic_dataset, monkeypatch):
    install_fake_fused_gpu(monkeypatch)
    engine = run_cli(*BUILD_COMMAND).json["stages"][-1]
    assert (engine["name"], engine["status"], engine["runtime"]) == ("model.fused", "passed", "fused")
    assert run_cli("eval", "model.fused", "--images", 3, "--json").json["ods"] == engine["accuracy"]["ods"]
    assert run_cli("bench", "--engine", "model.fused", "--size", "32x32", "--seconds", 0, "--json").json["compute_ms"]
    description = run_cli("inspect", "model.fused", "--json").json
    assert (description["sm"], description["profile"]["largest"]) == (87, [1, 1920, 1920])
    assert description["stages"][-1]["status"] == "passed"
    image_path = synthetic_dataset / "images/val/200.png"
    run_cli("infer", "model.fused", image_path, "--out", "edges.png")
    with EdgeDetector("model.int8.onnx") as detector:
        np.testing.assert_allclose(np.array(Image.open("edges.png")) / 255, detector(image_path), atol=0.05)


def test_device_gates_workstation_program_without_triton(run_cli, workspace_copy, monkeypatch):
    install_fake_fused_gpu(monkeypatch)
    with monkeypatch.context() as patch:
        for module in ("stages.fused", "stages.engine", "orchestrator"):
            patch.setattr(f"edgekit.pipeline.{module}.find_gpu", lambda: None)
        assert "--sm" in run_cli(*BUILD_COMMAND, expected_status=2).json["hint"]
        assert run_cli(*BUILD_COMMAND, "--sm", 87).json["status"] == "unchecked"
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr("edgekit.pipeline.stages.fused.compile_model", None)
    assert run_cli(*BUILD_COMMAND).json["status"] == "passed"


def test_fused_gate_rejects_wrong_output(run_cli, workspace_copy, monkeypatch):
    install_fake_fused_gpu(monkeypatch).transform_model = degrade_model
    assert "probe image" in run_cli(*BUILD_COMMAND, expected_status=3).json["message"]
    assert [path.name for path in Path().glob("*.fused")] == ["model.rejected.fused"]


@pytest.mark.parametrize("content", [b"", b"not a program"])
def test_corrupt_fused_file_is_named(run_cli, content):
    Path("broken.fused").write_bytes(content)
    assert "broken.fused" in run_cli("inspect", "broken.fused", expected_status=2).stderr

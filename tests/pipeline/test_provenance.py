import shutil
from pathlib import Path

import onnx
import pytest
from fakes import fake_gpu
from support import CHECKPOINT, read_records, write_modified_checkpoint

from edgekit.core.onnx_model import get_metadata, load_model

pytestmark = pytest.mark.usefixtures("small_crops", "without_tensorrt")


def test_copied_graph_keeps_lineage_and_total_drift(run_cli, quantized_workspace, monkeypatch):
    shutil.copy(quantized_workspace / "model.int8.onnx", "renamed.onnx")
    expected = read_records(quantized_workspace)["model.int8.onnx"]
    metadata = get_metadata(load_model(Path("renamed.onnx")))
    assert (metadata["status"], float(metadata["total_drift"])) == ("passed", expected["drift"]["total"])
    assert str(quantized_workspace) not in metadata["lineage"]
    fake_gpu.install_fake_gpu(monkeypatch)
    checkpoint, _, quantized, engine = run_cli("build", "renamed.onnx", "--out", "device", "--json").json["stages"]
    assert (checkpoint["identity"], quantized["source"]) == (metadata["reference"], "renamed.onnx")
    assert engine["drift"]["total"] == pytest.approx(expected["drift"]["total"] + engine["drift"]["stage"])
    assert run_cli("report", "--out", "device", "--json").json["status"] == "passed"


def test_graph_without_lineage_builds_but_is_unverified(run_cli, fp32_model, monkeypatch):
    onnx.helper.set_model_props(fp32_model, {"edgekit.format": "1", "edgekit.stage": "export"})
    onnx.save(fp32_model, "old.onnx")
    fake_gpu.install_fake_gpu(monkeypatch)
    assert run_cli("build", "old.onnx", "--images", 10, "--json").json["status"] == "unverified"
    assert "no recorded lineage" in run_cli("report", "--strict", expected_status=3).stdout
    run_cli("bench", "--engine", "model.plan", "--seconds", 0)


def test_export_marks_descendants_of_replaced_model_stale(run_cli, workspace_copy):
    run_cli("export", write_modified_checkpoint("other.pth"), "--no-check")
    description = run_cli("inspect", "model.int8.onnx", "--json").json
    assert [(stage["stage"], stage["stale"]) for stage in description["stages"]] == [
        ("checkpoint", False),
        ("export", False),
        ("quantize", True),
    ]
    assert run_cli("export", CHECKPOINT, "--no-check", "--json").json["status"] == "passed"
    assert not read_records(workspace_copy)["model.int8.onnx"]["stale"]


def test_checked_stage_gates_unchecked_ancestors_first(run_cli):
    run_cli("export", CHECKPOINT, "--no-check")
    run_cli("prune", "--ratio", 0.6, "--minutes", 0, "--no-check")
    stages = run_cli("quantize", "--fp16", "--images", 4, "--json", expected_status=3).json["stages"]
    assert [stage["status"] for stage in stages[1:]] == ["passed", "failed"]
    expected = ["model.onnx", "model.pruned.rejected.onnx", "model.pruned.rejected.pth"]
    assert sorted(path.name for path in Path().glob("model*")) == expected
    shutil.copy("model.pruned.rejected.onnx", "renamed.onnx")
    for command in (("quantize", "renamed.onnx", "--fp16"), ("export", "model.pruned.rejected.pth")):
        assert "failed its gate" in run_cli(*command, "--out", "other", expected_status=2).stderr

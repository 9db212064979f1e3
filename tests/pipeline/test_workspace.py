import errno
import os
from pathlib import Path

import onnx
import pytest
from fakes import fake_gpu
from support import (
    CHECKPOINT,
    degrade_model,
    read_model_files,
    read_records,
)

from edgekit.core.onnx_model import get_metadata, load_model
from edgekit.pipeline.workspace.workspace import open_workspace

pytestmark = pytest.mark.usefixtures("small_crops", "without_tensorrt")


def test_manifest_records_parent_and_status(quantized_workspace):
    exported, quantized = (read_records(quantized_workspace)[name] for name in ("model.onnx", "model.int8.onnx"))
    assert (exported["status"], quantized["status"]) == ("passed", "passed")
    assert quantized["parent"] == exported["identity"]
    assert quantized["allowed"] == pytest.approx(0.0022)
    assert 0 < float(get_metadata(load_model(quantized_workspace / "model.int8.onnx"))["threshold"]) < 1


def test_modified_file_is_neither_trusted_nor_overwritten(run_cli, workspace_copy, fp32_model):
    onnx.save(degrade_model(fp32_model), "model.onnx")
    before = read_model_files(workspace_copy)
    run_cli("quantize", "--int8", expected_status=2)
    assert "--force" in run_cli("export", CHECKPOINT, expected_status=2).stderr
    assert read_model_files(workspace_copy) == before
    run_cli("export", CHECKPOINT, "--force")
    assert load_model(workspace_copy / "model.onnx").graph == fp32_model.graph


def test_open_workspace_locks_directory(run_cli, workspace_copy):
    with open_workspace(workspace_copy):
        assert "Another edgekit process" in run_cli("export", CHECKPOINT, expected_status=2).stderr


@pytest.mark.parametrize("content, cause", [("{", "is invalid"), ('{"format": 99}', "Upgrade")])
def test_invalid_manifest_is_not_overwritten(run_cli, workspace_copy, content, cause):
    (workspace_copy / "edgekit.json").write_text(content)
    assert cause in run_cli("export", CHECKPOINT, expected_status=2).stderr
    assert (workspace_copy / "edgekit.json").read_text() == content


@pytest.mark.parametrize("failing_write", range(3))
def test_failed_rebuild_keeps_plan_and_sidecar(run_cli, workspace_copy, monkeypatch, failing_write):
    fake_gpu.install_fake_gpu(monkeypatch)
    run_cli("build", "model.int8.onnx", "--no-check")
    expected, write_indices = read_model_files(workspace_copy), iter(range(10))

    def fail_fsync(descriptor):
        is_in_workspace = Path(f"/proc/self/fd/{descriptor}").resolve().parent == workspace_copy
        if is_in_workspace and next(write_indices) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    run_cli("build", "model.int8.onnx", "--size", "64x64", "--no-check", expected_status=2)
    assert read_model_files(workspace_copy) == expected
    assert run_cli("inspect", "--json").json["files"]["model.plan"] == "unchecked"

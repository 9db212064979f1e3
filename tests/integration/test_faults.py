"""Kills, full disks and corrupt files."""

import errno
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from support import CHECKPOINT, read_model_files, read_records

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256
from edgekit.core.images import read_image
from edgekit.core.onnx_model import load_model
from edgekit.datasets.edge_maps import read_edge_map
from edgekit.datasets.labels import read_labels
from edgekit.deploy.engine.metadata import read_engine_metadata
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.pipeline.workspace.workspace import Workspace

RUN_COMMAND = ("run", CHECKPOINT, "--images", 2, "--size", "64x64")
FP16_COMMAND = (*RUN_COMMAND, "--max-drift", 0.1, "--no-prune", "--fp16")


class SimulatedKill(BaseException):
    pass


def assert_manifest_valid(directory, last_name="model.fp16.onnx"):
    for name, record in read_records(directory).items():
        assert compute_sha256(directory / name) == record["sha256"]
    assert read_records(directory)[last_name]["status"] == "passed"


@pytest.mark.parametrize(
    "fault, command, last_name",
    [
        ("kill", (*RUN_COMMAND, "--max-drift", 0.5, "--minutes", 0.01, "--method", "max"), "model.int8.onnx"),
        ("full disk", FP16_COMMAND, "model.fp16.onnx"),
    ],
)
def test_run_recovers_from_fault_at_any_write(run_cli, tmp_path, monkeypatch, fault, command, last_name, small_crops):
    """From the fault on, nothing more reaches the disk. Each attempt gets further than the one before."""
    monkeypatch.setattr("edgekit.calibration.int8.SEARCH_PIXELS", 1)
    monkeypatch.setattr("edgekit.models.pruning.pruner.CROP_SIZE", 32)
    monkeypatch.setattr("edgekit.pipeline.report.charts.render_charts", lambda *_: [])
    original_fsync = os.fsync
    for attempt in itertools.count(int(fault == "kill")):
        write_counter = itertools.count()

        def fail_fsync(file, write_counter=write_counter, attempt=attempt):
            if next(write_counter) >= 2 * attempt - (fault == "kill"):
                raise SimulatedKill if fault == "kill" else OSError(errno.ENOSPC, "No space left on device")
            original_fsync(file)

        monkeypatch.setattr(os, "fsync", fail_fsync)
        with suppress(SimulatedKill):
            result = run_cli(*command, expected_status=None)
            if result.exit_status == 0:
                break
            assert result.exit_status == 2 and "No space left" in result.stderr
    assert attempt > 3
    assert_manifest_valid(tmp_path, last_name)


@pytest.mark.parametrize("deleted_name", ["model.onnx", "model.fp16.onnx", "model.plan.json", ".edgekit"])
def test_run_regenerates_deleted_file(run_cli, workspace_copy, deleted_name, small_crops, monkeypatch):
    monkeypatch.setattr("edgekit.pipeline.report.charts.render_charts", lambda *_: [])
    run_cli(*FP16_COMMAND)
    before = read_model_files(workspace_copy)
    shutil.rmtree(deleted_name) if deleted_name == ".edgekit" else Path(deleted_name).unlink()
    run_cli(*FP16_COMMAND)
    assert (
        read_model_files(workspace_copy).keys() == before.keys()
        and read_model_files(workspace_copy)["model.fp16.onnx"] == before["model.fp16.onnx"]
    )
    assert_manifest_valid(workspace_copy)


READERS = {
    "ckpt.pth": load_checkpoint,
    "model.onnx": load_model,
    "edgekit.json": lambda path: Workspace(path.parent),
    "model.plan.json": lambda path: [
        probe.to_arrays() for probe in getattr(read_engine_metadata(path.with_suffix("")), "probes", [])
    ],
    "image.png": read_image,
    "map.npy": read_edge_map,
    "labels.mat": lambda path: read_labels([path]),
}


@pytest.mark.parametrize("name", READERS)
def test_corrupt_file_is_read_or_raises_input_error(workspace_copy, synthetic_dataset, name):
    shutil.copy(CHECKPOINT, workspace_copy / "ckpt.pth")
    shutil.copy(next((synthetic_dataset / "images/val").iterdir()), workspace_copy / "image.png")
    np.save(workspace_copy / "map.npy", np.zeros((9, 9)))
    savemat(workspace_copy / "labels.mat", {"groundTruth": np.array([{"Boundaries": np.eye(9)}])}, do_compression=True)
    path, rng, read_count = workspace_copy / name, np.random.default_rng(0), 0
    valid_content = path.read_bytes()
    for length in rng.integers(len(valid_content) // 2, size=10):
        path.write_bytes(valid_content[:length])
        with pytest.raises(InputError, match=name):
            READERS[name](path)
    for _ in range(30):
        content = bytearray(valid_content)
        # Most of a model file is weights, where any byte is valid. Its structure is at the start.
        for index in rng.integers(min(len(content), 20_000), size=3):
            content[index] = rng.integers(32, 127)
        path.write_bytes(content)
        try:
            READERS[name](path)
            read_count += 1
        except InputError as error:
            assert name in str(error)
    # Without a checksum, a changed weight or value leaves the file valid.
    assert read_count or name in ("image.png", "labels.mat", "model.plan.json")
    path.write_bytes(valid_content)
    READERS[name](path)

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import CHECKPOINT, write_synthetic_dataset
from torch.nn.utils import parameters_to_vector

from edgekit.datasets.discovery import open_dataset
from edgekit.models.checkpoint_io import load_tensors
from edgekit.models.pidinet.checkpoint import load_checkpoint, serialize_checkpoint
from edgekit.models.training.supervised import _prepare_sample

TRAINED = "model.trained.pth"
TRAINING_IMAGE_COUNT, BATCH_SIZE = 12, 4


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    """Validation, calibration and scoring run on uncropped images, so their number and size set the test time."""
    directory = tmp_path_factory.mktemp("small_dataset")
    seeds = {"train": range(100, 100 + TRAINING_IMAGE_COUNT), "val": range(200, 203), "test": range(300, 306)}
    write_synthetic_dataset(directory, seeds, (96, 128))
    return directory


@pytest.fixture
def training_options(small_dataset):
    return "--data", small_dataset, "--long-side", 128, "--crop", 64, "--batch", BATCH_SIZE


def load_validation_errors(directory):
    return [error for _, _, error in load_tensors(Path(directory, TRAINED))["curve"]]


def load_parameter_vector(path):
    return parameters_to_vector(load_checkpoint(path).parameters()).detach()


@pytest.fixture
def perturbed_checkpoint(tmp_path):
    """`CHECKPOINT` has converged. With noise on its weights, a few training steps improve it measurably."""
    model, path = load_checkpoint(CHECKPOINT), tmp_path / "perturbed.pth"
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.detach().mul_(1 + 0.4 * torch.randn_like(parameter))
    path.write_bytes(serialize_checkpoint(model))
    return path


def test_prepare_sample_preserves_boundaries_when_downscaling(synthetic_dataset):
    sample = open_dataset(synthetic_dataset).get_labeled_samples("train")[0]
    original, downscaled = (_prepare_sample(sample, long_side, None)[..., 3] for long_side in (192, 64))
    assert downscaled.max() == 1 and downscaled.sum() >= original.sum() / 4


def test_train_from_scratch_with_all_extensions_passes_pipeline(run_cli, small_dataset, training_options, monkeypatch):
    monkeypatch.setattr("edgekit.models.pruning.pruner.CROP_SIZE", 48)
    for constant in ("RANKING_CROP_COUNT", "RECONSTRUCTION_CROP_COUNT", "SENSITIVITY_CROP_COUNT"):
        monkeypatch.setattr(f"edgekit.models.pruning.pruner.{constant}", 4)
    monkeypatch.setattr("edgekit.calibration.analysis.observers.MIN_CROPS", 1)
    monkeypatch.setattr("edgekit.calibration.int8.SEARCH_PIXELS", 30_000)
    model_options = ("--like", "pidinet-tiny", "--pdc", "psxr4", "--excitation", "--batch-norm")
    ods = run_cli("train", *model_options, *training_options, "--epochs", 12, "--json").json["ods"]
    assert ods > 0.7
    description = run_cli("inspect", TRAINED, "--json").json
    assert (description["order"], description["norm"]) == ("psxr" * 4, "batch")
    assert description["excitation"] and description["tensorrt_takes_it"]

    options = ("--data", small_dataset, "--minutes", 0.01, "--max-drift", 0.15, "--method", "max", "--json")
    stages = run_cli("run", TRAINED, *options).json["stages"]
    assert [stage["status"] for stage in stages[1:4]] == ["passed"] * 3

    assert "--force" in run_cli("train", *model_options, expected_status=2).stderr
    run_cli("train", TRAINED, *training_options, "--epochs", 1, "--out", "tuned")
    initial, tuned = (load_tensors(Path(directory, TRAINED))["state_dict"] for directory in (".", "tuned"))
    assert not torch.equal(initial["block2_1.conv2.weight"], tuned["block2_1.conv2.weight"])
    assert torch.equal(initial["block2_1.norm1.running_var"], tuned["block2_1.norm1.running_var"])


def test_train_accepts_checkpoint_onnx_or_edge_maps_as_teacher(
    run_cli, quantized_workspace, small_dataset, training_options
):
    onnx_path = quantized_workspace / "model.onnx"
    for split in ("train", "val"):
        run_cli("infer", onnx_path, small_dataset / "images" / split, "--out", "edge_maps", "--bits", 16)
    errors = []
    for index, teacher in enumerate([CHECKPOINT, onnx_path, "edge_maps", None]):
        teacher_options = ["--teacher", teacher] if teacher else []
        run_cli("train", CHECKPOINT, *training_options, "--epochs", 1, "--images", 1, "--out", index, *teacher_options)
        errors.append(load_validation_errors(str(index))[-1])
    assert errors[:3] == pytest.approx([errors[0]] * 3, rel=1e-3)
    assert errors[3] != pytest.approx(errors[0], rel=0.01)


def test_train_with_two_processes_matches_single_process(run_cli, training_options, perturbed_checkpoint):
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    arguments = ["train", perturbed_checkpoint, *training_options, "--epochs", 3, "--rate", 0.005, "--json"]
    command = [sys.executable, "-m", *launcher, "-m", "edgekit", *arguments, "--out", "distributed"]
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    actual, expected = json.loads(process.stdout), run_cli(*arguments, "--out", "single").json
    assert actual["steps"] == expected["steps"] == 3 * TRAINING_IMAGE_COUNT / BATCH_SIZE
    assert load_checkpoint(Path("distributed", TRAINED)).config == load_checkpoint(CHECKPOINT).config

    actual_errors, expected_errors = map(load_validation_errors, ("distributed", "single"))
    actual_update, expected_update = (
        load_parameter_vector(Path(directory, TRAINED)) - load_parameter_vector(perturbed_checkpoint)
        for directory in ("distributed", "single")
    )
    improvement = expected_errors[0] - expected_errors[-1]
    assert improvement > 0.1 * expected_errors[0]
    assert actual_errors[-1] == pytest.approx(expected_errors[-1], abs=improvement / 100)
    assert (actual_update - expected_update).norm() < 0.1 * expected_update.norm()
    assert actual["ods"] > actual["ods_before"] + 0.01

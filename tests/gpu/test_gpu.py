"""Tests on a real NVIDIA GPU: `pytest -m gpu`."""

import sys

import numpy as np
import pytest
from support import CHECKPOINT, compute_rms

from edgekit.core.optional_imports import is_installed
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.engine import tensorrt_api
from edgekit.deploy.hardware.gpu import find_gpu

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(find_gpu() is None, reason="this machine has no GPU")]
requires_tensorrt = pytest.mark.skipif(not tensorrt_api.list_installed_libraries(), reason="TensorRT is not installed")


def assert_engine_matches_graph(run_cli):
    with EdgeDetector("model.plan") as engine, EdgeDetector("model.onnx") as reference:
        for size in ((160, 192), (160, 192), (192, 160), (704, 192)):
            image = make_synthetic_sample(1, *size)[0]
            assert compute_rms(engine(image), reference(image)) < 0.05
    result = run_cli("bench", "--engine", "model.plan", "--layers", "--seconds", 0.2, "--json").json
    assert 0 < result["compute_ms"]["median"] < result["latency_ms"]["median"] and result["layers"]


@requires_tensorrt
def test_self_test_passes(run_cli):
    findings = run_cli("doctor", "--self-test", "--json").json["findings"]
    assert [finding["works"] for finding in findings if finding["subject"].endswith(" engine")] == [True] * 3


@requires_tensorrt
@pytest.mark.parametrize("options", [(), ("--static", "--size", "160x192"), ("--batch", 2)])
@pytest.mark.parametrize("model_name", ["model.onnx", "model.int8.onnx"])
def test_engine_passes_gate_and_matches_graph(run_cli, workspace_copy, model_name, options):
    assert run_cli("build", model_name, *options, "--json").json["status"] == "passed"
    assert_engine_matches_graph(run_cli)


@requires_tensorrt
def test_fp16_engine_passes_gate_and_matches_graph(run_cli, workspace_copy):
    assert run_cli("quantize", "--fp16", "--json").json["status"] == "passed"
    assert_engine_matches_graph(run_cli)


@requires_tensorrt
@pytest.mark.skipif(not is_installed("pycuda"), reason="pycuda is not installed")
def test_engine_runs_with_pycuda_only(run_cli, workspace_copy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    run_cli("build", "model.int8.onnx", "--no-check")
    assert_engine_matches_graph(run_cli)


def test_torch_reference_on_gpu_matches_cpu():
    pytest.importorskip("torch")
    from edgekit.models.pidinet.checkpoint import load_checkpoint

    model, image = load_checkpoint(CHECKPOINT), make_synthetic_sample(0, 321, 481)[0]
    expected = model.detect(image)
    np.testing.assert_allclose(model.cuda().detect(image), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("command", [("prune", "--minutes", 0.1), ("train", "--epochs", 10, "--long-side", 192)])
def test_training_on_gpu_lowers_validation_error(run_cli, command):
    torch = pytest.importorskip("torch")
    run_cli(command[0], CHECKPOINT, *command[1:], "--images", 2, *["--no-check"] * (command[0] == "prune"))
    checkpoint_name = "model.pruned.pth" if command[0] == "prune" else "model.trained.pth"
    validation_errors = [error for *_, error in torch.load(checkpoint_name)["curve"]]
    assert min(validation_errors[1:]) < validation_errors[0] and torch.cuda.max_memory_allocated() > 0

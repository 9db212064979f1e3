"""Behavior that is specific to OpenVINO, ONNX Runtime or TensorRT-RTX."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fakes import fake_cuda, fake_gpu
from PIL import Image
from support import compute_rms, create_detector

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.engine import tensorrt_api
from edgekit.deploy.hardware.gpu import find_gpu
from edgekit.deploy.runtimes.onnxruntime_runner import CUDA_PROVIDER, open_session
from edgekit.deploy.runtimes.openvino_runner import STATIC_COMPILE_CALL_COUNT

IMAGE = make_synthetic_sample(0, 48, 64)[0]


@pytest.fixture
def rtx_device(run_cli, workspace_copy, monkeypatch):
    """A fake device with TensorRT-RTX, for which model.plan has been built."""
    monkeypatch.setenv("EDGEKIT_CACHE", str(workspace_copy / "cache"))
    device = fake_gpu.install_fake_gpu(monkeypatch, fake_gpu.RTX_VERSION)
    run_cli("build", "model.int8.onnx", "--no-check", "--size", "64x64")
    return device


def test_openvino_static_compilation_matches_dynamic(quantized_workspace):
    with EdgeDetector(quantized_workspace / "model.int8.onnx", "openvino") as detector:
        detector(IMAGE[:20])  # Only the first shape is compiled statically at once.
        edge_maps = [detector(IMAGE) for _ in range(STATIC_COMPILE_CALL_COUNT + 1)]
    np.testing.assert_allclose(edge_maps[0], edge_maps[-1], atol=0.05)


def test_openvino_cache_is_reused_unless_corrupt(run_cli, quantized_workspace, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE", "cache")
    Image.fromarray(IMAGE).save("a.png")

    def run_inference():
        run_cli("infer", quantized_workspace / "model.int8.onnx", "a.png")
        return Path("edges/a.png").read_bytes()

    expected = run_inference()
    with monkeypatch.context() as patch:
        patch.setattr("edgekit.deploy.runtimes.openvino_rewrites.adapt_for_openvino", None)  # A cache miss raises.
        assert run_inference() == expected
    (cache_path,) = Path("cache/openvino").iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:-1000])
    assert run_inference() == expected


def test_openvino_on_arm_runs_int8_graph_without_integer_kernels(int8_model, monkeypatch):
    image = make_synthetic_sample(0, 64, 80)[0]
    expected = create_detector(int8_model, "openvino")(image)
    monkeypatch.setattr("edgekit.deploy.runtimes.openvino_runner.IS_X86", False)
    with create_detector(int8_model, "openvino") as detector:
        assert compute_rms(detector(image), expected) < 0.01
        layers = detector.runner.profile_layers(image[None], 1)
    assert {layer.precision for layer in layers if "Conv" in layer.kind and layer.kind != "Convert"} == {"fp32"}


@pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")
def test_onnxruntime_cuda_does_not_fall_back_to_cpu(run_cli, workspace_copy):
    stderr = run_cli("bench", "model.onnx", "--runtime", "onnxruntime-cuda", expected_status=4).stderr
    assert "cannot use CUDA" in stderr


def test_onnxruntime_cuda_session_has_no_tf32_fallback_or_stdout_output(monkeypatch, capsys):
    def create_session(serialized_model, options, **keywords):
        return SimpleNamespace(get_providers=lambda: [CUDA_PROVIDER], keywords=keywords)

    onnxruntime = fake_cuda.make_module(
        "onnxruntime",
        SessionOptions=lambda: SimpleNamespace(add_session_config_entry=lambda key, value: None),
        get_available_providers=lambda: [CUDA_PROVIDER],
        preload_dlls=lambda: print("Failed to load libcurand.so.10"),
        InferenceSession=create_session,
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", onnxruntime)
    session = open_session(b"", use_cuda=True, device_index=1)
    assert session.keywords == {
        "providers": [(CUDA_PROVIDER, {"use_tf32": 0, "device_id": 1})],
        "enable_fallback": False,
    }
    assert capsys.readouterr() == ("", "Failed to load libcurand.so.10\n")


def test_tensorrt_rtx_kernels_are_compiled_once_per_shape(rtx_device):
    rtx_device.compiled_shapes.clear()
    for _ in range(2):
        with EdgeDetector("model.plan") as detector:
            detector(np.zeros((40, 48, 3), np.uint8))
    assert rtx_device.compiled_shapes == [(1, 40, 48, 3)]
    rtx_device.assert_released()


def test_fake_tensorrt_rtx_detects_freed_runtime_config(rtx_device):
    with EdgeDetector("model.plan") as detector, pytest.raises(AssertionError, match="use after free"):
        detector.runner._rtx_config = None
        detector(np.zeros((40, 48, 3), np.uint8))
    assert tensorrt_api.load_library()[0].has_jit_compilation and rtx_device.destructor_errors

"""Compatibility with the drivers, CUDA packages, build targets and ONNX Runtime versions of target devices."""

import json
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
from fakes import fake_cuda, fake_gpu
from support import read_records

from edgekit.core.errors import MissingError
from edgekit.deploy.cuda.drivers import load_driver
from edgekit.deploy.hardware import jetson
from edgekit.deploy.hardware.gpu import Gpu

UNCHECKED_BUILD_COMMAND = ("build", "model.int8.onnx", "--no-check", "--size", "64x64")


def add_distribution(monkeypatch, name, version):
    original_distributions = metadata.distributions

    def find_distributions(**query):
        if query.get("name") == name:
            return iter([SimpleNamespace(version=version)])
        return original_distributions(**query)

    monkeypatch.setattr(metadata, "distributions", find_distributions)


def run_doctor(run_cli, *options):
    """Return the results of `doctor`, by subject."""
    return {finding["subject"]: finding for finding in run_cli("doctor", *options, "--json").json["findings"]}


@pytest.fixture
def orin_with_offline_cores(tmp_path_factory, monkeypatch):
    """JetPack 6 in an AGX Orin's default power mode, where importing its ONNX Runtime would abort."""
    root = tmp_path_factory.mktemp("orin")
    files = {"etc/nv_tegra_release": "# R36 (release), REVISION: 4.3"}
    files |= {"sys/devices/system/cpu/online": "0-7", "sys/devices/system/cpu/present": "0-11"}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    monkeypatch.setattr(jetson, "FILESYSTEM_ROOT", root)
    add_distribution(monkeypatch, "onnxruntime", "1.23.2")
    monkeypatch.setitem(sys.modules, "onnxruntime", fake_cuda.make_module("onnxruntime"))  # Any use raises.
    return fake_gpu.install_fake_gpu(monkeypatch)


@pytest.mark.parametrize("model_name", ["model.onnx", "model.int8.onnx"])
def test_build_on_jetson_does_not_use_onnxruntime(run_cli, workspace_copy, orin_with_offline_cores, model_name):
    assert run_cli("build", model_name, "--images", 12, "--max-drift", 0.02, "--json").json["status"] == "passed"
    assert len(json.loads((workspace_copy / "model.plan.json").read_text())["probes"]) == 3


def test_self_test_on_jetson_does_not_use_onnxruntime(run_cli, orin_with_offline_cores):
    findings = run_doctor(run_cli, "--self-test")
    assert [finding["works"] for subject, finding in findings.items() if subject.endswith(" engine")] == [True] * 3
    assert any("cores offline" in finding["found"] for finding in findings.values())


def test_onnxruntime_import_error_suggests_nvpmodel(run_cli, workspace_copy, orin_with_offline_cores):
    assert "nvpmodel" in run_cli("bench", "model.onnx", "--runtime", "onnxruntime", expected_status=4).stderr
    assert "nvpmodel" in run_cli("quantize", "--fp16", expected_status=4).stderr


@pytest.mark.parametrize("version, package", [("11.4", "tensorrt"), (fake_gpu.RTX_VERSION, "tensorrt-rtx")])
def test_old_driver_error_suggests_cu12_packages(run_cli, workspace_copy, monkeypatch, version, package):
    device = fake_gpu.install_fake_gpu(monkeypatch, version, Gpu("Titan RTX", 75))
    run_cli(*UNCHECKED_BUILD_COMMAND)
    add_distribution(monkeypatch, f"{package}-cu13-libs", "1")
    device.driver_version = (12, 2)
    for command in (UNCHECKED_BUILD_COMMAND, ("bench", "model.plan")):
        stderr = run_cli(*command, expected_status=4).stderr
        assert "driver is too old: it supports CUDA 12.2" in stderr and f"pip install {package}-cu12" in stderr
    findings = run_doctor(run_cli)
    for subject in ("Building engines", "Running engines"):
        assert not findings[subject]["works"] and f"{package}-cu12" in findings[subject]["fix"]


def test_failed_cuda_initialization_is_reported_as_driver_error(run_cli, workspace_copy, monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch, "11.4")
    run_cli(*UNCHECKED_BUILD_COMMAND)
    device.has_driver = False
    for command in (("build", "model.onnx"), ("bench", "model.plan")):
        assert "driver is missing or too old" in run_cli(*command, expected_status=4).stderr
    assert not run_doctor(run_cli)["Building engines"]["works"]
    device.assert_released()

    device.has_driver, device.build_error = True, "Cuda Runtime (cudaError 35 in catchCudaError)"
    stderr = run_cli("build", "model.int8.onnx", expected_status=4).stderr
    assert "tensorrt-cu12" in stderr and "--keep-float" not in stderr
    assert "tensorrt-cu12" in run_doctor(run_cli)["Building engines"]["fix"]


def test_load_driver_skips_bindings_newer_than_driver(monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch, packages=["cuda.bindings", "pycuda"])
    assert load_driver().package == "cuda.bindings"
    device.driver_version = (12, 6)
    assert load_driver().package == "pycuda"
    monkeypatch.setitem(sys.modules, "pycuda", None)
    with pytest.raises(MissingError, match=r"built for CUDA 13.*cuda-bindings==12\.\*"):
        load_driver()


def test_engine_without_cuda_package_is_unchecked_with_cause(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch, packages=[])
    run_cli("build", "model.int8.onnx")
    record = read_records(workspace_copy)["model.plan"]
    assert record["status"] == "unchecked" and "Neither cuda-bindings nor pycuda" in record["reason"]


def test_unsupported_target_is_reported_before_calibration(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch, fake_gpu.RTX_VERSION, Gpu("RTX 3090", 86))
    for name in ("model.plan", "model.int8.onnx"):
        (workspace_copy / name).unlink(missing_ok=True)
    options = ("--method", "max", "--no-check", "--sm", 87, "--size", "720x1280", "--batch", 2, "--static")
    monkeypatch.setattr("edgekit.calibration.int8.SEARCH_PIXELS", 30_000)
    monkeypatch.setattr("edgekit.calibration.analysis.observers.MIN_CROPS", 1)
    stderr = run_cli("quantize", "--int8", *options).stderr
    assert "--sm is 87, but TensorRT-RTX builds only for 75, 86" in stderr.splitlines()[0]
    assert all(text in stderr for text in ("edgekit build model.int8.onnx", "--size 720x1280", "--batch 2", "--static"))
    assert (workspace_copy / "model.int8.onnx").exists() and not (workspace_copy / "model.plan").exists()


def test_int8_for_target_without_int8_fails_before_calibration(run_cli, workspace_copy):
    (workspace_copy / "model.int8.onnx").unlink()
    assert "--fp16" in run_cli("quantize", "--int8", "--sm", 53, expected_status=4).stderr
    assert not (workspace_copy / "model.int8.onnx").exists()

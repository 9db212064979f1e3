"""Building, gating and running engines. These tests also run on Python 3.10, without torch or ONNX Runtime."""

import json
import shutil

import numpy as np
import onnx
import pytest
from fakes import fake_gpu
from support import compute_rms, degrade_model, modify_initializers, read_records

from edgekit.core.errors import GateError
from edgekit.core.images import read_grayscale, read_image
from edgekit.core.onnx_model import format_signature, get_opset, load_model
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.hardware.gpu import Gpu, find_gpu
from edgekit.deploy.runtimes.openvino_runner import compile_graph

requires_no_gpu = pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")


def run_self_test(run_cli, expected_status):
    """Return the `doctor --self-test` result for the engine of each precision."""
    findings = run_cli("doctor", "--self-test", "--json", expected_status=expected_status).json["findings"]
    return [finding for finding in findings if finding["subject"].endswith(" engine")]


@requires_no_gpu
def test_tensorrt_rtx_builds_int8_for_default_target(quantized_workspace):
    pytest.importorskip("tensorrt_rtx")
    metadata = json.loads((quantized_workspace / "model.plan.json").read_text())
    assert (metadata["library"], metadata["sm"], metadata["precision"]) == ("tensorrt_rtx", 75, "int8")
    assert metadata["profile"]["largest"] == [1, 481, 481]
    assert (quantized_workspace / "model.plan").stat().st_size > 100_000
    assert read_records(quantized_workspace)["model.plan"]["status"] == "unchecked"


@requires_no_gpu
def test_tensorrt_rtx_builds_fp16_and_fp32(run_cli, workspace_copy):
    pytest.importorskip("tensorrt_rtx")
    for command, precision in ((("quantize", "--fp16"), "fp16"), (("build", "model.onnx"), "fp32")):
        run_cli(*command, "--sm", 86, "--size", "120x160", "--batch", 2)
        metadata = json.loads((workspace_copy / "model.plan.json").read_text())
        assert (metadata["precision"], metadata["sm"], metadata["profile"]["largest"]) == (precision, 86, [2, 160, 160])
    assert "on the device" in run_cli("build", "model.onnx", "--sm", 87, expected_status=2).stderr


@requires_no_gpu
@pytest.mark.parametrize("sm", [75, 86])
def test_static_option_does_not_enlarge_tensorrt_rtx_plan(run_cli, workspace_copy, sm):
    pytest.importorskip("tensorrt_rtx")
    command = ("build", "model.int8.onnx", "--size", "720x1280", "--batch", 4, "--sm", sm)
    run_cli(*command)
    dynamic_size = (workspace_copy / "model.plan").stat().st_size
    run_cli(*command, "--static")
    assert (workspace_copy / "model.plan").stat().st_size < 1.2 * dynamic_size


@requires_no_gpu
def test_bench_engine_without_gpu_suggests_source_graph(run_cli, workspace_copy):
    pytest.importorskip("tensorrt_rtx")
    assert "`edgekit bench model.int8.onnx`" in run_cli("bench", "--engine", "model.plan", expected_status=4).stderr


@pytest.mark.usefixtures("short_calibration")
def test_quantize_without_tensorrt_logs_build_command(run_cli, workspace_copy, monkeypatch):
    monkeypatch.setattr("edgekit.deploy.engine.tensorrt_api.LIBRARY_NAMES", ())
    (workspace_copy / "model.plan").unlink(missing_ok=True)
    assert "edgekit build model.int8.onnx" in run_cli("quantize", "--int8").stderr
    assert not (workspace_copy / "model.plan").exists()
    run_cli("build", "model.int8.onnx", expected_status=4)
    run_cli("bench", "--engine", "model.plan", expected_status=4)


@pytest.mark.parametrize(
    "version, package",
    [("8.6", "cuda.bindings"), ("10.3", "pycuda"), ("11.4", "cuda.bindings"), (fake_gpu.RTX_VERSION, "cuda.bindings")],
)
def test_engine_builds_passes_gate_and_runs_on_each_tensorrt_version(
    run_cli, workspace_copy, monkeypatch, caplog, version, package
):
    device, is_rtx = (
        fake_gpu.install_fake_gpu(monkeypatch, version, packages=[package]),
        version == fake_gpu.RTX_VERSION,
    )
    assert run_cli("build", "model.int8.onnx", "--json").json["status"] == "passed"
    graph = onnx.load_from_string((workspace_copy / "model.plan").read_bytes().partition(b"\n")[2])
    has_fp16_weights = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.graph.initializer)
    assert (device.builder_flags, has_fp16_weights) == (
        (set(), True) if is_rtx or version == "11.4" else ({"INT8", "FP16"}, False)
    )

    with EdgeDetector("model.plan") as engine, EdgeDetector("model.onnx") as reference:
        images = [make_synthetic_sample(1, *size)[0] for size in ((64, 80), (80, 64))]
        edge_maps = [engine(image) for image in images]
        assert all(compute_rms(edges, reference(image)) < 0.03 for edges, image in zip(edge_maps, images, strict=True))
        tall_image = make_synthetic_sample(2, 704, 96)[0]
        assert compute_rms(engine(tall_image), reference(tall_image)) < 0.03
        assert "edgekit.build('model.int8.onnx', max_size=(704, 481))" in caplog.text
    device.assert_released()

    result = run_cli("bench", "--engine", "model.plan", "--size", "64x64", "--seconds", 0, "--layers", "--json").json
    assert (result["runtime"], result["compute_ms"]["p99"], result["device_latency_ms"]["median"]) == pytest.approx(
        ("tensorrt-rtx" if is_rtx else "tensorrt", 2, 2.5)
    )
    assert result["device_memory_mb"] == pytest.approx(5 + 7 * 481**2 / 1e6)
    assert [layer["precision"] for layer in result["layers"]] == ["fp16", "fp16", "int8"]
    assert (device.graph_launch_count > 10) == (package == "cuda.bindings" and not is_rtx)
    device.assert_released()


@pytest.mark.parametrize("model", ["model.int8.onnx", "model.plan"])
def test_infer_and_bench_run_graph_and_engine(run_cli, workspace_copy, synthetic_dataset, monkeypatch, model):
    fake_gpu.install_fake_gpu(monkeypatch)
    run_cli("build", "model.int8.onnx", "--no-check")
    assert run_cli("infer", model, synthetic_dataset / "images/val", "--json").json["maps"] == 12
    image_path = min((synthetic_dataset / "images/val").iterdir())
    expected = EdgeDetector("model.onnx")(read_image(image_path))
    assert compute_rms(read_grayscale(workspace_copy / "edges" / f"{image_path.stem}.png"), expected) < 0.03
    assert run_cli("bench", model, "--size", "64x64", "--seconds", 0, "--json").json["latency_ms"]["median"] > 0


def test_engine_runs_when_cuda_graph_capture_fails(run_cli, workspace_copy, monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch)
    device.is_capture_supported = False
    assert run_cli("build", "model.onnx", "--images", 12, "--json").json["status"] == "passed"
    assert device.graph_launch_count == 0


def test_static_engine_is_gated_against_tiled_baseline(run_cli, workspace_copy, monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch)
    options = ("--static", "--size", "96x200", "--batch", 2, "--workspace", 64, "--images", 4, "--json")
    stages = run_cli("build", "model.onnx", *options).json["stages"]
    assert abs(stages[-1]["drift"]["stage"]) < 2e-4 and device.workspace_bytes == 64 << 20
    assert stages[-1]["options"]["profile"]["smallest"] == [2, 96, 200]


def test_timing_cache_is_reused_unless_corrupt(run_cli, workspace_copy, monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch)
    monkeypatch.setenv("EDGEKIT_CACHE", str(workspace_copy / "cache"))
    for side in (64, 72, 80):
        run_cli("build", "model.onnx", "--no-check", "--size", f"{side}x{side}")
        if side == 72:
            next((workspace_copy / "cache/timings").iterdir()).write_bytes(b"corrupt")
    assert device.timing_caches == [b"", fake_gpu.TIMING_CACHE, b""]


@pytest.mark.parametrize("package, cause", [("pycuda", "out of memory"), ("cuda.bindings", "OUT_OF_MEMORY")])
def test_runner_releases_resources_after_failed_allocation(run_cli, workspace_copy, monkeypatch, package, cause):
    device = fake_gpu.install_fake_gpu(monkeypatch, packages=[package])
    run_cli("build", "model.onnx", "--no-check", "--size", "64x64")
    device.is_out_of_memory = True
    assert cause in run_cli("bench", "model.plan", expected_status=4).stderr
    device.assert_released()


def test_bench_warns_when_int8_is_no_faster_than_fp16(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch)
    run_cli("build", "model.int8.onnx", "--no-check", "--size", "64x64")
    pytest.importorskip("onnxruntime")
    run_cli("quantize", "model.onnx", "--fp16", "--no-check", "--size", "64x64", "--out", "fp16")
    stdout = run_cli("bench", "model.plan", "fp16/model.plan", "--seconds", 0).stdout
    assert "no faster than the FP16 fp16/model.plan" in stdout and "25% of its time on reformats" in stdout


@pytest.mark.parametrize(
    "jetpack, element_type, flag",
    [("4.6.1", "FLOAT", "--workspace="), ("5.1", "UINT8", "--memPool"), ("6", "UINT8", "--memPool")],
)
def test_build_for_jetpack_writes_graph_and_trtexec_command(
    run_cli, workspace_copy, int8_model, jetpack, element_type, flag
):
    command = run_cli("build", "model.int8.onnx", "--jetpack", jetpack, "--sm", 72, "--json").json["command"]
    assert "--int8 --fp16 --minShapes=image:1x8x8x3 --optShapes=image:1x321x481x3" in command and flag in command
    graph, image = onnx.load("model.jetpack.onnx"), make_synthetic_sample(0, 40, 48)[0]
    assert element_type in format_signature(graph)[0] and get_opset(graph) == 13
    graph_input = image[None].astype(np.float32 if element_type == "FLOAT" else np.uint8)
    actual = compile_graph(graph.SerializeToString())({"image": graph_input})[0]
    np.testing.assert_allclose(
        actual, compile_graph(int8_model.SerializeToString())({"image": image[None]})[0], atol=0.05
    )


def test_build_for_jetpack_7_uses_strong_typing(run_cli, workspace_copy):
    command = run_cli("build", "model.int8.onnx", "--jetpack", 7.2, "--json").json["command"]
    assert "--stronglyTyped" in command and "--int8" not in command and "--fp16" not in command
    graph = onnx.load("model.jetpack.onnx")
    assert get_opset(graph) == 19 and onnx.TensorProto.FLOAT16 in {entry.data_type for entry in graph.graph.initializer}
    assert "from 4 to 7" in run_cli("build", "model.int8.onnx", "--jetpack", 8, expected_status=2).stderr


def test_build_for_jetpack_4_accepts_int8_only_on_xavier(run_cli, workspace_copy):
    assert "--sm 72" in run_cli("build", "model.int8.onnx", "--jetpack", 4, expected_status=2).stderr
    assert "--fp16" in run_cli("build", "model.int8.onnx", "--jetpack", 4, "--sm", 53, expected_status=4).stderr


def test_self_test_passes_valid_engines_and_fails_zero_output(run_cli, monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch)
    assert [finding["works"] for finding in run_self_test(run_cli, 0)] == [True] * 3
    device.transform_model = lambda model: (
        modify_initializers(model, "bias", lambda bias: bias - 100) if model.graph.initializer else model
    )
    findings = run_self_test(run_cli, 3)
    assert len(findings) == 3 and all(not finding["works"] and "probe" in finding["found"] for finding in findings)


@requires_no_gpu
def test_doctor_reports_missing_gpu_and_self_test_fails(run_cli):
    pytest.importorskip("tensorrt_rtx")
    findings = {finding["subject"]: finding for finding in run_cli("doctor", "--json").json["findings"]}
    assert findings["Building engines"]["works"] and not findings["GPU"]["works"] and findings["GPU"]["fix"]
    assert [finding["works"] for finding in run_self_test(run_cli, 4)] == [False] * 3


@pytest.mark.parametrize("probe_tolerance, reason", [(0.05, "probe image"), (1, "ODS")])
def test_engine_gate_rejects_miscompiled_engine(run_cli, workspace_copy, monkeypatch, probe_tolerance, reason):
    device = fake_gpu.install_fake_gpu(monkeypatch)
    run_cli("build", "model.int8.onnx")
    valid_plan = (workspace_copy / "model.plan").read_bytes()
    device.transform_model = degrade_model
    monkeypatch.setattr("edgekit.deploy.runtimes.probe_check.PROBE_TOLERANCE", probe_tolerance)
    assert reason in run_cli("build", "model.onnx", expected_status=3).stderr
    assert (workspace_copy / "model.plan").read_bytes() == valid_plan
    assert read_records(workspace_copy)["model.rejected.plan"]["status"] == "failed"
    assert device.memory == {}


def test_runner_verifies_probes_on_load(run_cli, workspace_copy, monkeypatch):
    device = fake_gpu.install_fake_gpu(monkeypatch)
    device.transform_model = lambda model: modify_initializers(model, "gain", lambda gain: gain * np.nan)
    run_cli("build", "model.onnx", "--no-check", expected_status=3)
    with pytest.raises(GateError, match="probe"):
        EdgeDetector("model.rejected.plan")


def test_engine_load_error_reports_both_versions_and_gpus(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch, "8.6")
    run_cli("build", "model.onnx", "--no-check")
    shutil.copy("model.plan", "external.engine")
    assert run_cli("bench", "external.engine", "--seconds", 0, "--json").json["runtime"] == "tensorrt"
    fake_gpu.install_fake_gpu(monkeypatch, "10.3", Gpu("Titan RTX", 75))
    message = run_cli("bench", "model.plan", expected_status=2).stderr
    assert all(text in message for text in ("8.6", "10.3", "Orin", "Titan RTX", "edgekit build model.onnx"))


def test_build_error_hint_names_failing_layer(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(
        monkeypatch
    ).build_error = "Could not find any implementation for node block2_2.conv1 + Relu"
    assert "--keep-float block2_2.conv1" in run_cli("build", "model.int8.onnx", expected_status=2).stderr


def test_build_rejects_int8_on_unsupported_gpu(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch, "8.6", Gpu("Tegra X1", 53))
    assert "--fp16" in run_cli("build", "model.int8.onnx", expected_status=4).stderr


def test_build_omits_fp16_flag_without_rescaling(run_cli, quantized_workspace, monkeypatch):
    device, model = fake_gpu.install_fake_gpu(monkeypatch), load_model(quantized_workspace / "model.int8.onnx")
    del model.metadata_props[:]
    onnx.save(model, "external.onnx")
    run_cli("build", "external.onnx", "--no-check")
    assert device.builder_flags == {"INT8"}


def test_sidecar_provides_input_range_and_must_match_plan(run_cli, workspace_copy, monkeypatch):
    fake_gpu.install_fake_gpu(monkeypatch)
    run_cli("build", "model.onnx", "--no-check", "--size", "64x64")
    plan_path, sidecar_path = workspace_copy / "model.plan", workspace_copy / "model.plan.json"
    sidecar_path.write_text(json.dumps(json.loads(sidecar_path.read_text()) | {"input_range": [0, 4095]}))
    with EdgeDetector(plan_path) as detector:
        assert detector.input_range == (0, 4095)
    plan_path.write_bytes(plan_path.read_bytes() + b"0")
    assert "does not match the SHA-256" in run_cli("bench", "model.plan", expected_status=2).stderr

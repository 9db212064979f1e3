"""The runner and the file format, on a fake GPU. These tests need neither torch nor Triton."""

import hashlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from fakes import fake_cuda, fake_gpu
from fakes.fake_fused_gpu import KERNEL_MS, install_fake_fused_gpu
from fakes.fused_reference import make_metadata
from support import create_detector, degrade_model

from edgekit.core.errors import GateError, InputError, MissingError
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.engine.probes import Probe
from edgekit.deploy.fused.compiler import compile_model
from edgekit.deploy.fused.program import MAGIC, load_program, serialize_program
from edgekit.deploy.fused.runner import FusedRunner
from edgekit.deploy.hardware.gpu import Gpu


@pytest.fixture
def program(fused_gpu, int8_model):
    return compile_model(int8_model, fused_gpu.sm)


@pytest.fixture
def runner(fused_gpu, program):
    with FusedRunner(program, make_metadata(program, max_shape=(2, 64, 96))) as runner:
        yield runner
    fused_gpu.assert_released()


@pytest.fixture
def blank_runner(fused_gpu, runner):
    """A runner whose launches are checked, but compute nothing."""
    fused_gpu.run_source_graph = lambda *arguments: None
    return runner


def make_blank_images(*shape):
    return np.zeros((*shape, 3), np.uint8)


def test_loaded_program_verifies_probes_and_detects(fused_gpu, program, int8_model):
    images = make_synthetic_sample(0, 48, 64)[0][None]
    with create_detector(int8_model, "openvino") as reference:
        expected = reference.runner.run(images)
    content = serialize_program(program, make_metadata(program, [Probe.from_arrays(images, expected)]))
    with EdgeDetector(FusedRunner(*load_program(content))) as detector:
        edges = detector(images[0])
        detector(np.zeros_like(images[0]))  # It must not overwrite the first result.
        assert detector.threshold == 0.25
    np.testing.assert_allclose(edges, expected[0, 0], atol=1e-6)
    fused_gpu.transform_model = degrade_model
    with pytest.raises(GateError, match=r"probe image.*fused=True"):
        FusedRunner(*load_program(content))
    fused_gpu.assert_released()


@pytest.mark.parametrize("is_capture_supported, graph_launch_count", [(True, 3), (False, 0)])
def test_repeated_shape_replays_graph(fused_gpu, program, blank_runner, is_capture_supported, graph_launch_count):
    fused_gpu.is_capture_supported, widths = is_capture_supported, []
    fused_gpu.after_launch = lambda kernel, arguments: widths.append(arguments.get("image_width"))
    for width in (16, 16, 16, 96, 96, 16):
        assert blank_runner.run(make_blank_images(1, 9, width)).shape == (1, 1, 9, width)
    assert list(filter(None, widths)) == [16, 16, 16, 96, 96, 16]
    assert (fused_gpu.graph_launch_count, len(widths)) == (graph_launch_count, 6 * len(program.schedule.launches))


def test_buffers_grow_only_for_larger_shape(fused_gpu, blank_runner):
    sizes = []
    for shape in ((1, 32, 32), (1, 16, 16), (2, 64, 96)):
        blank_runner.run(make_blank_images(*shape))
        sizes.append(blank_runner.device_memory_bytes)
        assert sizes[-1] == sum(memory.size for memory in fused_gpu.memory.values())
    assert sizes[0] == sizes[1] < sizes[2]


def test_runner_recovers_from_failed_allocation(fused_gpu, blank_runner):
    blank_runner.run(make_blank_images(1, 16, 16))
    fused_gpu.is_out_of_memory = True
    with pytest.raises(MissingError, match="OUT_OF_MEMORY"):
        blank_runner.run(make_blank_images(2, 64, 96))
    fused_gpu.is_out_of_memory = False
    assert blank_runner.run(make_blank_images(1, 16, 16)).shape == (1, 1, 16, 16)


def test_profile_and_device_times(program, blank_runner):
    timings = blank_runner.profile_layers(make_blank_images(1, 16, 16), run_count=2)
    assert [timing.name for timing in timings] == [launch.name for launch in program.schedule.launches]
    assert {timing.ms for timing in timings} == {KERNEL_MS}
    assert {(timing.kind, timing.precision) for timing in timings} >= {("block", "int8"), ("head", "fp16")}
    assert blank_runner.get_device_times() == (fake_cuda.COPY_MS, len(timings) * KERNEL_MS, fake_cuda.COPY_MS)


@pytest.mark.parametrize("shape", [(1, 7, 16, 3), (3, 16, 16, 3), (1, 16, 97, 3), (1, 16, 16, 4), (16, 16, 3)])
def test_run_rejects_shape_outside_profile(runner, shape):
    with pytest.raises(InputError, match=r"from \(1, 8, 8, 3\) to \(2, 64, 96, 3\)"):
        runner.run(np.zeros(shape, np.uint8))


def test_other_sm_is_refused_with_rebuild_command(fused_gpu, int8_model):
    program = compile_model(int8_model, 86)
    with pytest.raises(InputError, match=r"SM86.*Orin \(SM87\).*build\('model.fp16.onnx', fused=True, sm=87\)"):
        FusedRunner(program, make_metadata(program))


def test_old_driver_is_refused(fused_gpu, program):
    fused_gpu.driver_version = (11, 4)
    with pytest.raises(MissingError, match=r"CUDA 11\.4.*needs CUDA 12"):
        FusedRunner(program, make_metadata(program))


def test_pycuda_alone_is_refused(monkeypatch, program):
    device = fake_gpu.install_fake_gpu(monkeypatch, packages=["pycuda"])
    with pytest.raises(MissingError, match="pip install 'cuda-bindings==13"):
        FusedRunner(program, make_metadata(program))
    device.assert_released()


def test_fake_driver_extends_tensorrt_fake(monkeypatch, int8_model):
    gpu = Gpu("RTX 4090", 89)
    device = install_fake_fused_gpu(monkeypatch, gpu, device=fake_gpu.install_fake_gpu(monkeypatch, gpu=gpu))
    program = compile_model(int8_model, gpu.sm)
    FusedRunner(program, make_metadata(program)).close()
    device.assert_released()


@pytest.mark.parametrize(
    "name, value, message",
    [("SCRATCH_POINTER_COUNT", 1, "parameter layout"), ("DEFAULT_MAX_SHARED_BYTES", 2**20, "shared memory")],
)
def test_fake_driver_detects_launcher_faults(monkeypatch, program, name, value, message):
    monkeypatch.setattr(f"edgekit.deploy.fused.launcher.{name}", value)
    with FusedRunner(program, make_metadata(program)) as runner, pytest.raises(AssertionError, match=message):
        runner.run(make_blank_images(1, 8, 8))


def test_runner_imports_no_compiler_or_framework():
    code = "import sys, edgekit.deploy.fused.runner; print({'torch', 'triton', 'tensorrt'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_file_is_deterministic_and_round_trips(program, int8_model):
    content = serialize_program(program, metadata := make_metadata(program))
    assert content == serialize_program(compile_model(int8_model, 87), metadata)
    assert load_program(content) == (program, metadata)


def test_identity_covers_schedule_weights_and_cubins(program):
    metadata = make_metadata(program)
    for change in (
        {"schedule": program.schedule.model_copy(update={"sm": 86})},
        {"weights": program.weights[::-1]},
        {"cubins": program.cubins[::-1]},
    ):
        with pytest.raises(InputError, match=f"its metadata is for {metadata.sha256}"):
            load_program(serialize_program(replace(program, **change), metadata))


def test_corrupt_or_truncated_file_is_rejected(program):
    content, rng = serialize_program(program, make_metadata(program)), np.random.default_rng(0)
    for index in [*range(80), *rng.integers(len(content), size=40)]:
        for corrupt in (content[:index], content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]):
            with pytest.raises(InputError, match="fused program"):
                load_program(corrupt)


@pytest.mark.parametrize("version, message", [(2, "format 2. Expected 1. Upgrade edgekit"), (1, "invalid content")])
def test_unknown_format_is_rejected(version, message):
    body = b"unknown content"
    with pytest.raises(InputError, match=message):
        load_program(MAGIC + version.to_bytes(4, "little") + hashlib.sha256(body).digest() + body)

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from support import call_cli, write_test_dataset, write_workspace

import edgekit.pipeline.orchestrator  # noqa: F401  A module first imported under a patch would keep the fake.
from edgekit.core.onnx_model import load_model
from edgekit.core.optional_imports import TELEMETRY_OPT_OUT

os.environ.update(TELEMETRY_OPT_OUT)
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Every runtime would start a thread for each core, and the workers would spin against each other.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
    os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """No test sees the user's cache or data, and none downloads from outside."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("EDGEKIT_DATA", str(tmp_path_factory.mktemp("no-data")))
        patch.setattr("edgekit.pipeline.stages.output.TIMING_SECONDS", 0)
        patch.setattr("edgekit.deploy.benchmark.timing.ROUND_COUNT", 3)
        patch.setattr("edgekit.deploy.benchmark.timing.WARM_UP_SECONDS", 0)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("EDGEKIT_TEST_DATA"):
        pytest.skip("EDGEKIT_TEST_DATA is not set")
    return Path(os.environ["EDGEKIT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    write_test_dataset(directory)
    return directory


@dataclass
class CliResult:
    exit_status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def run_cli(capsys, tmp_path, synthetic_dataset, monkeypatch):
    """Return a function that runs the CLI in an empty directory, on the synthetic dataset."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGEKIT_DATA", str(synthetic_dataset))

    def run_command(*arguments, expected_status=0):
        capsys.readouterr()
        result = CliResult(call_cli(*arguments), *capsys.readouterr())
        assert expected_status in (None, result.exit_status), result.stdout + result.stderr
        return result

    return run_command


@pytest.fixture
def without_tensorrt(monkeypatch):
    """Skip the real engine builds, which take seconds each. `install_fake_gpu` overrides it."""
    monkeypatch.setattr("edgekit.deploy.engine.tensorrt_api.LIBRARY_NAMES", ())


@pytest.fixture
def short_calibration(monkeypatch):
    monkeypatch.setattr("edgekit.calibration.int8.SEARCH_PIXELS", 30_000)
    monkeypatch.setattr("edgekit.calibration.analysis.observers.MIN_CROPS", 1)


@pytest.fixture
def small_crops(monkeypatch, short_calibration):
    """Shorten pruning and calibration, and skip the compilation that times each graph."""
    monkeypatch.setattr("edgekit.pipeline.stages.output.measure_latency", lambda *_: 1.0)
    monkeypatch.setattr("edgekit.models.pruning.pruner.CROP_SIZE", 64)
    monkeypatch.setattr("edgekit.pipeline.stages.prune.SPEEDUP_TIMING_SECONDS", 0)


@pytest.fixture(scope="session")
def quantized_workspace(tmp_path_factory, synthetic_dataset):
    """A workspace after `export` and `quantize --int8`. Tests change only copies."""
    if prepared_directory := os.environ.get("EDGEKIT_TEST_WORKSPACE"):  # The device side has no torch to export with.
        return Path(prepared_directory)
    directory = tmp_path_factory.mktemp("workspace")
    write_workspace(directory, synthetic_dataset)
    return directory


@pytest.fixture
def workspace_copy(quantized_workspace, tmp_path):
    shutil.copytree(quantized_workspace, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def fp32_model(quantized_workspace):
    return load_model(quantized_workspace / "model.onnx")


@pytest.fixture
def int8_model(quantized_workspace):
    return load_model(quantized_workspace / "model.int8.onnx")

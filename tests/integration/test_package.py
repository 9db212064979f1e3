import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import CHECKPOINT, ROOT

LAYERS = ["core", "options", "datasets", "evaluation", "deploy", "calibration", "models", "pipeline", "cli"]
SOURCES = [
    path for layer in LAYERS for path in (ROOT / layer).rglob("*") if path.is_file() and "__pycache__" not in path.parts
]


def run_python(program, *arguments, **options):
    result = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_wheel_contains_all_sources_and_runs_outside_checkout(tmp_path, synthetic_dataset):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "out")
    shutil.copytree(ROOT, tmp_path / "tree", ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "build", "-nw", "-o", tmp_path, tmp_path / "tree"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name.removeprefix("edgekit/") for name in wheel.namelist() if name.startswith("edgekit/")}
        wheel.extractall(tmp_path / "site")
    assert packed == {
        "__init__.py",
        "__main__.py",
        "py.typed",
        *(path.relative_to(ROOT).as_posix() for path in SOURCES),
    }
    program = "import edgekit.cli.main as m; assert 'site/edgekit' in m.__file__; m.main()"
    arguments = ["run", CHECKPOINT, "--no-prune", "--fp16", "--no-check", "--data", synthetic_dataset]
    run_python(program, *arguments, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")})
    assert (tmp_path / "report.html").exists()


def test_importing_package_and_cli_loads_no_heavy_library():
    program = "import sys, edgekit.cli.main; print(*sys.modules)"
    assert not {"numpy", "torch", "onnx", "numba", "pydantic"} & set(run_python(program).split())


@pytest.mark.parametrize(
    "command",
    [
        "quantize --fp16 --images 5 --max-drift 0.1",
        "build model.int8.onnx",
        "eval model.onnx --images 2",
        "bench --seconds 0",
        "infer model.onnx $DATASET/images/val",
        "doctor",
        "report",
    ],
)
def test_device_command_runs_without_torch(workspace_copy, synthetic_dataset, command):
    program = """if True:
        import sys
        class TorchBlocker:
            def find_spec(self, name, *_):
                if name == "torch":
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, TorchBlocker())
        from edgekit.cli.main import main
        main()
    """
    arguments = [word.replace("$DATASET", str(synthetic_dataset)) for word in command.split()]
    assert run_python(
        program, *arguments, cwd=workspace_copy, env={**os.environ, "EDGEKIT_DATA": str(synthetic_dataset)}
    )


def test_telemetry_is_off_before_a_runtime_is_imported(quantized_workspace, tmp_path):
    """The hook stops the import of a runtime that would send telemetry, so a failure sends nothing either."""
    program = """if True:
        import os, sys
        seen = set()
        class Guard:
            def find_spec(self, name, *_):
                variable = {"openvino": "OPENVINO_TELEMETRY_OPTOUT", "onnxruntime": "ORT_DISABLE_TELEMETRY"}.get(name)
                if variable:
                    assert os.environ.get(variable) == "1", name
                    seen.add(name)
        sys.meta_path.insert(0, Guard())
        from edgekit.deploy import EdgeDetector
        for runtime in ("openvino", "onnxruntime"):
            EdgeDetector(sys.argv[1], runtime)
        assert len(seen) == 2 and not sys.modules["openvino_telemetry"].Telemetry().consent
    """
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key and key != "CI"}
    run_python(program, quantized_workspace / "model.onnx", env={**environment, "HOME": str(tmp_path)})


def test_find_python_names_how_to_install_a_missing_version():
    result = subprocess.run([ROOT / ".ci/find-python", "3.99"], capture_output=True, text=True)
    assert result.returncode == 1 and "uv python install 3.99" in result.stderr


def test_jetpack_6_requirements_need_no_compiler_and_no_torch():
    jetpack = {"platform_machine": "aarch64", "platform_release": "5.15.148-tegra", "python_version": "3.10"}
    requirements = map(Requirement, metadata.requires("edgekit-pdc"))
    names = {
        entry.name
        for entry in requirements
        if entry.marker is None or entry.marker.evaluate({**jetpack, "extra": "tensorrt"})
    }
    assert {"cuda-bindings", "openvino"} <= names and not names & {"pycuda", "tensorrt", "torch", "onnxruntime-gpu"}


def test_training_exits_without_leak_report(synthetic_dataset, tmp_path):
    arguments = ["train", CHECKPOINT, "--data", synthetic_dataset, "--epochs", 1, "--long-side", 32, "--images", 1]
    command = [sys.executable, "-m", "edgekit", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0 and "leaked" not in result.stderr

import os
import shutil

import pytest
from support import CHECKPOINT


@pytest.mark.parametrize(
    "command, exit_status, cause",
    [
        ("export missing.pth", 2, "does not exist"),
        ("export missing.pth --images many", 2, "--images"),
        ("quantize --unknown", 2, "--unknown"),
        ("report", 2, "no artifacts"),
    ],
)
def test_error_is_one_json_object(run_cli, command, exit_status, cause):
    error = run_cli(*command.split(), "--json", expected_status=exit_status).json
    assert error["status"] == "error" and cause in error["message"]


def test_file_names_that_are_not_utf8(run_cli, synthetic_dataset, small_crops, without_tensorrt):
    name = os.fsdecode(b"caf\xe9")
    shutil.copy(CHECKPOINT, f"{name}.pth")
    shutil.copytree(synthetic_dataset, name)
    for directory in ("images", "labels"):
        shutil.move(f"{name}/{directory}/test/300.png", f"{name}/{directory}/test/0{name}.png")
    options = ("--data", name, "--images", 2, "--out", f"{name}.out")
    assert "caf" in run_cli("export", f"{name}.pth", *options).stdout
    shutil.copy(f"{name}.out/model.onnx", f"{name}.onnx")
    result = run_cli("quantize", f"{name}.onnx", "--fp16", *options[:4], "--max-drift", 0.1, "--json")
    assert result.json["stages"][1]["source"] == "caf\ufffd.onnx"
    assert "caf" in run_cli("inspect", f"{name}.onnx").stdout

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from support import CHECKPOINT, write_synthetic_dataset

from edgekit.deploy import EdgeDetector

SPLITS = {"train": range(2), "val": range(2, 4), "test": range(4, 7)}


def get_image_count(run_cli, *options):
    return run_cli("export", CHECKPOINT, "--json", *options).json["stages"][-1]["accuracy"]["images"]


def test_stored_dataset_ranks_between_option_and_environment(run_cli, monkeypatch, small_crops, without_tensorrt):
    write_synthetic_dataset(Path("first"), SPLITS, (96, 96))
    write_synthetic_dataset(Path("second"), {**SPLITS, "test": range(7, 9)}, (96, 96))
    assert get_image_count(run_cli, "--data", "first", "--out", "workspace") == 3
    assert get_image_count(run_cli, "--out", "workspace") == 3
    quantized = run_cli("quantize", "workspace/model.onnx", "--fp16", "--out", "half", "--max-drift", 0.1, "--json")
    assert quantized.json["stages"][-1]["accuracy"]["images"] == 3
    assert get_image_count(run_cli, "--data", "second", "--out", "workspace") == 2
    shutil.rmtree("second")
    monkeypatch.setenv("EDGEKIT_DATA", "first")
    assert get_image_count(run_cli, "--out", "workspace") == 3
    monkeypatch.delenv("EDGEKIT_DATA")
    assert "second does not exist" in run_cli("export", CHECKPOINT, "--out", "workspace", expected_status=2).stderr


def test_input_range_and_tolerance_are_stored(run_cli, small_crops, without_tensorrt):
    write_synthetic_dataset(Path("data"), SPLITS, (96, 96))
    for path in Path("data/images").rglob("*.png"):
        Image.fromarray(np.array(Image.open(path).convert("L"), np.uint16) * 16).save(path)
    assert "--input-range" in run_cli("export", CHECKPOINT, "--data", "data", expected_status=2).stderr
    options = ("--data", "data", "--input-range", "0,4080", "--tolerance", 0.02, "--json")
    expected = run_cli("eval", CHECKPOINT, *options).json["ods"]
    run_cli("export", CHECKPOINT, *options)
    stages = run_cli("quantize", "--fp16", "--max-drift", 0.02, "--json").json["stages"]
    assert abs(stages[2]["accuracy"]["ods"] - expected) < 0.005
    assert json.loads(Path("edgekit.json").read_text())["dataset"]["data"] == "data"
    assert EdgeDetector("model.fp16.onnx")(path).max() > 0.5

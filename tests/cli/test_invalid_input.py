import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    CHECKPOINT,
    read_model_files,
)

from edgekit.models.pidinet.checkpoint import load_checkpoint

pytestmark = pytest.mark.usefixtures("small_crops", "without_tensorrt")


@pytest.fixture
def invalid_inputs(workspace_copy, synthetic_dataset):
    state = load_checkpoint(CHECKPOINT).state_dict()
    (workspace_copy / "truncated.pth").write_bytes(CHECKPOINT.read_bytes()[:20_000])
    (workspace_copy / "truncated.onnx").write_bytes((workspace_copy / "model.onnx").read_bytes()[:20_000])
    torch.save(torch.nn.Linear(2, 2).state_dict(), workspace_copy / "other.pth")
    torch.save(torch.nn.Linear(2, 2), workspace_copy / "pickled.pth")
    torch.save({key: value for key, value in state.items() if "block3_2" not in key}, workspace_copy / "partial.pth")
    torch.save({**state, "classifier.bias": torch.tensor([np.nan])}, workspace_copy / "nan.pth")
    shutil.copytree(synthetic_dataset / "images", workspace_copy / "unlabeled/images")
    for name in ("empty", "blank"):
        (workspace_copy / name).mkdir()
    Image.new("RGB", (50, 60), "red").save(workspace_copy / "blank/red.png")
    shutil.copy(CHECKPOINT, workspace_copy / "ckpt.pth")


@pytest.mark.parametrize(
    "command, cause",
    [
        ("export missing.pth", "does not exist"),
        ("export truncated.pth", "truncated"),
        ("export pickled.pth", "unpickling"),
        ("export other.pth", "not a PiDiNet"),
        ("export partial.pth", "block3_2"),
        ("export nan.pth", "NaN"),
        ("export ckpt.pth --pdc carv", "not a PDC order"),
        ("export ckpt.pth --data empty", "no images"),
        ("eval model.onnx --data unlabeled", "no labels"),
        ("eval model.onnx --max-drift 0.1", "a reference target"),
        ("export ckpt.pth --out truncated.pth/workspace", "cannot be written"),
        ("prune --ratio 1", "above 0 and below 1"),
        ("prune --ratio 0.95", "empty a layer"),
        ("prune --ratio 0.3 --speedup 2", "one of"),
        ("prune --resolution 49", "at least 50 and at most 100"),
        ("prune --speedup 500", "unreachable"),
        ("export ckpt.pth --preprocess caffe", "Expected one of"),
        ("build model.onnx --static --max-size 500x500", "one size"),
        ("build model.onnx --jetpack 3", "from 4 to 7"),
        ("bench --batch 1.5", "integers"),
        ("eval canny --flip", "only to models"),
        ("infer model.onnx blank --scales 0,5", "above 0"),
        ("infer model.onnx blank --style thin --bits 16", "16 for probabilities"),
        ("infer model.onnx missing.mp4", "does not exist"),
        ("report --out empty", "contains no artifacts"),
        ("inspect truncated.onnx", "truncated or invalid"),
        ("train ckpt.pth --batch-norm", "configures a new network"),
        ("train --like resnet", "Expected one of"),
        ("train --data unlabeled", "no labels"),
        ("train --teacher empty", "has no edge map"),
        ("quantize", "--int8"),
        ("quantize --int8 --out empty", "edgekit export"),
        ("quantize truncated.onnx --int8", "truncated or invalid"),
        ("quantize model.int8.onnx --int8", "already int8"),
        ("quantize --int8 --calibration empty", "no images"),
        ("quantize --int8 --calibration blank", "are blank"),
        ("quantize --int8 --keep-float nothing", "not a layer"),
        ("quantize --int8 --method best", "Expected one of"),
        ("quantize --int8 --size 500x500 --max-size 400x400", "exceeds --max-size 400x400"),
        ("bench --size big", "not a size"),
        ("bench --size 9000x9000", "exceeds the limit"),
        ("bench --runtime tvm", "not a runtime"),
        ("eval canny --thresholds 0", "at least 1 and at most 255"),
        ("fetch hed", "no download"),
    ],
)
def test_invalid_input_exits_2_and_changes_no_file(run_cli, workspace_copy, invalid_inputs, command, cause):
    before = read_model_files(workspace_copy)
    assert cause in run_cli(*command.split(), expected_status=2).stderr.splitlines()[-1]
    assert read_model_files(workspace_copy) == before

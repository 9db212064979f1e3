import json
import runpy
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgekit.cli.main import main
from edgekit.deploy import EdgeDetector
from edgekit.deploy.runtimes.registry import create_onnx_runner

ROOT = Path(__file__).parent.parent
CHECKPOINT = ROOT / "demo" / "tiny.pth"
write_synthetic_dataset = runpy.run_path(str(ROOT / "demo" / "synthetic_dataset.py"))["write_synthetic_dataset"]


def call_cli(*arguments):
    """Return the exit status of a command."""
    with pytest.raises(SystemExit) as exit_info, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["edgekit", *map(str, arguments)])
        main()
    return exit_info.value.code


def write_test_dataset(directory):
    write_synthetic_dataset(
        directory, {"train": range(100, 112), "val": range(200, 212), "test": range(300, 340)}, (160, 192)
    )


def write_workspace(directory, dataset):
    for command in (("export", CHECKPOINT), ("quantize", "--int8")):
        assert call_cli(*command, "--data", dataset, "--out", directory) == 0


def create_detector(model, runtime="onnxruntime"):
    return EdgeDetector(create_onnx_runner(model, runtime))


def compute_rms(first, second):
    return float(np.sqrt(np.mean((first - second) ** 2)))


def modify_initializers(model, name, change):
    """Return a copy with `change` applied to each initializer whose name contains `name`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    tensors = [tensor for tensor in copy.graph.initializer if name in tensor.name]
    assert tensors
    for tensor in tensors:
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(array), array.dtype), tensor.name))
    return copy


def degrade_model(model):
    """Return a much less accurate model, whose stem reads only the red channel."""
    return modify_initializers(model, "init_block.weight", lambda kernel: kernel * np.array([1, 0, 0])[:, None, None])


def write_modified_checkpoint(path):
    """Write a checkpoint whose weights differ slightly from `CHECKPOINT`'s, and return `path`."""
    import torch

    content = torch.load(CHECKPOINT)
    content["state_dict"]["classifier.bias"] += 0.1
    torch.save(content, path)
    return path


def write_video(path, frames, codec="FFV1"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 12, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()


def read_records(directory):
    return json.loads((directory / "edgekit.json").read_text())["artifacts"]


def read_model_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("model*")}


if __name__ == "__main__":  # Write the directory that EDGEKIT_TEST_WORKSPACE names.
    with tempfile.TemporaryDirectory() as dataset:
        write_test_dataset(Path(dataset))
        write_workspace(sys.argv[1], dataset)

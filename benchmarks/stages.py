"""Wall time and peak memory of the commands that create or evaluate a model, in an empty workspace and when cached.

    python benchmarks/stages.py pidinet-tiny TINY

The arguments are the name of an official checkpoint and a new workspace directory, which is not deleted afterward.
EDGEKIT_TEST_DATA sets the data directory.
"""

import argparse
import os
import shutil
from itertools import cycle
from pathlib import Path

from baselines import BSDS, DATA_DIRECTORY, get_pretrained_path
from cli_timing import measure_command

from edgekit.cli.output import print_table

REPEATED_COMMANDS = (
    "export ckpt.pth",
    "quantize --int8",
    "report",
    "quantize model.onnx --fp16 --images 10 --max-drift 0.01 --out fp16",
)
SINGLE_RUN_COMMANDS = (
    "eval model.int8.onnx --images 10",
    "eval model.int8.onnx",
    "build model.int8.onnx --size 64x64 --batch 8 --out small",
    "build model.int8.onnx --size 2160x3840 --out large",
    "build model.int8.onnx --jetpack 5.1 --out jetson",
    "quantize model.onnx --int8 --no-check --calibration 10 --out int8-10",
    "quantize model.onnx --int8 --no-check --calibration 2000 --out int8-2000",
    "prune ckpt.pth --speedup 1.5 --minutes 0 --no-check --out pruned",
    "train ckpt.pth --epochs 1 --images 10 --out fine-tuned",
    "inspect ckpt.pth",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    (workspace := arguments.directory.resolve()).mkdir(parents=True)
    shutil.copy(get_pretrained_path(arguments.name), workspace / "ckpt.pth")
    os.environ["EDGEKIT_DATA"] = str(DATA_DIRECTORY / "BSDS500")
    for image_count in (10, 2000):
        (calibration_directory := workspace / str(image_count)).mkdir()
        for index, path in zip(range(image_count), cycle(BSDS.get_image_paths("train"))):
            shutil.copy(path, calibration_directory / f"{index}{path.suffix}")

    rows = []
    for command in (*REPEATED_COMMANDS, *SINGLE_RUN_COMMANDS):
        seconds, peak_mb = measure_command(workspace, *command.split())
        repeat_seconds = measure_command(workspace, *command.split())[0] if command in REPEATED_COMMANDS else ""
        rows.append((command, seconds, peak_mb, repeat_seconds))
    print_table(("Command", "Seconds", "Peak MB", "Second run, s"), rows)


if __name__ == "__main__":
    main()

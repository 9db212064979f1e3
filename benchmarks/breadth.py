"""Speed outside the default 321×481 case: other image and batch sizes, cold starts, directories and video.

    python benchmarks/breadth.py pidinet-tiny=TINY/model.int8.onnx pidinet=FULL/model.int8.onnx

Each argument is NAME=PATH, where NAME is the model's official checkpoint. EDGEKIT_TEST_DATA sets the data directory.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
from baselines import BSDS, create_openvino_baselines, create_openvino_detector, load_pretrained
from cli_timing import measure_command
from PIL import Image

from edgekit.cli.output import print_table
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import make_random_input, time_calls

SHAPES = [(1, 64, 64), (8, 64, 64), (1, 321, 481), (8, 321, 481), (1, 720, 1280), (1, 2160, 3840)]
CALIBRATION_IMAGE_COUNT = 8  # The baseline's speed does not depend on its calibration quality.
SINGLE_RUN_THRESHOLD_SECONDS = 2  # A slower call, such as on a 4K frame, is timed only once after the first call.
INFER_INPUTS = {
    "one image, cold cache": "ten/0.jpg",
    "one image": "ten/1.jpg",
    "10 images": "ten",
    "100 images": "hundred",
    "100 frames": "video.mp4",
    "2,000 small images of mixed sizes": "mixed",
    "24 megapixels": "large.jpg",
}


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def benchmark_shapes(checkpoint_name: str, model_path: Path) -> list[tuple[str, ...]]:
    """Return a table row for each of `SHAPES`: the cold and warm times of `EdgeDetector` and the fastest baseline."""
    calibration_paths = BSDS.get_image_paths("train")[:CALIBRATION_IMAGE_COUNT]
    baseline_models = create_openvino_baselines(load_pretrained(checkpoint_name), calibration_paths).values()
    rows: list[tuple[str, ...]] = []
    for batch_size, height, width in SHAPES:
        detector = EdgeDetector(model_path)
        images = make_random_input(detector, (height, width), batch_size)
        baseline_calls = [partial(create_openvino_detector(model), images) for model in baseline_models]
        calls = [partial(detector, images), *baseline_calls]
        cold_seconds = [measure_seconds(call) for call in calls]
        if max(cold_seconds) > SINGLE_RUN_THRESHOLD_SECONDS:
            warm_ms = [measure_seconds(call) * 1000 for call in calls]
        else:
            warm_ms = [latency.median for latency in time_calls(calls, 0.6)]
        rows.append(
            (
                checkpoint_name,
                f"{batch_size}x{height}x{width}",
                f"{cold_seconds[0]:.2f}",
                f"{min(cold_seconds[1:]):.2f}",
                f"{warm_ms[0]:.1f}",
                f"{min(warm_ms[1:]):.1f}",
                f"{min(warm_ms[1:]) / warm_ms[0]:.2f}x",
            )
        )
    return rows


def write_inputs(directory: Path) -> None:
    """Write the files and directories of `INFER_INPUTS`."""
    images = [Image.open(path) for path in BSDS.get_image_paths("val")]
    for name, image_count, min_size in (("ten", 10, None), ("hundred", 100, None), ("mixed", 2000, 64)):
        (directory / name).mkdir()
        for index in range(image_count):
            size = (min_size + index % 50, min_size + index % 37) if min_size else (481, 321)
            images[index % len(images)].resize(size).save(directory / name / f"{index}.jpg")
    images[0].resize((6000, 4000)).save(directory / "large.jpg")
    writer = cv2.VideoWriter(str(directory / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (480, 320))
    for path in (directory / "hundred").iterdir():
        frame = cv2.imread(str(path))
        assert frame is not None
        writer.write(frame[:320, :480])
    writer.release()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    pairs = (argument.split("=") for argument in parser.parse_args().models)
    model_paths = {name: Path(path).resolve() for name, path in pairs}
    columns = ("Model", "NxHxW", "First call s", "Baseline", "Warm call ms", "Baseline", "Speedup")
    print_table(columns, [row for name, path in model_paths.items() for row in benchmark_shapes(name, path)])

    with tempfile.TemporaryDirectory() as temporary_directory:
        write_inputs(directory := Path(temporary_directory))
        rows = [("", command, *measure_command(directory, command)) for command in ("--help", "doctor")]
        for name, path in model_paths.items():
            rows += [
                (name, f"infer, {label}", *measure_command(directory, "infer", path, input_path, "--force"))
                for label, input_path in INFER_INPUTS.items()
            ]
            rows += [(name, command, *measure_command(directory, command, path)) for command in ("inspect", "bench")]
    print_table(("Model", "Command", "Seconds", "Peak MB"), rows)


if __name__ == "__main__":
    main()

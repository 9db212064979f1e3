"""Latency and ODS of edgekit's engines and of the torch and TensorRT baselines on one GPU, with interleaved timing.

    python benchmarks/gpu.py DIRECTORY MODEL [MODEL ...]

MODEL is an ONNX file from `edgekit quantize`. DIRECTORY stores the baseline models and the engines. The first run
writes the plain export there, and prints the NVIDIA Model Optimizer command that creates the INT8 baseline from it.
EDGEKIT_TEST_DATA sets the data directory.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from baselines import BSDS, ReferenceNetwork, export_reference_onnx, load_pretrained

from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16
from edgekit.cli.output import print_table
from edgekit.core.constants import BSDS_SIZE
from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256
from edgekit.core.images import read_image
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import time_calls
from edgekit.deploy.engine.builder import EngineBuilder
from edgekit.deploy.runtimes.tensorrt_runner import TensorRtRunner
from edgekit.evaluation.scoring import score_detector
from edgekit.options.engine import EngineOptions
from edgekit.options.evaluation import EvaluationConfig
from edgekit.pipeline.engine_factory import apply_strong_types

SHAPES = [(1, *BSDS_SIZE), (8, *BSDS_SIZE), (1, 1080, 1920)]
BASELINE_NAMES = ("TensorRT, plain FP16", "TensorRT, Model Optimizer INT8")
CALIBRATION_IMAGE_COUNT = 32


class TorchDetector:
    """The reference network with pinned host buffers: eager in fp32, or compiled in bf16 and run as a CUDA graph."""

    def __init__(self, shape, is_compiled):
        network = ReferenceNetwork(load_pretrained("pidinet")).cuda().to(memory_format=torch.channels_last)
        self.host_input = torch.zeros((*shape, 3), dtype=torch.uint8).pin_memory()
        self.host_output = torch.zeros(shape).pin_memory()
        self.device_input = self.host_input.cuda()
        self.start_event, self.end_event = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        forward = torch.compile(network, dynamic=False) if is_compiled else network

        def run_network():
            with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, is_compiled, cache_enabled=False):
                self.device_output = forward(self.device_input)[:, 0].float()

        self.run_network = run_network
        if is_compiled:
            for _ in range(3):
                run_network()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                run_network()
            # The graph does not own the weights, so the network must outlive it.
            self.run_network, self.network = graph.replay, network

    def __call__(self, images):
        self.host_input.numpy()[:] = images
        self.device_input.copy_(self.host_input, non_blocking=True)
        self.start_event.record()
        self.run_network()
        self.end_event.record()
        self.host_output.copy_(self.device_output, non_blocking=True)
        torch.cuda.synchronize()
        return self.host_output.numpy().copy()

    def get_compute_ms(self):
        return self.start_event.elapsed_time(self.end_event)


class EngineDetector(EdgeDetector):
    runner: TensorRtRunner

    def get_compute_ms(self):
        return self.runner.get_device_times().compute


def load_baseline_models(directory):
    """Return the ONNX models by name, or exit with instructions if the INT8 model is not in `directory`."""
    plain_path, int8_path, calibration_path = (directory / name for name in ("plain.onnx", "int8.onnx", "images.npy"))
    if not int8_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        onnx.save(export_reference_onnx(load_pretrained("pidinet")), plain_path)
        images = [image for image in map(read_image, BSDS.get_image_paths("train")) if image.shape[:2] == BSDS_SIZE]
        np.save(calibration_path, images[:CALIBRATION_IMAGE_COUNT])
        sys.exit(
            "In another environment, with nvidia-modelopt[onnx] installed, run this and then repeat the command:\n"
            f"python -m modelopt.onnx.quantization --onnx_path {plain_path} --output_path {int8_path} "
            f"--quantize_mode int8 --calibration_data_path {calibration_path} --calibration_method max "
            "--calibration_shapes image:1x321x481x3 --calibration_eps cpu"
        )
    return dict(zip(BASELINE_NAMES, (convert_to_fp16(onnx.load(plain_path)), onnx.load(int8_path)), strict=True))


def open_engine(model, shape, directory):
    """Return a detector with an engine of `model` for the N×H×W `shape`. The plan is cached in `directory`."""
    builder = EngineBuilder()
    model = model if builder.library.has_precision_flags else apply_strong_types(model)
    path = directory / f"{compute_sha256(model.SerializeToString())[:16]}-{'x'.join(map(str, shape))}.plan"
    if not path.exists():
        profile = builder.create_profile(model, EngineOptions(size=shape[1:], batch_size=shape[0]))
        path.write_bytes(builder.build(model, profile))
    return EngineDetector(TensorRtRunner(path.read_bytes(), None))


def make_images(shape):
    """Return N×H×W×3 test images, repeated along H and W to fill the N×H×W `shape`."""
    images = [image for image in map(read_image, BSDS.get_image_paths("test")[:20]) if image.shape[:2] == BSDS_SIZE]
    return np.ascontiguousarray(np.tile(images[: shape[0]], (1, 4, 4, 1))[:, : shape[1], : shape[2]])


def time_detectors(detectors, shape, seconds):
    """Return a table row per detector: median compute and host-to-host ms, and speedups over the best baseline."""
    images = make_images(shape)
    compute_times_ms: dict[str, list[float]] = {name: [] for name in detectors}

    def run_detector(name):
        detectors[name](images)
        compute_times_ms[name].append(detectors[name].get_compute_ms())

    latencies = time_calls([partial(run_detector, name) for name in detectors], seconds)
    median_ms = {
        name: np.array([np.median(compute_times_ms[name][-latency.runs :]), latency.median])
        for name, latency in zip(detectors, latencies, strict=True)
    }
    baseline_ms = np.min([median_ms[name] for name in BASELINE_NAMES], axis=0)
    return [
        (
            "x".join(map(str, shape)),
            name,
            *(f"{ms:.3f}" for ms in times_ms),
            *(f"{speedup:.2f}x" for speedup in baseline_ms / times_ms),
        )
        for name, times_ms in median_ms.items()
    ]


def compute_ods(detect, name):
    try:
        return f"{score_detector(detect, BSDS.get_labeled_samples('test'), EvaluationConfig(), name).ods:.4f}"
    except InputError as error:  # A plain FP16 cast can overflow to NaN.
        return str(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="measurement time for each detector and shape")
    arguments = parser.parse_args()
    models = load_baseline_models(arguments.directory) | {str(path): onnx.load(path) for path in arguments.models}
    for shape in SHAPES:
        engines = {name: open_engine(model, shape, arguments.directory) for name, model in models.items()}
        detectors = {
            "torch, eager": TorchDetector(shape, is_compiled=False),
            "torch.compile, bf16": TorchDetector(shape, is_compiled=True),
            **engines,
        }
        columns = ("NxHxW", "Detector", "Compute ms", "Host ms", "Compute speedup", "Host speedup")
        print_table(columns, time_detectors(detectors, shape, arguments.seconds))
        if shape == SHAPES[0]:
            print_table(("Detector", "ODS"), [(name, compute_ods(detect, name)) for name, detect in engines.items()])
        for engine in engines.values():
            engine.close()


if __name__ == "__main__":
    main()

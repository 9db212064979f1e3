"""Latency and ODS of edgekit's models and of the torch, ONNX Runtime and OpenVINO baselines, with interleaved timing.

    python benchmarks/peers.py [MODEL.onnx ...]

Without MODEL, the script exports and quantizes table5_pidinet. EDGEKIT_TEST_DATA sets the data directory.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from baselines import BSDS, create_openvino_baselines, create_openvino_detector, export_reference_onnx, load_pretrained

from edgekit.calibration.int8 import quantize_int8
from edgekit.cli.output import print_table
from edgekit.core.allocator import disable_malloc_trimming
from edgekit.core.images import read_image
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import time_calls
from edgekit.deploy.runtimes.registry import create_onnx_runner
from edgekit.evaluation.scoring import score_detector
from edgekit.models.pidinet.onnx_export import export_onnx
from edgekit.models.pidinet.reparameterization import reparameterize_model
from edgekit.options.evaluation import EvaluationConfig


@disable_malloc_trimming()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--images", type=int, help="score on the first N test images")
    arguments = parser.parse_args()
    model, calibration_paths = load_pretrained("pidinet"), BSDS.get_image_paths("train")

    edgekit_detectors = {f"edgekit, {path}": EdgeDetector(path) for path in arguments.models}
    if not edgekit_detectors:
        int8_model = quantize_int8(export_onnx(model), calibration_paths).model
        edgekit_detectors["edgekit, INT8"] = EdgeDetector(create_onnx_runner(int8_model))
    baseline_detectors = {
        name: create_openvino_detector(baseline_model)
        for name, baseline_model in create_openvino_baselines(model, calibration_paths).items()
    }
    detectors: dict[str, Callable[[UInt8Array], Float32Array]] = {
        "torch, pixel differences": model.detect,
        "torch, reparameterized": reparameterize_model(model).detect,
        "ONNX Runtime, fp32": EdgeDetector(create_onnx_runner(export_reference_onnx(model), "onnxruntime")),
        **baseline_detectors,
        **edgekit_detectors,
    }

    samples = BSDS.get_labeled_samples("test", arguments.images)
    image = read_image(samples[0].require_image())
    latencies = time_calls([partial(detect, image) for detect in detectors.values()], 4)
    median_ms = {name: latency.median for name, latency in zip(detectors, latencies, strict=True)}
    baseline_ms = min(median_ms[name] for name in baseline_detectors)
    rows = [
        (
            name,
            f"{score_detector(detect, samples, EvaluationConfig(), name).ods:.4f}",
            f"{median_ms[name]:.1f}",
            f"{baseline_ms / median_ms[name]:.2f}x",
        )
        for name, detect in detectors.items()
    ]
    print_table(("Detector", "ODS", "Median ms", "Speedup over the baseline"), rows)


if __name__ == "__main__":
    main()

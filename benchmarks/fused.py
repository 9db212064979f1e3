"""Checks of the fused runtime on the official checkpoints. The exit status is 1 if any row fails.

    python benchmarks/fused.py interpret DIRECTORY   # No GPU: each kernel and the edge map against the graph.
    python benchmarks/fused.py compile DIRECTORY     # No GPU: each SM, without spills, and the launches of the cubins.
    python benchmarks/fused.py gpu DIRECTORY         # The local GPU: the edge map against the graph, and latency.

DIRECTORY stores the quantized graphs as NAME.PRECISION.onnx. Missing ones are calibrated briefly, from the data in
EDGEKIT_TEST_DATA: they serve to check the runtime, not to score it. `--models` also accepts the NAME of any other graph
in DIRECTORY. `pruned` is `pidinet` with irregular widths, removed layers and a lowered resolution, without training.
"""

import argparse
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgekit.core.constants import BSDS_SIZE
from edgekit.core.errors import EdgekitError, InputError
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy.benchmark.timing import time_calls
from edgekit.deploy.fused.compiler import SUPPORTED_SMS, compile_model
from edgekit.deploy.fused.program import serialize_program
from edgekit.deploy.fused.runner import FusedRunner
from edgekit.deploy.hardware.gpu import Gpu
from edgekit.deploy.runtimes.probe_check import PROBE_TOLERANCE
from edgekit.deploy.runtimes.tensorrt_runner import require_gpu
from edgekit.models.pidinet.pretrained import PRETRAINED

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from fakes.fake_fused_gpu import install_fake_fused_gpu
from fakes.fused_reference import MAX_FEATURE_ERROR, MAX_HEAD_ERROR, compare_kernels, make_metadata, run_graph

GPU_SHAPES = [(1, *BSDS_SIZE), (8, *BSDS_SIZE), (1, 1080, 1920)]
INTERPRETED_SHAPE = (2, 27, 43)
MAX_RMS_ERRORS = {"fp16": 0.002, "int8": PROBE_TOLERANCE}
CALIBRATION_IMAGE_COUNT = 4


def load_graph(directory, name, precision):
    if not (path := directory / f"{name}.{precision}.onnx").exists():
        directory.mkdir(parents=True, exist_ok=True)
        onnx.save(create_graph(name, precision), path)
    return onnx.load(path)


def create_graph(name, precision):
    from edgekit.calibration import fp16, int8
    from edgekit.models.pidinet.checkpoint import load_checkpoint
    from edgekit.models.pidinet.onnx_export import export_onnx

    data_directory = Path(os.environ["EDGEKIT_TEST_DATA"])
    model = load_checkpoint(data_directory / "checkpoints" / f"table5_{name.replace('pruned', 'pidinet')}.pth")
    graph = export_onnx(prune_model(model) if name == "pruned" else model)
    image_paths = sorted((data_directory / "BSDS500").glob("**/train/*.jpg"))[:CALIBRATION_IMAGE_COUNT]
    if precision == "fp16":
        return fp16.quantize_fp16(graph, image_paths)
    int8.SEARCH_PIXELS = 30_000
    return int8.quantize_int8(graph, image_paths, method="percentile").model


def prune_model(model):
    import torch

    from edgekit.models.pidinet.network import PiDiNet
    from edgekit.models.pruning.groups import PruningGroup, prune_groups

    widths = {(0, "residual"): 42, (1, "residual"): 84, (2, "residual"): 150, (3, "residual"): 104, (0, "head"): 0}
    widths |= {(1, "head_hidden"): 8, (2, "head_output"): 13, (1, "branches"): 2, (2, "blocks"): 1, (3, "blocks"): 0}
    model = prune_groups(model, {PruningGroup(*group): range(width) for group, width in widths.items()})
    model = PiDiNet.from_state_dict(model.state_dict(), replace(model.config, resolution=75)).requires_grad_(False)
    # Without training, the edge map is zero. Standardize the logits, so that a comparison can fail.
    logits = model(torch.tensor(make_images(*INTERPRETED_SHAPE)))[:, -1]
    model.classifier.weight.div_(logits.std())
    model.classifier.bias.sub_(logits.mean()).div_(logits.std())
    return model


def make_images(batch_size, height, width):
    """Return synthetic images, as an engine's probes are."""
    return np.stack([make_synthetic_sample(seed, height, width)[0] for seed in range(batch_size)])


def compare_edges(actual, expected, precision):
    """Return whether the edge maps agree, and their errors as text."""
    rms_error = np.sqrt(np.mean((actual - expected) ** 2))
    return rms_error <= MAX_RMS_ERRORS[
        precision
    ] < expected.std(), f"RMS {rms_error:.5f}, max {np.abs(actual - expected).max():.4f}"


def check_interpreter(model, precision):
    images = make_images(*INTERPRETED_SHAPE)
    with pytest.MonkeyPatch.context() as patch:
        device = install_fake_fused_gpu(patch, interpret=True)
        program = compile_model(model, device.sm)
        with FusedRunner(program, make_metadata(program)) as runner:
            comparison = compare_kernels(runner, device, program, model, images)
    is_close, errors = compare_edges(comparison.edges, run_graph(model, images), precision)
    feature_error, costs = max(comparison.feature_errors.values()), program.compute_costs((1, *BSDS_SIZE))
    return (
        is_close and feature_error <= MAX_FEATURE_ERROR and comparison.head_error <= MAX_HEAD_ERROR,
        f"{errors}, layers {feature_error:.4f}, heads {comparison.head_error:.4f}; {len(costs)} launches, "
        f"{sum(cost.byte_count for cost in costs) / 1e6:.0f} MB, "
        f"{sum(cost.mac_count for cost in costs) / 1e9:.2f} GMAC",
    )


def check_compilation(model, sm):
    """`compile_model` rejects spills and excess shared memory, and the fake driver checks each launch."""
    with pytest.MonkeyPatch.context() as patch:
        install_fake_fused_gpu(patch, Gpu("GPU", sm), compile_kernels=True).run_source_graph = lambda *arguments: None
        start_times = os.times()
        program = compile_model(model, sm)
        cpu_seconds = sum(os.times()[:4]) - sum(start_times[:4])
        with FusedRunner(program, metadata := make_metadata(program)) as runner:
            runner.run(make_images(*INTERPRETED_SHAPE))
    kernels = program.schedule.kernels
    registers = [kernel.register_count for kernel in kernels if kernel.source.function == "run_block"]
    return (
        all(kernel.uses_tensor_cores for kernel in kernels if "LENGTH" in kernel.source.constants),
        f"{len(kernels)} kernels, {min(registers)}-{max(registers)} registers in blocks, "
        f"{max(kernel.shared_bytes for kernel in kernels) / 1024:.0f} KiB shared, "
        f"file {len(serialize_program(program, metadata)) / 1e6:.2f} MB, {cpu_seconds:.0f} CPU s",
    )


def check_gpu(model, precision, shape, int8_activations):
    program, images = compile_model(model, require_gpu(None).sm, int8_activations), make_images(*shape)
    with FusedRunner(program, make_metadata(program)) as runner:
        edges = runner.run(images)
        (latency,) = time_calls([partial(runner.run, images)], seconds=2)
        compute_ms = np.median([(runner.run(images), runner.get_device_times().compute)[1] for _ in range(50)])
        is_reproducible = np.array_equal(runner.run(images), edges)
        layer_timings = runner.profile_layers(images, 20)
    is_close, errors = compare_edges(edges, run_graph(model, images), precision)
    lines = [
        f"{errors}, replay equal: {is_reproducible}, {compute_ms:.3f} ms compute, {latency.median:.3f} ms in total"
    ]
    for timing, cost in zip(layer_timings, program.compute_costs(shape), strict=True):
        lines.append(f"    {cost.name:12} {timing.ms:7.3f} ms {cost.byte_count / timing.ms / 1e6:6.0f} GB/s")
    return is_close and is_reproducible, "\n".join(lines)


def list_checks(arguments, model, precision):
    """Return a label and a function for each row of one graph."""
    if arguments.mode == "interpret":
        return [("", partial(check_interpreter, model, precision))]
    if arguments.mode == "compile":
        return [(f" SM{sm}", partial(check_compilation, model, sm)) for sm in arguments.sms]
    return [
        (f" {shape} {activations} activations", partial(check_gpu, model, precision, shape, activations == "int8"))
        for activations in dict.fromkeys((precision, "fp16"))
        for shape in GPU_SHAPES
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=("interpret", "compile", "gpu"))
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", default=[*PRETRAINED, "pruned"])
    parser.add_argument("--precisions", nargs="+", choices=MAX_RMS_ERRORS, default=list(MAX_RMS_ERRORS))
    parser.add_argument("--sms", nargs="+", type=int, choices=SUPPORTED_SMS, default=SUPPORTED_SMS)
    arguments, failure_count = parser.parse_args(), 0
    if arguments.mode == "gpu":
        print(require_gpu(None))
    for name in arguments.models:
        for precision in arguments.precisions:
            for label, run_check in list_checks(arguments, load_graph(arguments.directory, name, precision), precision):
                try:
                    is_passed, description = run_check()
                except (AssertionError, InputError) as error:
                    is_passed, description = False, repr(error)
                failure_count += not is_passed
                print(f"{'passed' if is_passed else 'FAILED'} {name} {precision}{label}: {description}", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except EdgekitError as error:
        sys.exit(str(error))

"""Measure the scorer's time and memory on 200 edge maps and on worst cases, and compare it with pyEdgeEval.

    python benchmarks/scorer.py EDGE_MAP_DIRECTORY [--peer N]

`edgekit infer` writes the edge maps. The dataset is read from EDGEKIT_TEST_DATA. --peer needs `pip install pyEdgeEval`.
"""

import argparse
import os
import resource
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from edgekit.cli.output import print_table
from edgekit.core.optional_imports import import_optional
from edgekit.datasets.discovery import open_dataset
from edgekit.datasets.edge_maps import read_edge_map
from edgekit.datasets.labels import read_labels
from edgekit.evaluation.metrics import compute_levels, count_matches, get_thresholds
from edgekit.evaluation.nms import apply_nms
from edgekit.evaluation.scoring import score_directory
from edgekit.evaluation.thinning import thin_levels
from edgekit.options.evaluation import EvaluationConfig

DEFAULT_CONFIG = EvaluationConfig()


def measure_call(function, *arguments) -> tuple[float, float]:
    """Return the call's duration in seconds, and the process's peak resident memory so far in MB."""
    started_at = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_at, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def score_edge_map(edge_map, labels, config=DEFAULT_CONFIG) -> None:
    count_matches(compute_levels(edge_map, config), labels, config)


def upscale_label(label, factor):
    """Return `label` resized by `factor` and thinned to a width of one pixel."""
    upscaled = ndimage.zoom(label, factor, order=0)
    thinned = np.zeros(upscaled.shape, bool)
    thinned.flat[thin_levels(upscaled.astype(np.uint8), 1)[0]] = True
    return thinned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edge_map_directory", type=Path)
    parser.add_argument("--peer", type=int, default=0, help="number of edge maps to time pyEdgeEval on")
    arguments = parser.parse_args()
    directory = arguments.edge_map_directory
    samples = open_dataset(Path(os.environ["EDGEKIT_TEST_DATA"], "BSDS500")).get_labeled_samples("test")
    cases = [
        (read_edge_map(next(directory.glob(f"{sample.name}.*"))), read_labels(sample.label_paths))
        for sample in samples[: max(1, arguments.peer)]
    ]
    edge_map, labels = cases[0]
    score_edge_map(edge_map, labels)  # Warm-up: the first call compiles the kernels or loads them from the cache.

    noise = np.random.default_rng(0).random(edge_map.shape, np.float32)
    upscaled_case = ndimage.zoom(edge_map, 10**0.5, order=1), [upscale_label(label, 10**0.5) for label in labels]
    results = {
        f"{len(samples)} edge maps, all cores": measure_call(score_directory, directory, samples, DEFAULT_CONFIG),
        "Uniform noise": measure_call(score_edge_map, noise, labels),
        "Uniform noise, no NMS": measure_call(score_edge_map, noise, labels, EvaluationConfig(nms=False)),
        "Constant edge map": measure_call(score_edge_map, np.full_like(edge_map, 0.5), labels),
        "Edge map of 10 times the area": measure_call(score_edge_map, *upscaled_case),
    }
    if arguments.peer:
        score_with_peer = import_optional("pyEdgeEval.common.binary_label").evaluate_boundaries_threshold_multiple_gts
        nms_cases = [(apply_nms(np.float32(edge_map)) / 255, labels) for edge_map, labels in cases]
        thresholds = get_thresholds(DEFAULT_CONFIG)
        edgekit_result = measure_call(lambda: [score_edge_map(*case) for case in cases])
        peer_result = measure_call(
            lambda: [score_with_peer(thresholds, *case, max_dist=DEFAULT_CONFIG.tolerance) for case in nms_cases]
        )
        results[f"{len(cases)} edge maps, one core"] = edgekit_result
        results[f"The same, pyEdgeEval: {peer_result[0] / edgekit_result[0]:.0f} times as long"] = peer_result
    rows = [(name, f"{seconds:.2f}", f"{peak_mb:.0f}") for name, (seconds, peak_mb) in results.items()]
    print_table(("Case", "Seconds", "Peak MB"), rows)


if __name__ == "__main__":
    main()

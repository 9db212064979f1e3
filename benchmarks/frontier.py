"""The accuracy-latency trade-off of pruned models and official checkpoints, with interleaved timing.

    python benchmarks/frontier.py --official DIR... --pruned DIR... --plot docs/frontier.svg

Each DIR is a workspace with a model.int8.onnx; its name labels the point. EDGEKIT_TEST_DATA sets the data directory.
"""

import argparse
from functools import partial
from pathlib import Path

from baselines import BSDS
from matplotlib import rc_context
from matplotlib.figure import Figure

from edgekit.cli.output import print_table
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import make_random_input, time_calls
from edgekit.evaluation.scoring import score_detector
from edgekit.options.evaluation import EvaluationConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--official", nargs="+", type=Path, required=True)
    parser.add_argument("--pruned", nargs="+", type=Path, required=True)
    parser.add_argument("--plot", type=Path, required=True)
    arguments = parser.parse_args()
    detectors = {
        workspace: EdgeDetector(workspace / "model.int8.onnx") for workspace in arguments.official + arguments.pruned
    }
    latencies = time_calls([partial(detector, make_random_input(detector)) for detector in detectors.values()], 2)
    samples = BSDS.get_labeled_samples("test")
    points = {
        workspace: (latency.median, score_detector(detector, samples, EvaluationConfig(), workspace.name).ods)
        for (workspace, detector), latency in zip(detectors.items(), latencies, strict=True)
    }
    rows = [(workspace.name, f"{ods:.4f}", f"{median_ms:.1f}") for workspace, (median_ms, ods) in points.items()]
    print_table(("Model", "ODS", "Median ms"), rows)

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for label, workspaces, marker in (("official", arguments.official, "o"), ("pruned", arguments.pruned, "D")):
        axes.plot(*zip(*(points[workspace] for workspace in workspaces), strict=True), marker, label=label)
    for workspace, point in points.items():
        axes.annotate(workspace.name.removeprefix("pidinet-"), point, (6, -3), textcoords="offset points", size=8)
    max_latency_ms = max(latency.median for latency in latencies)
    axes.set(xlabel="INT8 latency at 321×481, ms", ylabel="ODS", xlim=(0, 1.2 * max_latency_ms))
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(arguments.plot, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

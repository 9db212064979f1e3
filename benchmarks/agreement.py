"""The gate without labels beside the gate with labels, on models of varied damage.

    python benchmarks/agreement.py DIRECTORY [MODEL...]

Each MODEL is an ONNX file derived from `pidinet`, such as the outputs of `edgekit run`. The other models are generated.
DIRECTORY caches models and scores. The agreement budgets are fitted on val, and the test table checks them.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from baselines import BSDS, load_pretrained
from onnx import numpy_helper

from edgekit.calibration.int8 import quantize_int8
from edgekit.cli.output import print_table
from edgekit.core.allocator import disable_malloc_trimming
from edgekit.core.onnx_model import load_model
from edgekit.core.types import Array
from edgekit.datasets.labels import read_labels
from edgekit.evaluation.agreement import create_pseudo_label, estimate_edge_level
from edgekit.evaluation.metrics import Scores, compute_levels, count_matches
from edgekit.evaluation.scoring import collect_scores, read_sample_image
from edgekit.models.pidinet.onnx_export import export_onnx
from edgekit.models.pruning.pruner import prune_and_recover
from edgekit.options.evaluation import EvaluationConfig
from edgekit.pipeline.gates.budgets import BUDGETS
from edgekit.pipeline.model_loading import open_onnx_detector

CONFIG = EvaluationConfig()
SPLITS = {split: BSDS.get_labeled_samples(split) for split in ("val", "test")}
ModelFactory = Callable[[], onnx.ModelProto]


def export_pretrained(name: str) -> onnx.ModelProto:
    return export_onnx(load_pretrained(name))


def corrupt_weights(name: str, change: Callable[[Array], Array]) -> onnx.ModelProto:
    """Return the graph with `change` applied to the weights of every 1×1 convolution."""
    model = export_pretrained(name)
    for tensor in model.graph.initializer:
        if tensor.name.endswith("weight") and tensor.dims[2:] == [1, 1]:
            weights = change(numpy_helper.to_array(tensor)).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return model


def add_noise(sigma: float, weights: Array) -> Array:
    return weights * np.random.default_rng(weights.size).normal(1, sigma, weights.shape)


def round_to_bits(bit_count: int, weights: Array) -> Array:
    step = np.abs(weights).max(axis=1, keepdims=True) / (2 ** (bit_count - 1) - 1) + 1e-20
    return np.rint(weights / step) * step


def quantize_pretrained(name: str, method: str) -> onnx.ModelProto:
    return quantize_int8(export_pretrained(name), BSDS.get_image_paths("train")[:64], method).model


def prune_without_training(name: str, ratio: float, directory: Path) -> onnx.ModelProto:
    image_paths = BSDS.get_image_paths("train"), BSDS.get_image_paths("val")
    return export_onnx(
        prune_and_recover(load_pretrained(name), ratio, 100, 0, image_paths, directory / "pruning").model
    )


def iterate_candidates(paths: list[Path], directory: Path) -> Iterator[tuple[str, str, ModelFactory]]:
    """Yield each model's reference, description and factory."""
    for reference, sigmas, bit_counts in (
        ("pidinet-tiny", (0.01, 0.03, 0.06, 0.12), (7, 5, 4)),
        ("pidinet-tiny-l", (0.02, 0.05), (6, 5)),
        ("pidinet-small", (0.02, 0.1), (5,)),
    ):
        for sigma in sigmas:
            yield reference, f"{sigma:.0%} weight noise", partial(corrupt_weights, reference, partial(add_noise, sigma))
        for bits in bit_counts:
            yield reference, f"{bits}-bit weights", partial(corrupt_weights, reference, partial(round_to_bits, bits))
    for reference, method in (("pidinet-tiny", "output"), ("pidinet-tiny", "max"), ("pidinet-tiny-l", "percentile")):
        yield reference, f"INT8, method {method}", partial(quantize_pretrained, reference, method)
    yield "pidinet-tiny", "pruned 0.1, untrained", partial(prune_without_training, "pidinet-tiny", 0.1, directory)
    for reference, name in (
        ("pidinet-tiny", "pidinet-tiny-l"),
        ("pidinet-small", "pidinet-tiny"),
        ("pidinet", "pidinet-small"),
        ("pidinet", "pidinet-tiny"),
    ):
        yield reference, name, partial(export_pretrained, name)
    for path in paths:
        yield "pidinet", path.name, partial(load_model, path)


def score_model(
    directory: Path, reference: str, description: str, create_model: ModelFactory
) -> dict[str, list[Scores]]:
    """Return the scores against the human labels and the pseudo-labels, by split. The reference must come first."""
    path = directory / f"{reference}, {description}.npz"
    if not path.exists():
        counts: dict[str, list[list[Array]]] = {split: [] for split in SPLITS}
        with open_onnx_detector(create_model()) as detector:
            is_reference = description == "fp32"
            edge_level = estimate_edge_level(detector, SPLITS["val"], CONFIG) if is_reference else 0
            for split, samples in SPLITS.items():
                for sample in samples:
                    edge_map, label_path = (
                        detector(read_sample_image(sample)),
                        directory / f"{reference}-{sample.name}.npy",
                    )
                    if is_reference:
                        np.save(label_path, create_pseudo_label(edge_map, edge_level, CONFIG))
                    levels, label_sets = (
                        compute_levels(edge_map, CONFIG),
                        (read_labels(sample.label_paths), [np.load(label_path)]),
                    )
                    counts[split].append([count_matches(levels, labels, CONFIG) for labels in label_sets])
        np.savez(path, **counts)
    with np.load(path) as stored:
        return {
            split: [collect_scores(samples, stored[split][:, index], CONFIG) for index in (0, 1)]
            for split, samples in SPLITS.items()
        }


def print_verdicts(losses: list[tuple[float, float]]) -> None:
    """Print, for each stage's budgets, how the two gates decide models with these agreement and ODS losses."""
    rows = []
    for stage, budget in BUDGETS["ODS"].items():
        verdicts = Counter((loss <= BUDGETS["agreement"][stage], ods_loss <= budget) for loss, ods_loss in losses)
        counts = verdicts[True, True] + verdicts[False, False], verdicts[True, False], verdicts[False, True]
        rows.append((stage, *map(str, counts)))
    print_table(("Stage", "Same verdict", "Only agreement passes", "Only ODS passes"), rows)


@disable_malloc_trimming()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("models", nargs="*", type=Path)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    losses: dict[str, list[tuple[float, float, str, str]]] = {split: [] for split in SPLITS}
    for reference, description, create_model in iterate_candidates(arguments.models, arguments.directory):
        expected = score_model(arguments.directory, reference, "fp32", partial(export_pretrained, reference))
        for split, (human, pseudo) in score_model(arguments.directory, reference, description, create_model).items():
            losses[split].append((1 - pseudo.ods, expected[split][0].ods - human.ods, reference, description))
    for split, rows in losses.items():
        print(f"\n{split}")
        print_table(
            ("Reference", "Model", "Agreement loss", "ODS loss"),
            [(*names, f"{agreement_loss:.4f}", f"{ods_loss:.4f}") for agreement_loss, ods_loss, *names in sorted(rows)],
        )
        print_verdicts([row[:2] for row in rows])


if __name__ == "__main__":
    main()

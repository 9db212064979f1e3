"""Supervised training: from labeled images to model.trained.pth."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.core.allocator import disable_malloc_trimming
from edgekit.core.files import compute_sha256, make_cache_key, write_atomically
from edgekit.core.overwrite import check_overwrite
from edgekit.core.parallel import get_rank_and_world_size
from edgekit.core.types import Array, UInt8Array
from edgekit.core.version import __version__
from edgekit.datasets.annotations import find_edge_maps, load_labels_for_edge_map
from edgekit.datasets.dataset import Sample
from edgekit.datasets.edge_maps import read_edge_map
from edgekit.datasets.labels import read_labels
from edgekit.datasets.splits import create_splits
from edgekit.evaluation.metrics import Scores
from edgekit.evaluation.scoring import score_detector
from edgekit.models.pidinet.pretrained import resolve_checkpoint
from edgekit.options.arguments import TrainArguments
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.options.evaluation import EvaluationConfig
from edgekit.options.training import ModelSpec, TrainingConfig
from edgekit.pipeline.context import load_dataset
from edgekit.pipeline.model_loading import open_detector, require_torch
from edgekit.pipeline.workspace.manifest import STATE_DIRECTORY_NAME
from edgekit.pipeline.workspace.workspace import open_workspace

if TYPE_CHECKING:
    from edgekit.models.pidinet.network import PiDiNet
    from edgekit.models.training.supervised import Teacher

TRAINED_CHECKPOINT_NAME = "model.trained.pth"


@dataclass(frozen=True)
class TrainingSummary:
    path: Path
    step_count: int
    initial_scores: Scores | None
    final_scores: Scores | None
    """On test, if that has labels."""


@disable_malloc_trimming()
def train_model(arguments: TrainArguments) -> TrainingSummary | None:
    """Fine-tune a checkpoint or train from scratch. Under torchrun, only rank 0 stores and returns the result."""
    (rank, world_size), directory = get_rank_and_world_size(), Path(arguments.output_directory)
    output_path = directory / TRAINED_CHECKPOINT_NAME
    check_overwrite(output_path, arguments.force)
    source = resolve_checkpoint(arguments.checkpoint) if arguments.checkpoint else None
    spec, overrides = arguments.select_group(ModelSpec), arguments.select_group(CheckpointOverrides)
    config = replace(
        arguments.select_group(TrainingConfig), preset=arguments.preset or ("finetune" if source else "pretrain")
    )
    dataset = create_splits(load_dataset(arguments))
    train_samples, val_samples = dataset.get_labeled_samples("train"), dataset.get_labeled_samples("val")
    test_samples = dataset.get_labeled_samples("test", arguments.image_count) if dataset.has_labels("test") else []
    for sample in test_samples:  # Invalid labels must stop the run before training, not after it.
        read_labels(sample.label_paths, sample.options)

    require_torch()
    from edgekit.models.pidinet.checkpoint import load_checkpoint, serialize_checkpoint
    from edgekit.models.pidinet.factory import create_model
    from edgekit.models.pidinet.network import PiDiNet
    from edgekit.models.training.supervised import train_supervised

    with ExitStack() as stack:
        if rank == 0:
            stack.enter_context(open_workspace(directory))
        model = load_checkpoint(source, overrides, lambda: val_samples) if source else create_model(spec, overrides)
        initial_model = PiDiNet.from_state_dict(model.state_dict(), model.config)
        samples = [*train_samples, *val_samples]
        teacher, teacher_hashes = _open_teacher(stack, arguments.teacher, samples) if arguments.teacher else (None, [])
        settings = config.to_stored_dict() | {"rate": config.get_learning_rate(), "batch": config.get_batch_size()}
        del settings["preset"]
        inputs = compute_sha256(source) if source else spec.to_stored_dict(), [entry.content_hash for entry in samples]
        key = make_cache_key(*inputs, overrides.to_stored_dict(), settings, teacher_hashes, world_size, __version__)
        temporary_directory = directory / STATE_DIRECTORY_NAME / f"training-{key[:16]}"
        result = train_supervised(
            model, (train_samples, val_samples), config, teacher, bool(source), temporary_directory
        )
        if result is None:
            return None
        write_atomically(output_path, serialize_checkpoint(result.model, result.curve))
        shutil.rmtree(temporary_directory, ignore_errors=True)
    protocol = EvaluationConfig(tolerance=arguments.tolerance)
    initial_scores = _score_network(initial_model, test_samples, protocol, "the checkpoint") if source else None
    final_scores = _score_network(result.model, test_samples, protocol, TRAINED_CHECKPOINT_NAME)
    return TrainingSummary(output_path, int(result.curve[-1][1]), initial_scores, final_scores)


def _score_network(
    network: "PiDiNet", samples: Sequence[Sample], config: EvaluationConfig, label: str
) -> Scores | None:
    from edgekit.models.device import get_device
    from edgekit.models.pidinet.reparameterization import reparameterize_model

    detector = reparameterize_model(network).to(get_device()).detect
    return score_detector(detector, samples, config, label) if samples else None


def _open_teacher(stack: ExitStack, source: str, samples: Sequence[Sample]) -> tuple["Teacher", list[str]]:
    """Return the teacher for a model or a directory of soft edge maps, and the digests of its files."""
    if not Path(source).is_dir():
        path = resolve_checkpoint(source)
        detector = stack.enter_context(open_detector(path))
        return lambda _, image: detector(image), [compute_sha256(path)]
    paths = find_edge_maps(Path(source), samples)

    def read_target(sample: Sample, _: UInt8Array) -> Array:
        edges = read_edge_map(paths[sample.name])
        load_labels_for_edge_map(sample, edges, paths[sample.name])  # Validates the size and polarity.
        return edges

    return read_target, list(map(compute_sha256, paths.values()))

"""Supervised training on labeled images, with a loss on the four side outputs and the fused output."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.core.images import read_image
from edgekit.core.parallel import get_rank_and_world_size
from edgekit.core.types import Array, UInt8Array
from edgekit.datasets.annotations import has_soft_labels, load_consensus
from edgekit.datasets.dataset import Sample
from edgekit.models.device import get_device
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.training.augmentation import augment_samples
from edgekit.models.training.losses import compute_edge_loss
from edgekit.models.training.sample_cache import SampleCache, collate_samples
from edgekit.models.training.sampling import get_sample_index, subsample_evenly
from edgekit.models.training.trainer import (
    BASE_LEARNING_RATE_KEY,
    TrainingResult,
    TrainingSchedule,
    compute_cosine_decay,
    compute_training_logits,
    train_model,
)
from edgekit.options.training import TrainingConfig

Teacher = Callable[[Sample, UInt8Array], Array]
"""Returns the H×W soft edge map for a sample and its H×W×3 image."""
VALIDATION_IMAGE_COUNT = 24
LABEL_PROBE_COUNT = 16  # Samples that are read to determine whether the labels average several annotators.
CPU_MICRO_BATCH_PIXELS = 300_000  # Gradient accumulation at this size bounds memory and is no slower.


def train_supervised(
    model: PiDiNet,
    samples: tuple[Sequence[Sample], Sequence[Sample]],
    config: TrainingConfig,
    teacher: Teacher | None,
    is_batch_norm_frozen: bool,
    scratch_directory: Path,
) -> TrainingResult | None:
    """Return the result of `train_model` on `samples`, which is (train, val). Resumes from `scratch_directory`.

    The validation error is the loss of the fused output.
    """
    is_dataset_soft = has_soft_labels(subsample_evenly(samples[0], LABEL_PROBE_COUNT))
    prepare_sample = partial(
        _prepare_sample, long_side=config.long_side, teacher=teacher, is_dataset_soft=is_dataset_soft
    )
    training_samples = SampleCache(samples[0], prepare_sample, scratch_directory / "train")
    validation_samples = SampleCache(
        subsample_evenly(samples[1], VALIDATION_IMAGE_COUNT), prepare_sample, scratch_directory / "val"
    )
    (rank, world_size), device = get_rank_and_world_size(), get_device()
    local_batch_size = math.ceil(config.get_batch_size() / world_size)

    def compute_losses(step: int) -> Iterator[Tensor]:
        first_position = (step * world_size + rank) * local_batch_size
        samples_by_position = {
            position: training_samples[get_sample_index(len(training_samples), position)[1]]
            for position in range(first_position, first_position + local_batch_size)
        }
        batch = collate_samples(augment_samples(samples_by_position, config.crop_size))
        cpu_batch_size = max(1, CPU_MICRO_BATCH_PIXELS // batch[0, ..., 0].numel())
        for micro_batch in batch.split(local_batch_size if device.type == "cuda" else cpu_batch_size):
            logits = compute_training_logits(model, micro_batch[..., :3])
            yield compute_edge_loss(logits, micro_batch, config) * len(micro_batch) / local_batch_size

    def compute_validation_error(network: PiDiNet) -> float:
        batches = (collate_samples([sample]) for sample in validation_samples)
        losses = [compute_edge_loss(network(batch[..., :3])[:, -1:], batch, config).item() for batch in batches]
        return float(np.mean(losses))

    for layer in model.to(device).train().modules():
        if isinstance(layer, nn.BatchNorm2d) and is_batch_norm_frozen:
            layer.eval()
    parameter_group = {"params": list(model.parameters()), BASE_LEARNING_RATE_KEY: config.get_learning_rate()}
    optimizer = torch.optim.Adam([parameter_group], foreach=True)
    schedule = TrainingSchedule(
        compute_losses,
        compute_validation_error,
        compute_cosine_decay,
        max_steps=math.ceil(config.epochs * len(training_samples) / (local_batch_size * world_size)),
        max_seconds=60 * config.minutes,
    )
    return train_model(model, optimizer, schedule, scratch_directory / "training.pth")


def _prepare_sample(sample: Sample, long_side: int, teacher: Teacher | None, is_dataset_soft: bool = False) -> Array:
    """Return the H×W×4 or H×W×5 sample for `compute_edge_loss`, resized so that max(H, W) is `long_side`."""
    image = read_image(sample.require_image())
    consensus = load_consensus(sample, image[..., 0], sample.image_path, is_dataset_soft)
    scale = long_side / max(consensus.shape)
    size = [max(16, round(length * scale)) for length in consensus.shape]
    arrays: list[Array] = [image, *([teacher(sample, image).astype(np.float32)] if teacher else [])]
    resized_image, *teacher_maps = (
        cv2.resize(array, size[::-1], interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        for array in arrays
    )
    # Max pooling preserves thin boundaries. Interpolation would attenuate them, and subsampling would leave gaps.
    resize = functional.adaptive_max_pool2d if scale < 1 else partial(functional.interpolate, mode="nearest-exact")
    resized_consensus = resize(torch.from_numpy(consensus)[None, None], size)[0, 0].numpy()
    return np.dstack([resized_image, resized_consensus, *teacher_maps])

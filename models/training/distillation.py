"""Knowledge distillation: training a pruned student on its teacher's edge maps."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.core.constants import MIN_IMAGE_SIDE
from edgekit.core.crops import crop_randomly
from edgekit.core.images import ImageSource, read_image
from edgekit.core.types import Array
from edgekit.deploy.tta import wrap_with_tta
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.training.sample_cache import collate_samples
from edgekit.models.training.sampling import get_sample_index
from edgekit.models.training.trainer import (
    BASE_LEARNING_RATE_KEY,
    TrainingResult,
    TrainingSchedule,
    compute_training_logits,
    train_model,
)

RELATIVE_LEARNING_RATE = 4e-3
"""Multiplied by each tensor's RMS, because weight magnitudes differ by a factor of 100 between stages."""
MAX_EPOCHS = 100
MAX_IMAGE_SIDE = 512


def compute_teacher_targets(teacher: PiDiNet, image_path: ImageSource) -> Array:
    """Return H×W×4: RGB, then the teacher's edge map, averaged over a horizontal flip.

    That average scores higher than the teacher alone. Vertical flips score far lower, so they are not used. Images are
    cropped only above `MAX_IMAGE_SIDE`, because the receptive field of stage 4 is larger than a small crop.
    """
    image = read_image(image_path)
    height, width = np.clip(image.shape[:2], MIN_IMAGE_SIDE, MAX_IMAGE_SIDE).tolist()
    image = crop_randomly(image, (height, width), np.random.default_rng(0))
    return np.dstack([image, wrap_with_tta(teacher.detect, flip=True)(image)])


def distill_model(
    student: PiDiNet,
    training_samples: Sequence[Array],
    validation_samples: Sequence[Array],
    max_seconds: float,
    state_path: Path,
) -> TrainingResult:
    """Train the unfrozen parameters on samples from `compute_teacher_targets`.

    The validation error is the RMS difference from the teacher's edge maps.
    """

    def compute_losses(step: int) -> Iterator[Tensor]:
        epoch, index = get_sample_index(len(training_samples), step)
        sample = training_samples[index]
        batch = collate_samples([sample[:, ::-1] if (epoch + index) % 2 else sample])
        logits = compute_training_logits(student, batch[..., :3])
        yield functional.binary_cross_entropy_with_logits(logits[:, -1], batch[..., 3])

    def compute_validation_error(model: PiDiNet) -> float:
        batches = (collate_samples([sample]) for sample in validation_samples)
        errors = [functional.mse_loss(model(batch[..., :3])[:, -1].sigmoid(), batch[..., 3]) for batch in batches]
        return float(torch.stack(errors).mean().sqrt())

    parameter_groups = [
        {"params": [parameter], BASE_LEARNING_RATE_KEY: RELATIVE_LEARNING_RATE * _compute_rms(parameter)}
        for parameter in student.train().parameters()
        if parameter.requires_grad
    ]
    # The default eps would dominate the very small gradients of late training.
    optimizer = torch.optim.Adam(parameter_groups, betas=(0.9, 0.99), eps=1e-20, foreach=True)
    schedule = TrainingSchedule(
        compute_losses,
        compute_validation_error,
        compute_decay=lambda progress: 1 - progress,
        max_steps=MAX_EPOCHS * len(training_samples),
        max_seconds=max_seconds,
        has_early_stopping=True,
    )
    result = train_model(student, optimizer, schedule, state_path)
    assert result is not None
    return result


def _compute_rms(tensor: Tensor) -> float:
    return float(tensor.detach().square().mean().sqrt())

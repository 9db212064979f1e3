"""Train a tiny PiDiNet like the demo's from scratch on synthetic images: python demo/train.py OUTPUT.pth

The weights differ from those of demo/tiny.pth, which was trained with a one-cycle schedule and gradient clipping.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.core.allocator import disable_malloc_trimming
from edgekit.core.files import write_atomically
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.models.pidinet.checkpoint import serialize_checkpoint
from edgekit.models.pidinet.config import Architecture
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.pdc_detection import parse_pdc_config
from edgekit.models.training.trainer import BASE_LEARNING_RATE_KEY, TrainingSchedule, compute_cosine_decay, train_model

ARCHITECTURE = Architecture((16, 32, 48, 48), ((8, 8),) * 4, has_attention=True, config=parse_pdc_config("carv4"))
STEP_COUNT, BATCH_SIZE, IMAGE_SIZE = 1000, 4, 96
LEARNING_RATE = 0.01
POSITIVE_WEIGHT = 8.0  # About one pixel in twenty is a boundary.
VALIDATION_SEEDS = range(1_000_000, 1_000_016)
"""Training seeds follow these. The demo dataset uses only seeds below 1,000,000."""


def compute_loss(model: PiDiNet, seeds: Iterable[int]) -> Tensor:
    """Return the weighted cross-entropy of all five outputs on the synthetic samples for `seeds`."""
    samples = [make_synthetic_sample(seed, IMAGE_SIZE, IMAGE_SIZE) for seed in seeds]
    images, boundaries = (torch.tensor(np.array(arrays)) for arrays in zip(*samples, strict=True))
    logits = model(images)
    targets = boundaries[:, None].float().expand_as(logits)
    return functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=torch.tensor(POSITIVE_WEIGHT))


def train_demo_model(step_count: int = STEP_COUNT) -> PiDiNet:
    torch.manual_seed(0)
    model = PiDiNet(ARCHITECTURE)

    def compute_losses(step: int) -> Iterator[Tensor]:
        first_seed = VALIDATION_SEEDS.stop + step * BATCH_SIZE
        yield compute_loss(model, range(first_seed, first_seed + BATCH_SIZE))

    optimizer = torch.optim.AdamW([{"params": list(model.parameters()), BASE_LEARNING_RATE_KEY: LEARNING_RATE}])
    schedule = TrainingSchedule(
        compute_losses,
        compute_validation_error=lambda network: float(compute_loss(network, VALIDATION_SEEDS)),
        compute_decay=compute_cosine_decay,
        max_steps=step_count,
    )
    with tempfile.TemporaryDirectory() as scratch_directory:
        result = train_model(model, optimizer, schedule, Path(scratch_directory, "training.pth"))
    assert result is not None
    return result.model


if __name__ == "__main__":
    with disable_malloc_trimming():
        write_atomically(Path(sys.argv[1]), serialize_checkpoint(train_demo_model()))

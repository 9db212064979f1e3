"""Class-weighted binary cross-entropy for edge maps, with an optional distillation term."""

from torch import Tensor
from torch.nn import functional

from edgekit.options.training import TrainingConfig

MIN_CONSENSUS = 0.3  # A pixel marked by a smaller, nonzero fraction of the annotators is excluded from the loss.
NEGATIVE_WEIGHT = 1.1


def compute_edge_loss(logits: Tensor, batch: Tensor, config: TrainingConfig) -> Tensor:
    """Return the scalar loss of N×K×H×W `logits`, whose last channel is the fused output.

    `batch` is N×H×W×4 (RGB, then the fraction of annotators that marked the pixel), or ×5 with the teacher's edge map.
    """
    consensus = batch[:, None, ..., 3]
    positive_mask, negative_mask = (consensus >= MIN_CONSENSUS).float(), (consensus == 0).float()
    positive_weight: Tensor | float | None = config.positive_weight
    if positive_weight is None:
        positive_count, negative_count = (
            mask.sum(dim=(2, 3), keepdim=True).clamp(min=1) for mask in (positive_mask, negative_mask)
        )
        positive_weight = negative_count / (NEGATIVE_WEIGHT * positive_count)
    weights, targets = (
        (positive_weight * positive_mask + negative_mask).expand_as(logits),
        positive_mask.expand_as(logits),
    )
    label_loss = functional.binary_cross_entropy_with_logits(logits, targets, weights) / weights.mean()
    if batch.shape[-1] == 4:
        return label_loss
    teacher_loss = functional.binary_cross_entropy_with_logits(logits[:, -1], batch[..., 4])
    return (1 - config.teacher_weight) * label_loss + config.teacher_weight * teacher_loss

import pytest
import torch

from edgekit.models.training.losses import compute_edge_loss
from edgekit.options.training import TrainingConfig


@pytest.mark.parametrize("positive_weight, expected_gradient_ratio", [(None, 1 / 1.1), (15, 15 * 10 / 80)])
def test_compute_edge_loss_weights_classes_and_ignores_low_consensus(positive_weight, expected_gradient_ratio):
    batch, logits = torch.zeros(1, 10, 10, 4), torch.zeros(1, 5, 10, 10, requires_grad=True)
    batch[0, 0, :, 3], batch[0, 1, :, 3] = 0.4, 0.2  # Row 0 is positive, row 1 is ignored, and the rest is negative.
    config = TrainingConfig(learning_rate=0.001, batch_size=8, positive_weight=positive_weight)
    (gradient,) = torch.autograd.grad(compute_edge_loss(logits, batch, config), logits)
    assert gradient[0, :, 0].all() and not gradient[0, :, 1].any()
    assert float(-gradient[0, :, 0].sum() / gradient[0, :, 2:].sum()) == pytest.approx(expected_gradient_ratio)

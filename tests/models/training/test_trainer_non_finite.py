import math
from dataclasses import replace

import pytest
import torch
from support import CHECKPOINT

from edgekit.core.errors import InputError
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.training import trainer


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Return a function that lowers `classifier.bias` by SGD, with NaN images in the steps `nan_steps`."""
    monkeypatch.setattr(trainer, "MAX_CONSECUTIVE_SKIPPED_STEPS", 3)
    monkeypatch.setattr(trainer, "VALIDATION_INTERVAL_COUNT", 4)
    monkeypatch.setattr(trainer, "WARMUP_STEPS", 1)
    architecture = replace(load_checkpoint(CHECKPOINT).architecture, norm="batch")

    def train_bias(nan_steps, max_steps, compute_error=lambda model: model.classifier.bias.item()):
        model = PiDiNet(architecture)
        torch.nn.init.zeros_(model.classifier.bias)

        def compute_losses(step):
            features = torch.full((2, architecture.widths[0], 2, 2), math.nan if step in nan_steps else 1.0)
            yield model.classifier.bias.sum() + 0 * model.block1_1(features).sum()

        optimizer = torch.optim.SGD([{"params": model.parameters(), trainer.BASE_LEARNING_RATE_KEY: 1}])
        schedule = trainer.TrainingSchedule(compute_losses, compute_error, lambda progress: 1, max_steps)
        return trainer.train_model(model, optimizer, schedule, tmp_path / "state.pth")

    return train_bias


def test_isolated_non_finite_steps_are_logged_and_leave_no_nan(train, caplog):
    model = train({1, 2, 4, 5}, 8).model
    assert model.classifier.bias.item() == -4
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    assert "Skipped step 1" in caplog.text
    assert "Skipped 4 of 8 steps" in caplog.text


@pytest.mark.parametrize("first_nan_step, max_steps, expected_bias", [(3, 12, -3), (0, 2, 0)])
def test_training_that_cannot_progress_raises_and_keeps_best_weights(
    train, tmp_path, first_nan_step, max_steps, expected_bias
):
    with pytest.raises(InputError, match=r"cannot progress.*best\.pth"):
        train(range(first_nan_step, max_steps), max_steps)
    assert load_checkpoint(tmp_path / "best.pth").classifier.bias.item() == expected_bias


def test_non_finite_initial_validation_error_raises(train):
    with pytest.raises(InputError, match="before training is nan"):
        train((), 2, lambda model: math.nan)


def test_state_without_skipped_step_count_resumes(train, tmp_path):
    train((), 2)
    content = torch.load(tmp_path / "state.pth")
    del content["progress"]["skipped_steps"]
    content["progress"]["validations"] = 3  # As after two of four steps.
    torch.save(content, tmp_path / "state.pth")
    assert train({0, 1}, 4).model.classifier.bias.item() == -4

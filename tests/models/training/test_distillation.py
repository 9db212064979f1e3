import numpy as np
import pytest
from support import CHECKPOINT, compute_rms

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.models.checkpoint_io import load_tensors
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pruning.groups import PruningGroup, prune_groups
from edgekit.models.training import distillation, trainer
from edgekit.models.training.distillation import compute_teacher_targets, distill_model

IMAGE = make_synthetic_sample(50, 96, 128)[0]


@pytest.fixture
def teacher():
    return load_checkpoint(CHECKPOINT).train()


@pytest.fixture
def student(teacher):
    return prune_groups(teacher, {PruningGroup(1, "residual"): range(24), PruningGroup(0, "head_output"): range(4)})


@pytest.fixture
def samples(teacher, synthetic_dataset, monkeypatch):
    monkeypatch.setattr(distillation, "MAX_IMAGE_SIDE", 96)
    paths = sorted((synthetic_dataset / "images/train").iterdir())[:3]
    return [compute_teacher_targets(teacher, path) for path in paths]


def test_distill_model_resumes_and_reduces_error(teacher, student, samples, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "MAX_EPOCHS", 15)
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    initial_error = compute_rms(student.detect(IMAGE), teacher.detect(IMAGE))
    run_step, calls = trainer._run_step, []

    def run_step_and_interrupt(*arguments):
        calls.append(run_step(*arguments))
        if len(calls) == 20:
            monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 1e6)
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(trainer, "_run_step", run_step_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        distill_model(student, samples, samples, 1e6, tmp_path / "state")
    stored = load_tensors(tmp_path / "state")
    assert stored["progress"]["step"] == 19
    # State files from earlier versions have these keys.
    assert set(stored["progress"]) >= {"step", "seconds", "validations", "hurried_at", "curve", "best"}
    assert "rate" in stored["optimizer"]["param_groups"][0]

    model = distill_model(student, samples, samples, 1e6, tmp_path / "state").model
    assert len(calls) == 3 * 15 + 1
    assert compute_rms(model.detect(IMAGE), teacher.detect(IMAGE)) < 0.8 * initial_error


def test_distill_model_stops_early_on_plateau(student, samples, tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "MAX_EPOCHS", 24)
    monkeypatch.setattr(distillation, "RELATIVE_LEARNING_RATE", 0)
    expected = student.detect(IMAGE)
    result = distill_model(student, samples[:1], samples, 1e6, tmp_path / "state")
    np.testing.assert_allclose(result.model.detect(IMAGE), expected, atol=1e-5)
    assert result.curve[-1][1] < 16

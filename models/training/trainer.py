"""The training loop: resumable, limited by steps and time, and data-parallel under torchrun."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgekit.core.errors import InputError
from edgekit.core.files import write_atomically
from edgekit.core.parallel import get_rank_and_world_size
from edgekit.core.progress import show_progress
from edgekit.models.checkpoint_io import load_tensors, serialize_tensors
from edgekit.models.device import disable_tf32, has_bf16
from edgekit.models.pidinet.checkpoint import serialize_checkpoint
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.reparameterization import reparameterize_model
from edgekit.models.training.distributed import all_reduce_gradients, broadcast_progress, init_process_group

logger = logging.getLogger(__name__)

WARMUP_STEPS = 20
VALIDATION_INTERVAL_COUNT = 12
MAX_STALLED_VALIDATIONS = 4
"""After this many validations without a 1% improvement, the remaining schedule is compressed into one interval."""
SAVE_INTERVAL_SECONDS = 20
MAX_CONSECUTIVE_SKIPPED_STEPS = 25
BEST_CHECKPOINT_NAME = "best.pth"
BASE_LEARNING_RATE_KEY = "rate"
"""The key of an optimizer group's learning rate before warmup and decay. It is stored in state files."""


@dataclass(frozen=True)
class TrainingSchedule:
    compute_losses: Callable[[int], Iterable[Tensor]]
    """Yields a step's micro-batch losses. The data depends only on the step, so resuming does not change it."""
    compute_validation_error: Callable[[PiDiNet], float]
    """Receives a reparameterized copy of the model. Lower is better."""
    compute_decay: Callable[[float], float]
    """Maps progress in [0, 1] to a factor on the base learning rate."""
    max_steps: int
    max_seconds: float = math.inf
    has_early_stopping: bool = False


@dataclass(frozen=True)
class TrainingResult:
    model: PiDiNet
    curve: list[list[float]]
    """[elapsed seconds, step, validation error] for each validation."""


@dataclass
class TrainerState:
    """The loop's resumable state. Each field's `key` is its name in state files."""

    step: int = field(default=0, metadata={"key": "step"})
    elapsed_seconds: float = field(default=0, metadata={"key": "seconds"})
    next_validation_index: int = field(default=0, metadata={"key": "validations"})
    early_stop_progress: float = field(default=math.inf, metadata={"key": "hurried_at"})
    curve: list[list[float]] = field(default_factory=list, metadata={"key": "curve"})
    best_state_dict: dict[str, Tensor] = field(default_factory=dict, metadata={"key": "best"})
    skipped_step_count: int = field(default=0, metadata={"key": "skipped_steps"})

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "TrainerState":
        """A field that `stored` lacks keeps its default."""
        return cls(**{entry.name: stored[key] for entry in fields(cls) if (key := entry.metadata["key"]) in stored})

    def to_dict(self) -> dict[str, Any]:
        return {entry.metadata["key"]: getattr(self, entry.name) for entry in fields(self)}

    def get_progress(self, schedule: TrainingSchedule) -> float:
        """Return the completed fraction of the step or time limit, whichever is greater, in [0, 1]."""
        time_progress = self.elapsed_seconds / schedule.max_seconds if schedule.max_seconds else 1
        progress = max(time_progress, self.step / schedule.max_steps)
        if progress > self.early_stop_progress:
            compression = max(1, (1 - self.early_stop_progress) * VALIDATION_INTERVAL_COUNT)
            progress = self.early_stop_progress + (progress - self.early_stop_progress) * compression
        return min(1, progress)


def train_model(
    model: PiDiNet, optimizer: torch.optim.Optimizer, schedule: TrainingSchedule, state_path: Path
) -> TrainingResult | None:
    """Return the weights with the lowest validation error, or None on every rank but 0.

    The state is saved to `state_path` periodically, and training resumes from that file if it exists. Each of the
    optimizer's parameter groups must contain `BASE_LEARNING_RATE_KEY`.

    A step with a non-finite gradient is skipped and logged. If all steps, or `MAX_CONSECUTIVE_SKIPPED_STEPS` in a row,
    are skipped, the best weights are written to `BEST_CHECKPOINT_NAME` beside `state_path` and `InputError` is raised.
    """
    state = _restore_state(state_path, model, optimizer) if state_path.is_file() else TrainerState()
    started_at, saved_seconds = time.monotonic() - state.elapsed_seconds, state.elapsed_seconds
    is_main_process = get_rank_and_world_size()[0] == 0
    consecutive_skip_count, best_path = 0, state_path.with_name(BEST_CHECKPOINT_NAME)
    with init_process_group(), show_progress("Training", 1) as report_progress:
        while True:
            state.elapsed_seconds = time.monotonic() - started_at
            progress = broadcast_progress(state.get_progress(schedule))
            if is_main_process and progress >= state.next_validation_index / VALIDATION_INTERVAL_COUNT:
                _validate_model(model, schedule, state, progress)
            if is_main_process and (progress == 1 or state.elapsed_seconds - saved_seconds >= SAVE_INTERVAL_SECONDS):
                _save_state(state_path, model, optimizer, state)
                saved_seconds = state.elapsed_seconds
            is_stuck = consecutive_skip_count >= MAX_CONSECUTIVE_SKIPPED_STEPS
            if progress == 1 or is_stuck:
                break
            warmup_factor = min(1, (state.step + 1) / WARMUP_STEPS)
            for group in optimizer.param_groups:
                group["lr"] = group[BASE_LEARNING_RATE_KEY] * warmup_factor * schedule.compute_decay(progress)
            if _run_step(model, optimizer, schedule.compute_losses(state.step)):
                consecutive_skip_count = 0
            else:
                consecutive_skip_count += 1
                state.skipped_step_count += 1
                if is_main_process and state.skipped_step_count.bit_count() == 1:  # Powers of two bound the log's size.
                    logger.warning(
                        f"Skipped step {state.step}: a gradient is NaN or infinite ({state.skipped_step_count} so far)."
                    )
            state.step += 1
            report_progress(progress if is_main_process else 0)
    if not is_main_process:
        return None
    best_model = PiDiNet.from_state_dict(state.best_state_dict, model.config)
    if is_stuck or state.skipped_step_count == state.step > 0:
        write_atomically(best_path, serialize_checkpoint(best_model, state.curve))
        raise InputError(
            f"Training cannot progress: at step {state.step}, the last {consecutive_skip_count or state.step} steps "
            f"had NaN or infinite gradients. The weights with the lowest validation error are in {best_path}.",
            "Lower the learning rate, and check the images, labels and teacher maps for NaN.",
        )
    if state.skipped_step_count:
        logger.warning(f"Skipped {state.skipped_step_count} of {state.step} steps for NaN or infinite gradients.")
    return TrainingResult(best_model, state.curve)


def compute_cosine_decay(progress: float) -> float:
    """Return a factor that decreases from 1 to 0.1 as `progress` goes from 0 to 1."""
    return 0.55 + 0.45 * math.cos(math.pi * progress)


def compute_training_logits(model: PiDiNet, images: Tensor) -> Tensor:
    """Return N×5×H×W fp32 logits, under bf16 autocast if the device supports it. PiDiNet overflows in FP16."""
    with torch.autocast(images.device.type, torch.bfloat16, enabled=has_bf16(images.device)):
        logits: Tensor = model(images)
    return logits.float()


def _save_state(path: Path, model: PiDiNet, optimizer: torch.optim.Optimizer, state: TrainerState) -> None:
    content = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "progress": state.to_dict()}
    write_atomically(path, serialize_tensors(content))


def _restore_state(path: Path, model: PiDiNet, optimizer: torch.optim.Optimizer) -> TrainerState:
    content = load_tensors(path)
    model.load_state_dict(content["model"])
    optimizer.load_state_dict(content["optimizer"])
    state = TrainerState.from_dict(content["progress"])
    logger.info(f"Resuming training at step {state.step}.")
    return state


def _run_step(model: PiDiNet, optimizer: torch.optim.Optimizer, losses: Iterable[Tensor]) -> bool:
    """Accumulate the gradients of `losses` and update the weights. If one is not finite, change nothing.

    Return whether the weights were updated.
    """
    # The forward pass of a skipped step would leave NaN in the running statistics.
    norms = (layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d) and layer.training)
    statistics = [(buffer, buffer.clone()) for layer in norms for buffer in layer.buffers()]
    optimizer.zero_grad()
    for loss in losses:
        loss.backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    all_reduce_gradients(gradients)
    if torch.nn.utils.get_total_norm(gradients).isfinite():
        optimizer.step()
        return True
    for buffer, previous_value in statistics:
        buffer.copy_(previous_value)
    return False


@torch.no_grad()
@disable_tf32()
def _validate_model(model: PiDiNet, schedule: TrainingSchedule, state: TrainerState, progress: float) -> None:
    """Record the validation error in `state`, keep the best weights, and start early stopping on a plateau."""
    error = schedule.compute_validation_error(reparameterize_model(model).to(model.mean.device))
    state.next_validation_index = math.floor(progress * VALIDATION_INTERVAL_COUNT) + 1
    if not math.isfinite(error):
        if not state.best_state_dict:
            raise InputError(
                f"The validation error before training is {error}. Expected a finite value.",
                "Check the val split's images, labels and teacher maps for NaN.",
            )
        logger.warning(f"The validation error at step {state.step} is {error}, so those weights are not kept.")
        return
    errors = [point[-1] for point in state.curve]
    if not errors or error < min(errors):
        state.best_state_dict = {key: tensor.cpu().clone() for key, tensor in model.state_dict().items()}
    state.curve.append([state.elapsed_seconds, state.step, error])
    errors.append(error)
    earlier_errors, recent_errors = errors[1:-MAX_STALLED_VALIDATIONS], errors[-MAX_STALLED_VALIDATIONS:]
    is_stalled = bool(earlier_errors) and min(recent_errors) > 0.99 * min(earlier_errors)
    if schedule.has_early_stopping and is_stalled and progress < min(1, state.early_stop_progress):
        logger.info("Stopping early: the validation error is no longer decreasing.")
        state.early_stop_progress = progress

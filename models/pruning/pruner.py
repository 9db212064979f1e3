"""The pruning procedure: rank channels and layers, plan the widths, prune and reconstruct, then distill."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edgekit.core.crops import stream_crops
from edgekit.core.errors import InputError
from edgekit.core.files import write_atomically
from edgekit.core.images import ImageSource
from edgekit.core.option_names import format_option
from edgekit.models.device import disable_tf32, get_device
from edgekit.models.pidinet.checkpoint import load_checkpoint, serialize_checkpoint
from edgekit.models.pidinet.config import get_block_names
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.reparameterization import reparameterize_model
from edgekit.models.pruning.groups import PRUNABLE_KINDS, get_group_widths, prune_groups
from edgekit.models.pruning.importance import rank_groups
from edgekit.models.pruning.planning import (
    PruningConstraints,
    PruningPlan,
    check_ratio,
    get_min_widths,
    measure_sensitivity,
    plan_widths,
    select_kept_indices,
    select_resolution,
)
from edgekit.models.pruning.reconstruction import prune_and_reconstruct
from edgekit.models.training.distillation import compute_teacher_targets, distill_model
from edgekit.models.training.sample_cache import SampleCache
from edgekit.models.training.sampling import subsample_evenly
from edgekit.models.training.trainer import TrainingResult

logger = logging.getLogger(__name__)

CROP_SIZE = 256  # The fourth stage then has 32×32 pixels per crop, enough for its least-squares fits.
RANKING_CROP_COUNT = 24
RECONSTRUCTION_CROP_COUNT = 10
SENSITIVITY_CROP_COUNT = 8
VALIDATION_IMAGE_COUNT = 12


@dataclass(frozen=True)
class SpeedupTarget:
    factor: float
    measure_speedup: Callable[[PiDiNet, PiDiNet], float]
    """Returns the first model's latency divided by the second's."""


def prune_and_recover(
    teacher: PiDiNet,
    target: float | SpeedupTarget,
    resolution: int | None,
    max_seconds: float,
    image_paths: tuple[Sequence[ImageSource], Sequence[ImageSource]],
    scratch_directory: Path,
) -> TrainingResult:
    """Return a pruned copy of `teacher`, distilled for at most `max_seconds`.

    `target` is a channel ratio or a speedup. It determines `resolution` (in percent) if that is None. `image_paths` is
    (train, val). Each step's result is saved in `scratch_directory`, and a second call resumes from it.
    """
    train_paths, val_paths = image_paths
    teacher = reparameterize_model(teacher, PRUNABLE_KINDS).to(get_device()).train()
    pruned_path = scratch_directory / "cut.pth"
    if not pruned_path.is_file():
        pruned_model = _prune_model(teacher, target, resolution, train_paths, val_paths)
        write_atomically(pruned_path, serialize_checkpoint(pruned_model))
    student = load_checkpoint(pruned_path)
    if not max_seconds:
        return TrainingResult(student, [])

    _freeze_unpruned_stages(student, teacher)
    prepare_sample = partial(compute_teacher_targets, teacher)
    training_samples = SampleCache(train_paths, prepare_sample, scratch_directory / "train")
    validation_samples = SampleCache(
        subsample_evenly(val_paths, VALIDATION_IMAGE_COUNT), prepare_sample, scratch_directory / "val"
    )
    state_path = scratch_directory / "training.pth"
    return distill_model(student.to(get_device()), training_samples, validation_samples, max_seconds, state_path)


@disable_tf32()
def _prune_model(
    model: PiDiNet,
    target: float | SpeedupTarget,
    resolution: int | None,
    train_paths: Sequence[ImageSource],
    val_paths: Sequence[ImageSource],
) -> PiDiNet:
    """Return the pruned model before training. Ranking and reconstruction run at the new resolution."""
    if resolution is None:
        factor = target.factor if isinstance(target, SpeedupTarget) else 1 / (1 - target)
        resolution = select_resolution(model.config.resolution, factor)
    teacher = PiDiNet.from_state_dict(model.state_dict(), replace(model.config, resolution=resolution))
    teacher.to(get_device()).train()
    architecture = teacher.architecture
    if isinstance(target, SpeedupTarget):
        _check_speedup(model, teacher, target)
    else:
        check_ratio(architecture, target)

    reconstruction_crops = _load_crops(train_paths, RECONSTRUCTION_CROP_COUNT)
    sensitivity_crops = _load_crops(val_paths, SENSITIVITY_CROP_COUNT)
    rankings = rank_groups(teacher, _load_crops(train_paths, RANKING_CROP_COUNT))
    teacher_maps = _predict_edge_maps(teacher, sensitivity_crops)

    def measure_error(student: PiDiNet) -> float:
        return float((_predict_edge_maps(student, sensitivity_crops) - teacher_maps).square().mean())

    errors = measure_sensitivity(teacher, rankings, reconstruction_crops, measure_error)
    create_plan = partial(plan_widths, architecture, rankings, errors)
    if isinstance(target, SpeedupTarget):
        plan = _plan_for_speedup(
            target.factor,
            (model.config.resolution / resolution) ** 2,
            create_plan,
            lambda plan: target.measure_speedup(model, prune_groups(teacher, select_kept_indices(plan, rankings))),
        )
    else:
        plan = create_plan(PruningConstraints.from_ratio(target))
    widths = get_group_widths(architecture)
    reductions = [f"{group} from {widths[group]} to {width}" for group, width in plan.items()]
    reductions += [f"the resolution to {resolution}%"] * (resolution != model.config.resolution)
    logger.info(f"Reducing {', '.join(reductions)}.")
    return prune_and_reconstruct(teacher, select_kept_indices(plan, rankings), reconstruction_crops)


def _check_speedup(model: PiDiNet, rescaled_model: PiDiNet, target: SpeedupTarget) -> None:
    """Raise `InputError` if `rescaled_model` at its minimum widths does not reach the `target` speedup over `model`."""
    min_indices = {group: range(width) for group, width in get_min_widths(rescaled_model.architecture).items()}
    if (max_speedup := target.measure_speedup(model, prune_groups(rescaled_model, min_indices))) < target.factor:
        raise InputError(
            f"{format_option('speedup', target.factor)} is unreachable. "
            f"Expected at most {max_speedup:.1f}, the speedup with every layer at its minimum width.",
            f"Lower {format_option('speedup')}.",
        )


def _load_crops(paths: Sequence[ImageSource], crop_count: int) -> Tensor:
    """Return `crop_count`×`CROP_SIZE`×`CROP_SIZE`×3 uint8."""
    return torch.tensor(np.array(list(stream_crops(paths, crop_count, (CROP_SIZE, CROP_SIZE)))), device=get_device())


@torch.no_grad()
def _predict_edge_maps(model: PiDiNet, crops: Tensor) -> Tensor:
    """Return N×H×W edge probabilities."""
    return torch.cat([model(batch)[:, -1].sigmoid() for batch in crops.split(2)])


def _plan_for_speedup(
    target_speedup: float,
    downscaling_speedup: float,
    create_plan: Callable[[PruningConstraints], PruningPlan],
    measure_speedup: Callable[[PruningPlan], float],
) -> PruningPlan:
    """Tighten the latency constraint until the measured speedup reaches `target_speedup`, or nothing is left to prune.

    `downscaling_speedup` is the speedup expected from the new resolution alone.
    """
    latency_fraction = min(1, downscaling_speedup / target_speedup)
    while True:
        plan = create_plan(PruningConstraints(latency=latency_fraction))
        if (speedup := measure_speedup(plan)) >= target_speedup or latency_fraction <= 0.01:
            return plan
        latency_fraction *= min(0.97, speedup / target_speedup)


def _freeze_unpruned_stages(student: PiDiNet, teacher: PiDiNet) -> None:
    """Freeze the stages before the first pruned one. They equal the teacher's, and this doubles the training speed."""
    for stage in range(4):
        student_shape, teacher_shape = (
            (model.config.resolution, model.architecture.widths[stage], get_block_names(model.config, stage))
            for model in (student, teacher)
        )
        if student_shape != teacher_shape:
            return
        for name in ("init_block", *get_block_names(student.config, stage)):
            student.get_submodule(name).requires_grad_(False)

"""Selection of group widths: minimize the estimated error, subject to limits on channels, MACs and latency.

1. The importance ranking estimates each group's error at every width. One trial per group (prune, reconstruct and
   measure) calibrates the scale of that estimate.
2. Errors are assumed to be additive. A greedy and then a local search choose among hardware-aligned widths.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from functools import cache

from torch import Tensor

from edgekit.core.constants import MIN_RESOLUTION
from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.core.progress import track_progress
from edgekit.core.types import Array
from edgekit.models.pidinet.config import Architecture, estimate_compute_cost
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pruning.groups import (
    FIRST_HEAD_GROUP,
    KeptIndices,
    PruningGroup,
    drop_redundant_groups,
    get_group_widths,
    get_pruned_architecture,
)
from edgekit.models.pruning.importance import ImportanceRanking
from edgekit.models.pruning.reconstruction import prune_and_reconstruct

MACS_PER_MEMORY_ACCESS = 20
"""In INT8 on a CPU, reading or writing one value takes about as long as this many MACs."""

DOWNSCALING_THRESHOLD = 2.5
CHANNEL_REDUCTION_FACTOR = 1.5

PruningPlan = dict[PruningGroup, int]
"""The width of each group after pruning."""


@dataclass(frozen=True)
class PruningConstraints:
    """Upper bounds, each as a fraction of the unpruned model's value."""

    channels: float = 1
    macs: float = 1
    latency: float = 1

    @classmethod
    def from_ratio(cls, ratio: float) -> "PruningConstraints":
        """The least important channels save the least compute, so ratio 0.3 also requires −40% MACs and 1.6× speed."""
        return cls(1 - ratio, 1 / (1 + 2.25 * ratio), 1 / (1 + 2 * ratio))


def select_resolution(current_resolution: int, factor: float) -> int:
    """Return the resolution, in percent, for a model with `factor` times fewer channels or `factor` times the speed.

    At a high `factor`, downscaling costs less accuracy than pruning channels. So from `DOWNSCALING_THRESHOLD` on,
    the pixel count is divided by `factor / CHANNEL_REDUCTION_FACTOR`.
    """
    if factor < DOWNSCALING_THRESHOLD:
        return current_resolution
    return max(MIN_RESOLUTION, round(current_resolution * (CHANNEL_REDUCTION_FACTOR / factor) ** 0.5))


def get_allowed_widths(group: PruningGroup, width: int) -> list[int]:
    """Return ascending widths that end in `width`. INT8 tensor cores process 32 channels at a time, and CPUs 8."""
    if not group.is_channel_group:
        return list(range(group != FIRST_HEAD_GROUP, width + 1))
    if group.kind != "residual":
        return [*(candidate for candidate in (4, *range(8, width, 8)) if candidate < width), width]
    alignment = 32 if width > 64 else 16 if width > 32 else 8
    return [*range(alignment, width, alignment), width]


def get_min_widths(architecture: Architecture) -> PruningPlan:
    return {group: get_allowed_widths(group, width)[0] for group, width in get_group_widths(architecture).items()}


def select_kept_indices(plan: PruningPlan, rankings: Mapping[PruningGroup, ImportanceRanking]) -> KeptIndices:
    return {group: rankings[group].get_kept_indices(width) for group, width in plan.items()}


def check_ratio(architecture: Architecture, ratio: float) -> None:
    """Raise `InputError` if pruning every group to its minimum width removes less than `ratio` of the channels."""
    min_indices = {group: range(width) for group, width in get_min_widths(architecture).items()}
    max_ratio = 1 - get_pruned_architecture(architecture, min_indices).channel_count / architecture.channel_count
    if ratio > max_ratio:
        raise InputError(
            f"{format_option('ratio', ratio)} would empty a layer. "
            f"Expected at most {math.floor(max_ratio * 100) / 100} for this model.",
            f"Lower {format_option('ratio')}.",
        )


def measure_sensitivity(
    teacher: PiDiNet,
    rankings: Mapping[PruningGroup, ImportanceRanking],
    reconstruction_crops: Tensor,
    measure_error: Callable[[PiDiNet], float],
) -> dict[PruningGroup, Array]:
    """Return each group's `estimated_errors`, scaled to match `measure_error` at one trial width."""
    errors = {}
    for group in track_progress(rankings, "Measuring pruning sensitivity"):
        ranking, width = rankings[group], len(rankings[group].indices)
        target_width = width - 1 if group.kind in ("blocks", "head") else width / 2
        trial_width = min(get_allowed_widths(group, width), key=lambda candidate: abs(candidate - target_width))
        trial_error = 0.0
        if trial_width < width:
            kept_indices = {group: ranking.get_kept_indices(trial_width)}
            trial_error = measure_error(prune_and_reconstruct(teacher, kept_indices, reconstruction_crops))
        estimates = ranking.estimated_errors
        errors[group] = estimates * trial_error / max(estimates[width - trial_width], 1e-30)
    return errors


def plan_widths(
    architecture: Architecture,
    rankings: Mapping[PruningGroup, ImportanceRanking],
    errors: Mapping[PruningGroup, Array],
    constraints: PruningConstraints,
) -> PruningPlan:
    """Return the new width of each group to prune. `errors` is the result of `measure_sensitivity`."""
    widths = get_group_widths(architecture)
    allowed_widths = {group: get_allowed_widths(group, width) for group, width in widths.items()}

    @cache
    def estimate_costs(*plan_values: int) -> tuple[int, int, int]:
        """Return the channel count, the MACs and the latency in MAC equivalents, for widths in group order."""
        plan = dict(zip(widths, plan_values, strict=True))
        pruned_architecture = get_pruned_architecture(architecture, select_kept_indices(plan, rankings))
        cost = estimate_compute_cost(pruned_architecture)
        return pruned_architecture.channel_count, cost.macs, cost.macs + MACS_PER_MEMORY_ACCESS * cost.memory_accesses

    unpruned_costs, min_costs = estimate_costs(*widths.values()), estimate_costs(*get_min_widths(architecture).values())
    max_costs = [
        max(fraction * unpruned_cost, min_cost)
        for fraction, unpruned_cost, min_cost in zip(astuple(constraints), unpruned_costs, min_costs, strict=True)
    ]

    def compute_violation(plan: PruningPlan) -> float:
        costs = zip(estimate_costs(*plan.values()), max_costs, unpruned_costs, strict=True)
        return sum(max(0, cost - max_cost) / unpruned_cost for cost, max_cost, unpruned_cost in costs)

    def estimate_error(plan: PruningPlan) -> float:
        return float(sum(errors[group][widths[group] - width] for group, width in drop_redundant_groups(plan).items()))

    def prune_greedily(plan: PruningPlan, fixed_group: PruningGroup | None = None) -> PruningPlan | None:
        """Repeat the step with the least added error per removed violation. Return None if no step reduces it."""
        while violation := compute_violation(plan):
            error = estimate_error(plan)
            candidates = [
                plan | {group: width}
                for group in plan
                if group != fixed_group
                for width in allowed_widths[group]
                if width < plan[group]
            ]
            if not (candidates := [candidate for candidate in candidates if compute_violation(candidate) < violation]):
                return None
            plan = min(
                candidates,
                key=lambda candidate: (
                    (estimate_error(candidate) - error + 1e-12) / (violation - compute_violation(candidate))
                ),
            )
        return plan

    best_plan = prune_greedily(widths)
    assert best_plan is not None
    # Local search: widen one group, prune the others until `constraints` hold, and accept if the error decreases.
    while True:
        neighbors = [
            prune_greedily(best_plan | {group: width}, group)
            for group in best_plan
            for width in allowed_widths[group]
            if width > best_plan[group]
        ]
        better_plans = [plan for plan in neighbors if plan and estimate_error(plan) < estimate_error(best_plan)]
        if not better_plans:
            return {group: width for group, width in drop_redundant_groups(best_plan).items() if width < widths[group]}
        best_plan = min(better_plans, key=estimate_error)

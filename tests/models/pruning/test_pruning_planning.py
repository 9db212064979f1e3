import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgekit.models.pidinet.config import Architecture, PiDiNetConfig, estimate_compute_cost
from edgekit.models.pruning.groups import PruningGroup, get_group_widths, get_pruned_architecture
from edgekit.models.pruning.importance import ImportanceRanking
from edgekit.models.pruning.planning import (
    PruningConstraints,
    get_allowed_widths,
    plan_widths,
    select_kept_indices,
    select_resolution,
)

ARCHITECTURE = Architecture((60, 120, 240, 240), ((24, 24),) * 4, has_attention=True, config=PiDiNetConfig("carv" * 4))
CHANNEL_COUNT = 852
WIDTHS = get_group_widths(ARCHITECTURE)
RANKINGS = {group: ImportanceRanking(list(range(width)), None) for group, width in WIDTHS.items()}


@settings(max_examples=5)
@given(st.integers(0, 1000), st.floats(0.01, 0.8))
def test_plan_widths_meets_ratio_with_allowed_widths(seed, ratio):
    rng = np.random.default_rng(seed)
    errors = {group: np.linspace(0, rng.random(), width + 1) ** 2 for group, width in WIDTHS.items()}
    plan = plan_widths(ARCHITECTURE, RANKINGS, errors, PruningConstraints.from_ratio(ratio))
    pruned_architecture = get_pruned_architecture(ARCHITECTURE, {group: range(width) for group, width in plan.items()})
    assert pruned_architecture.channel_count <= (1 - ratio) * CHANNEL_COUNT
    assert all(width in get_allowed_widths(group, WIDTHS[group]) for group, width in plan.items())


def test_plan_widths_skips_sensitive_group_and_meets_mac_limit():
    sensitive_group = PruningGroup(0, "residual")
    errors = {
        group: np.arange(width + 1) * (1000 if group == sensitive_group else 1) for group, width in WIDTHS.items()
    }
    plan = plan_widths(ARCHITECTURE, RANKINGS, errors, PruningConstraints.from_ratio(0.3))
    assert sensitive_group not in plan
    pruned_architecture = get_pruned_architecture(ARCHITECTURE, select_kept_indices(plan, RANKINGS))
    assert estimate_compute_cost(pruned_architecture).macs <= 0.6 * estimate_compute_cost(ARCHITECTURE).macs


@given(st.integers(50, 100), st.floats(1, 100))
def test_select_resolution_downscales_only_at_high_factor(current_resolution, factor):
    resolution = select_resolution(current_resolution, factor)
    if factor < 2.5:
        assert resolution == current_resolution
    else:
        assert 50 <= resolution <= max(50, 0.8 * current_resolution)

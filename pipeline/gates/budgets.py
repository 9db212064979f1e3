"""Drift budgets, and the rules that compare a drift with them."""

from edgekit.evaluation.metrics import compute_drift_interval
from edgekit.pipeline.gates.scorers import Comparison
from edgekit.pipeline.workspace.manifest import Drift, Metric, Stage

BUDGETS: dict[Metric, dict[Stage, float]] = {
    "ODS": {"export": 0.0002, "prune": 0.01, "quantize": 0.002, "engine": 0.001},
    "agreement": {"export": 0.005, "prune": 0.08, "quantize": 0.035, "engine": 0.03},
}
"""The maximum loss of each stage against its input. benchmarks/agreement.py fits the two rows to each other."""
MIN_CONCLUSIVE_IMAGES = 10  # A bootstrap interval over fewer images is unreliable.


def compute_drift(comparison: Comparison, total: float | None, budget: float) -> Drift:
    interval = compute_drift_interval(comparison.baseline, comparison.candidate)
    is_one_sided = interval is not None and (interval[0] >= -budget or interval[1] < -budget)
    is_conclusive = is_one_sided and len(comparison.candidate.names) >= MIN_CONCLUSIVE_IMAGES
    return Drift(stage=comparison.change, interval=interval, total=total, budget=budget, is_conclusive=is_conclusive)


def find_budget_violation(drift: Drift, total_budget: float, metric: Metric) -> str | None:
    """Return why the drift fails, or None if it is within both budgets. NaN fails."""
    if not drift.stage >= -drift.budget:
        return f"it lost {-drift.stage:.4f} {metric}, and the budget is {drift.budget:.4f}"
    if drift.total is not None and not drift.total >= -total_budget:
        return f"it is {-drift.total:.4f} {metric} below the fp32 reference, and the total budget is {total_budget:.4f}"
    return None

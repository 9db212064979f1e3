"""The accuracy gate: from a stage's output to its status. It changes no artifact and no record."""

from dataclasses import dataclass, replace

from edgekit.datasets.edge_maps import InvalidEdgeMapError
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.gates.budgets import BUDGETS, compute_drift, find_budget_violation
from edgekit.pipeline.gates.score_cache import EvaluationTarget
from edgekit.pipeline.gates.scorers import Comparison, Scorer
from edgekit.pipeline.stages.output import StageOutput
from edgekit.pipeline.workspace.lineage import find_by_lineage_id, find_unverified_link
from edgekit.pipeline.workspace.manifest import Accuracy, ArtifactRecord, Drift, Metric, Status, compute_lineage_id


@dataclass(frozen=True)
class Measurement:
    """The output against the earliest ancestor that could be scored, for the report."""

    reference: ArtifactRecord
    comparison: Comparison
    scorer: Scorer


@dataclass(frozen=True)
class GateResult:
    status: Status
    reason: str
    total_budget: float
    accuracy: Accuracy | None = None
    drift: Drift | None = None
    threshold: float | None = None
    """The best threshold on val."""
    measurement: Measurement | None = None


def evaluate_gate(context: StageContext, output: StageOutput) -> GateResult:
    request, max_drift = output.request, context.options.max_drift
    total_budget = request.parent.total_budget + BUDGETS["ODS"][request.stage] if max_drift is None else max_drift
    if output.defect:
        return GateResult("failed", output.defect.rstrip("."), total_budget)
    if output.target and context.test_scorer:
        try:
            result = _score_output(context, context.test_scorer, output, output.target)
            if result.status == "failed" or request.stage == "engine" or not context.validation_scorer:
                return result
            return replace(result, threshold=round(context.validation_scorer.find_threshold(output.target), 3))
        except InvalidEdgeMapError as error:
            return GateResult("failed", error.message.rstrip("."), total_budget)
    # Skipping the gate does not undo an earlier result for the same artifact.
    known = find_by_lineage_id(
        context.workspace.manifest, compute_lineage_id(output.identity, request.parent.lineage_id)
    )
    if known and known.status != "unchecked":
        return GateResult(known.status, known.reason, known.total_budget, known.accuracy, known.drift, known.threshold)
    return GateResult("unchecked", output.unchecked_reason or "its gate was skipped", total_budget)


def _score_output(context: StageContext, scorer: Scorer, output: StageOutput, target: EvaluationTarget) -> GateResult:
    workspace, request, max_drift = context.workspace, output.request, context.options.max_drift
    ancestors, parent_target = (
        workspace.get_lineage(request.parent),
        EvaluationTarget.from_record(workspace, request.parent),
    )
    reference, reference_target = _find_reference(context, scorer, ancestors, parent_target)
    if reference.stage in ("checkpoint", "import", "export"):
        scorer.check_reference(reference_target)
    reference_drift = _get_stored_total(reference, scorer.metric)
    parent_drift = reference_drift or 0.0
    if reference.identity != request.parent.identity:
        parent_drift += scorer.compare_targets(reference_target, parent_target).change

    budget = BUDGETS[scorer.metric][request.stage]
    # A parent that another metric accepted keeps the loss that it has in this one.
    total_budget = budget + (
        request.parent.total_budget if request.parent.metric == scorer.metric else max(0, -parent_drift)
    )
    if max_drift is not None:
        total_budget = max_drift
        if request.stage != "export" or request.options:  # Only a fixed shape makes an export lossy.
            # Losses of agreement are distances, which do not add up.
            budget = max(0, max_drift + parent_drift) if scorer.metric == "ODS" else max_drift

    overall = scorer.compare_targets(reference_target, target)
    total = None if reference_drift is None else reference_drift + overall.change
    drift = compute_drift(scorer.compare_targets(output.baseline or parent_target, target), total, budget)
    status: Status = "passed"
    if reason := find_budget_violation(drift, total_budget, scorer.metric):
        status = "failed"
    elif total is None and not overall.change >= -total_budget:
        status, reason = "failed", f"it is {-overall.change:.4f} {scorer.metric} below {reference.label}"
    elif reason := find_unverified_link(ancestors):
        status = "unverified"
    accuracy, measurement = scorer.get_accuracy(overall.candidate), Measurement(reference, overall, scorer)
    return GateResult(status, reason or "", total_budget, accuracy, drift, measurement=measurement)


def _find_reference(
    context: StageContext, scorer: Scorer, ancestors: list[ArtifactRecord], parent_target: EvaluationTarget
) -> tuple[ArtifactRecord, EvaluationTarget]:
    """Return the earliest ancestor with cached scores or a graph in the workspace. A checkpoint would need torch."""
    for record in ancestors[:-1]:
        stored = context.workspace.find_record(record.identity)
        target = EvaluationTarget.from_record(context.workspace, stored or record)
        if (stored and stored.kind == "onnx") or scorer.is_cached(target):
            return record, target
    return ancestors[-1], parent_target


def _get_stored_total(record: ArtifactRecord, metric: Metric) -> float | None:
    """Return the record's total drift in `metric`, or None if that is unknown."""
    if record.drift and record.metric == metric:
        return record.drift.total
    is_lossless = record.parent is None or (record.stage == "export" and not record.options)
    return 0.0 if is_lossless else None

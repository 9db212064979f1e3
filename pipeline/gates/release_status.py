"""Whether the last artifact of a lineage can be shipped."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.pipeline.report.summary import describe_inconclusive, format_drift
from edgekit.pipeline.workspace.details import Int8Details
from edgekit.pipeline.workspace.manifest import ArtifactRecord, Status
from edgekit.pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class ReleaseStatus:
    status: Status
    """It is "passed" only if every stage passed conclusively."""
    headline: str
    reason: str


def get_release_status(
    workspace: Workspace, lineage: Sequence[ArtifactRecord], stop_reason: str | None = None
) -> ReleaseStatus:
    """Return the status of `lineage[-1]`. `stop_reason` is the error that ended the run early, if any."""
    last, stages = lineage[-1], [record for record in lineage if record.parent]
    if stop_reason:
        return ReleaseStatus("failed", "Do not ship: the run stopped", stop_reason)
    if failed := next((record for record in stages if record.status == "failed"), None):
        return ReleaseStatus("failed", f"Do not ship {failed.label}", f"It failed its gate: {failed.reason}.")
    if not workspace.is_intact(last):
        return ReleaseStatus("failed", f"Do not ship {last.name}", "The file was changed or deleted after its gate.")
    if pending := [record for record in stages if record.status != "passed"]:
        reasons = [f"{record.label} is {record.status}: {record.reason}." for record in pending]
        reasons += [_describe_pass(lineage, record) for record in stages if record.status == "passed"][-1:]
        return ReleaseStatus(pending[-1].status, f"Not yet: {last.name} is not verified", " ".join(reasons))
    reason = _describe_pass(lineage, last)
    if last.is_stale:
        return ReleaseStatus(
            "unchecked", f"Not yet: {last.name} is stale", f"One of its inputs has been replaced. {reason}"
        )
    if inconclusive := [text for record in stages if (text := describe_inconclusive(record))]:
        return ReleaseStatus(
            "unchecked", f"Probably: {last.name} passed, but inconclusively", " ".join([reason, *inconclusive])
        )
    engine_status = "" if last.stage == "engine" else " No engine has been built from it."
    return ReleaseStatus("passed", f"Ship it: {last.name} passed every gate", reason + engine_status)


def _describe_pass(lineage: Sequence[ArtifactRecord], record: ArtifactRecord) -> str:
    assert record.accuracy and record.drift
    score = f"an {record.metric} of {record.accuracy.score:.4f} on {record.accuracy.image_count} images"
    if record.drift.total is not None:
        score += (
            f": {format_drift(record.drift.total)} from {lineage[0].label}, with a budget of {record.total_budget:.4f}"
        )
    all_details = (entry.details for entry in lineage[: lineage.index(record) + 1])
    is_compressed = any(isinstance(details, Int8Details) and details.low_rank_widths for details in all_details)
    return f"{record.label} passed{', including low-rank compression,' if is_compressed else ''} with {score}."

"""The ancestry of a manifest's records. A record is never dropped, so every lineage reaches its root."""

from collections.abc import Sequence

from edgekit.pipeline.workspace.manifest import ArtifactRecord, Manifest, Status

# A gate result outranks the absence of one, and an artifact that was accepted once stays accepted.
_STATUS_RANKS: dict[Status, int] = {"unchecked": 0, "failed": 1, "unverified": 2, "passed": 3}


def find_by_lineage_id(manifest: Manifest, lineage_id: str | None) -> ArtifactRecord | None:
    """Return the record with the strongest gate result, preferring the latest current file."""
    records = [record for record in reversed(manifest.artifacts.values()) if record.lineage_id == lineage_id]
    records += filter(None, [manifest.ancestors.get(lineage_id or "")])
    return max(records, key=lambda record: _STATUS_RANKS[record.status], default=None)


def get_lineage(manifest: Manifest, record: ArtifactRecord) -> list[ArtifactRecord]:
    """Return the records from the root to `record`."""
    lineage = [record]
    while parent := find_by_lineage_id(manifest, lineage[0].parent_lineage):
        lineage.insert(0, parent)
    return lineage


def find_unverified_link(ancestors: Sequence[ArtifactRecord]) -> str | None:
    """Return why a child of `ancestors`, which start at their root, cannot count as passed. None if it can."""
    root, *descendants = ancestors
    if root.stage != "checkpoint":
        return f"{root.label} has no recorded lineage back to a checkpoint"
    return next(
        (f"its ancestor {each.label} is {each.status}" for each in descendants if each.status != "passed"), None
    )


def add_ancestor(manifest: Manifest, record: ArtifactRecord) -> None:
    existing = manifest.ancestors.get(record.lineage_id)
    if existing is None or _STATUS_RANKS[record.status] >= _STATUS_RANKS[existing.status]:
        manifest.ancestors[record.lineage_id] = record


def add_artifact(manifest: Manifest, record: ArtifactRecord) -> None:
    """Make `record` the latest artifact, archive the one that had its name, and update the stale flags."""
    previous = manifest.artifacts.pop(record.name, None)
    if previous and previous.lineage_id != record.lineage_id:
        add_ancestor(manifest, previous)
        manifest.superseded += [previous.lineage_id] * (previous.lineage_id not in manifest.superseded)
    manifest.artifacts[record.name] = record
    current_ids = {entry.lineage_id for entry in manifest.artifacts.values() if entry.is_output}
    superseded_ids = set(manifest.superseded) - current_ids
    for name, entry in manifest.artifacts.items():
        is_stale = any(ancestor.lineage_id in superseded_ids for ancestor in get_lineage(manifest, entry)[:-1])
        manifest.artifacts[name] = entry.model_copy(update={"is_stale": is_stale})

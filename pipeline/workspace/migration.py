"""Reading a manifest of any format as the current one."""

from pathlib import Path

from edgekit.core.json_io import read_json
from edgekit.pipeline.workspace.lineage import find_unverified_link
from edgekit.pipeline.workspace.manifest import ArtifactRecord, Manifest


def read_manifest(path: Path) -> Manifest:
    """Return the manifest in `path`, or an empty one if there is no file. The file is not changed."""
    manifest = read_json(path, Manifest) if path.exists() else Manifest()
    if manifest.format == 1:
        artifacts = {name: _migrate_lineage(manifest, record)[-1] for name, record in manifest.artifacts.items()}
        return Manifest(artifacts=artifacts, written=manifest.written)
    return manifest


def _migrate_lineage(manifest: Manifest, record: ArtifactRecord) -> list[ArtifactRecord]:
    """Return the format 2 records from the root to `record`.

    Format 1 linked records by identity alone, dropped replaced ancestors, and passed a stage whatever its ancestors'
    status. It also measured "resolved" by the interval's width.
    """
    parent_stages = {"export": ("checkpoint",), "prune": ("export",), "quantize": ("import", "export", "prune")}
    stages = parent_stages.get(record.stage, ("import", "export", "prune", "quantize"))
    parents = [each for each in manifest.artifacts.values() if each.identity == record.parent and each.stage in stages]
    ancestors = _migrate_lineage(manifest, parents[-1]) if parents else []
    changes: dict[str, object] = {"parent_lineage": ancestors[-1].lineage_id if ancestors else None}
    if record.parent and not ancestors:
        changes["is_stale"] = True
    missing_link = find_unverified_link(ancestors) if ancestors else "the record of its input was replaced"
    if record.status == "passed" and missing_link:
        changes |= {"status": "unverified", "reason": missing_link}
    if (drift := record.drift) and drift.interval and drift.interval[0] < -drift.budget <= drift.interval[1]:
        changes["drift"] = drift.model_copy(update={"is_conclusive": False})
    return [*ancestors, record.model_copy(update=changes)]

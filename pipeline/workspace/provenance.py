"""A graph's lineage in its ONNX metadata, so that a copied or renamed file keeps its gate status."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from pydantic import TypeAdapter, ValidationError

from edgekit.core.files import compute_sha256
from edgekit.core.onnx_model import get_metadata, set_metadata
from edgekit.core.version import __version__
from edgekit.pipeline.model_loading import compute_graph_identity
from edgekit.pipeline.workspace.details import CheckpointDetails
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import Workspace

_LINEAGE_ADAPTER = TypeAdapter(list[ArtifactRecord])
# These describe one workspace or machine, or are large. A command can contain the user's paths.
_LOCAL_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("sha256", "latency_ms", "runtime", "command", "machine", "is_stale", "size"), True),
    "details": {"curve", "sensitivity"},
}


def write_provenance(model: onnx.ModelProto, lineage: Sequence[ArtifactRecord]) -> None:
    """Store `lineage`, which ends in the model's own record, in the model's metadata."""
    root, record = lineage[0], lineage[-1]
    set_metadata(
        model,
        version=__version__,
        stage=record.stage,
        parent=record.parent,
        threshold=record.threshold,
        checkpoint=root.details.sha256 if isinstance(root.details, CheckpointDetails) else None,
        status=record.status,
        reference=root.identity,
        metric=record.metric if record.drift else None,
        total_drift=record.drift.total if record.drift else None,
        lineage=_LINEAGE_ADAPTER.dump_json(list(lineage), exclude={"__all__": _LOCAL_FIELDS}).decode(),
    )


def read_provenance(model: onnx.ModelProto) -> list[ArtifactRecord]:
    """Return the lineage in the model's metadata. It is empty if there is none, or if the graph has been edited."""
    try:
        lineage = _LINEAGE_ADAPTER.validate_json(get_metadata(model).get("lineage", "[]"))
    except ValidationError:
        return []
    parent_ids = [None, *(record.lineage_id for record in lineage)]
    is_linked = all(record.parent_lineage == parent_id for record, parent_id in zip(lineage, parent_ids, strict=False))
    return lineage if lineage and is_linked and lineage[-1].identity == compute_graph_identity(model) else []


def find_tracked_lineage(path: Path) -> list[ArtifactRecord]:
    """Return the file's lineage from the manifest in its directory. It is empty if that does not track the content."""
    workspace, sha256 = Workspace(path.parent), compute_sha256(path)
    records = [record for record in workspace.manifest.artifacts.values() if record.sha256 == sha256]
    # A checkpoint has no metadata, so its accepted and its rejected copy have the same content.
    record = min(records, key=lambda record: record.name != path.name, default=None)
    return workspace.get_lineage(record) if record else []

"""Resolving the checkpoint or ONNX file that a stage starts from to a record."""

import logging
from collections.abc import Sequence
from pathlib import Path

from edgekit.core.constants import BSDS_SIZE
from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, make_cache_key, replace_surrogates
from edgekit.core.onnx_model import load_model
from edgekit.core.option_names import format_call, format_option
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import time_calls
from edgekit.deploy.runtimes.registry import create_onnx_runner
from edgekit.evaluation.sanity_check import require_edges
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.model_loading import compute_graph_identity, require_torch
from edgekit.pipeline.stages.output import measure_latency
from edgekit.pipeline.workspace.details import CheckpointDetails, ImportDetails
from edgekit.pipeline.workspace.lineage import add_ancestor, find_by_lineage_id
from edgekit.pipeline.workspace.manifest import STATE_DIRECTORY_NAME, ArtifactRecord
from edgekit.pipeline.workspace.provenance import find_tracked_lineage, read_provenance
from edgekit.pipeline.workspace.workspace import FP32_MODEL_NAME, PRUNED_MODEL_NAME, Workspace

logger = logging.getLogger(__name__)


def get_export_record(workspace: Workspace) -> ArtifactRecord:
    if record := workspace.get_record(FP32_MODEL_NAME):
        return record
    path = workspace.directory / FP32_MODEL_NAME
    raise InputError(
        f"{path} {'is modified or was not exported here' if path.exists() else 'does not exist'}.",
        f"Run {format_call('export', 'CKPT')} first, or pass the model to start from.",
    )


def get_latest_fp32_record(workspace: Workspace) -> ArtifactRecord:
    """Return model.pruned.onnx if it descends from the current model.onnx, and otherwise model.onnx."""
    exported, pruned = get_export_record(workspace), workspace.get_record(PRUNED_MODEL_NAME)
    record = pruned if pruned and pruned.parent_lineage == exported.lineage_id else exported
    logger.info(f"Starting from {record.name}, the latest fp32 model.")
    return record


def get_latest_graph_path(workspace: Workspace) -> Path:
    for record in workspace.iterate_intact_records():
        if record.kind == "onnx" and record.is_output and record.status != "failed" and not record.is_stale:
            return workspace.get_path(record)
    raise InputError(
        f"Workspace {workspace.directory} contains no graph.", f"Pass a model, or run {format_call('export', 'CKPT')}."
    )


def import_checkpoint(context: StageContext, path: Path, overrides: CheckpointOverrides) -> ArtifactRecord:
    """Store a copy that includes its PDC order, so that later stages need only the workspace. Return its record."""
    _check_not_rejected(path, find_tracked_lineage(path))
    workspace, source_sha256 = context.workspace, compute_sha256(path)
    key = make_cache_key(source_sha256, overrides.to_stored_dict())
    if cached := workspace.find_cached_record(key, "checkpoint"):
        record = cached.model_copy(
            update={"details": cached.details.model_copy(update={"source": replace_surrogates(path.name)})}
        )
        workspace.update_record(record)
        return record
    require_torch()
    from edgekit.models.pidinet.checkpoint import load_checkpoint, serialize_checkpoint
    from edgekit.models.pidinet.description import describe_model

    network = load_checkpoint(path, overrides, context.get_labeled_validation_samples)
    context.check_dataset()
    content, image = serialize_checkpoint(network), make_synthetic_sample(0, *BSDS_SIZE)[0]
    identity = compute_sha256(content)
    record = ArtifactRecord(
        name=f"{STATE_DIRECTORY_NAME}/checkpoint-{identity[:16]}.pth",
        stage="checkpoint",
        identity=identity,
        key=key,
        latency_ms=time_calls([lambda: network.detect(image)], 0)[0].median,
        runtime="torch",
        details=CheckpointDetails(
            source=replace_surrogates(path.name), sha256=source_sha256, **describe_model(network)
        ),
    )
    return workspace.commit_artifact(record, content)


def import_model(context: StageContext, path: Path) -> ArtifactRecord:
    """Return the record of an ONNX file. One from elsewhere is copied into the workspace, with its lineage.

    A file whose lineage is unknown becomes a root that is not a checkpoint, so its descendants are unverified.
    """
    workspace, model = context.workspace, load_model(path)
    identity, lineage = compute_graph_identity(model), read_provenance(model) or find_tracked_lineage(path)
    _check_not_rejected(path, lineage)
    records = [record for record in workspace.iterate_intact_records() if record.identity == identity]
    records = [record for record in records if not lineage or record.lineage_id == lineage[-1].lineage_id]
    known = [find_by_lineage_id(workspace.manifest, record.lineage_id) or record for record in records or lineage[-1:]]
    if not lineage or lineage[-1].status != "passed":  # The artifact may have failed a gate since it was copied.
        _check_not_rejected(path, known)
    for record in records:
        if record.status != "failed" and (record.status == "passed" or not lineage or lineage[-1].status != "passed"):
            return record

    with EdgeDetector(create_onnx_runner(model)) as detector:
        latency_ms = measure_latency(detector)
        if not lineage and not any(detector.runner.max_shape[1:]):
            require_edges(detector, str(path), context.get_labeled_validation_samples)
    root = ArtifactRecord(
        name="", stage="import", identity=identity, details=ImportDetails(source=replace_surrogates(path.name))
    )
    *ancestors, record = lineage or [root]
    for ancestor in ancestors:
        add_ancestor(workspace.manifest, ancestor)
    name = f"{STATE_DIRECTORY_NAME}/import-{record.lineage_id[:16]}.onnx"
    changes = {
        "name": name,
        "source": replace_surrogates(path.name),
        "latency_ms": latency_ms,
        "runtime": detector.runtime,
    }
    return workspace.commit_artifact(record.model_copy(update=changes), model.SerializeToString())


def _check_not_rejected(path: Path, records: Sequence[ArtifactRecord]) -> None:
    if failed := next((record for record in records if record.status == "failed"), None):
        raise InputError(
            f"{path} is from a {failed.stage} stage that failed its gate: {failed.reason}.",
            f"To accept it, repeat that stage with {format_option('max_drift')}.",
        )

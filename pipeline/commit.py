"""Storing a stage's output and its gate result in the workspace."""

import json
import shutil

import onnx

from edgekit.core.files import compute_sha256
from edgekit.core.onnx_model import get_threshold, set_metadata
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.gates.gate import GateResult
from edgekit.pipeline.machine import describe_machine
from edgekit.pipeline.report.report_data import save_report_data
from edgekit.pipeline.stages.output import Engine, StageOutput
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.provenance import write_provenance


def commit_output(context: StageContext, output: StageOutput, gate: GateResult) -> ArtifactRecord:
    """Write the artifact, its record and its report data. Return the stored record."""
    workspace, record = context.workspace, _create_record(context, output, gate)
    workspace.manifest.dataset = context.get_settings_to_store()
    if (measurement := gate.measurement) and output.target:
        if measurement.reference.parent is None and measurement.reference.name in workspace.manifest.artifacts:
            accuracy = measurement.scorer.get_accuracy(measurement.comparison.baseline)
            stored_reference = workspace.manifest.artifacts[measurement.reference.name]
            workspace.update_record(stored_reference.model_copy(update={"accuracy": accuracy}))
        save_report_data(workspace, record, output.target, measurement)
    input_range = context.settings.input_range
    if isinstance(output.artifact, Engine):
        metadata = output.artifact.metadata.model_copy(update={"input_range": input_range} if input_range else {})
        return workspace.commit_artifact(record, *Engine(output.artifact.program, metadata).serialize())
    model = onnx.ModelProto()
    model.CopyFrom(output.artifact)
    write_provenance(model, workspace.get_lineage(record))
    if input_range:
        set_metadata(model, input_range=json.dumps(input_range))
    stored_record = workspace.commit_artifact(record, model.SerializeToString())
    if output.checkpoint:
        name, content = output.checkpoint
        workspace.commit_artifact(
            record.model_copy(update={"name": name, "identity": compute_sha256(content)}), content
        )
    if output.temporary_directory:
        shutil.rmtree(output.temporary_directory, ignore_errors=True)
    return stored_record


def _create_record(context: StageContext, output: StageOutput, gate: GateResult) -> ArtifactRecord:
    request, threshold = output.request, gate.threshold
    if threshold is None and output.cached_record and not isinstance(output.artifact, Engine):
        threshold = get_threshold(output.artifact)
    return ArtifactRecord(
        name=request.name,
        stage=request.stage,
        identity=output.identity,
        parent=request.parent.identity,
        parent_lineage=request.parent.lineage_id,
        key=request.key,
        options=dict(request.options),
        status=gate.status,
        reason=gate.reason,
        defect=output.defect,
        total_budget=gate.total_budget,
        accuracy=gate.accuracy,
        drift=gate.drift,
        threshold=threshold,
        latency_ms=output.latency_ms,
        runtime=output.runtime,
        details=output.details,
        command=context.command,
        machine=describe_machine(),
    )

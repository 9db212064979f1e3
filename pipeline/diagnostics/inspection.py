"""A description of a checkpoint, a graph, an engine or a workspace, as JSON-compatible data."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import onnx

from edgekit.calibration.tensorrt_lint import get_min_tensorrt_version, lint_model
from edgekit.core import onnx_model
from edgekit.core.errors import MissingError
from edgekit.core.files import compute_sha256
from edgekit.core.model_kind import get_model_kind
from edgekit.deploy.engine.builder import EngineBuilder
from edgekit.deploy.engine.metadata import read_engine_metadata
from edgekit.deploy.fused.program import read_program
from edgekit.deploy.runtimes.registry import open_runner
from edgekit.models.pidinet.pretrained import resolve_checkpoint
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.pipeline.gates.release_status import get_release_status
from edgekit.pipeline.model_loading import require_torch
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.provenance import find_tracked_lineage, read_provenance
from edgekit.pipeline.workspace.workspace import Workspace

Description = dict[str, Any]


def inspect_target(target: str, overrides: CheckpointOverrides) -> tuple[Description, list[ArtifactRecord]]:
    """Return the description, and the lineage from the manifest beside the file or from its metadata."""
    if Path(target).is_dir():
        return _describe_workspace(Workspace(Path(target)))
    path = resolve_checkpoint(target)
    lineage = find_tracked_lineage(path)
    match get_model_kind(path):
        case "onnx":
            model = onnx_model.load_any_model(path)
            lineage = lineage or read_provenance(model)
            description = _describe_graph(model, lineage)
        case "engine":
            description = _describe_engine(path)
        case "fused":
            description = _describe_fused_program(path)
        case "checkpoint":
            description = _describe_checkpoint(path, overrides)
    return {**description, "bytes": path.stat().st_size, "sha256": compute_sha256(path)}, lineage


def _describe_workspace(workspace: Workspace) -> tuple[Description, list[ArtifactRecord]]:
    lineage = workspace.get_lineage(workspace.get_latest_record())
    release = get_release_status(workspace, lineage)
    files = {
        name: ("stale" if record.is_stale else record.status) if workspace.is_intact(record) else "changed or deleted"
        for name, record in workspace.manifest.artifacts.items()
        if record.is_output
    }
    return {"kind": "work folder", "verdict": f"{release.headline}. {release.reason}", "files": files}, lineage


def _describe_checkpoint(path: Path, overrides: CheckpointOverrides) -> Description:
    require_torch()
    from edgekit.models.pidinet.checkpoint import load_checkpoint
    from edgekit.models.pidinet.description import describe_model
    from edgekit.models.pidinet.onnx_export import export_onnx

    model = load_checkpoint(path, overrides)
    return {"kind": "checkpoint", **describe_model(model), "precision": "fp32", **_check_tensorrt(export_onnx(model))}


def _describe_graph(model: onnx.ModelProto, lineage: list[ArtifactRecord]) -> Description:
    metadata, (inputs, outputs) = onnx_model.get_metadata(model), onnx_model.format_signature(model)
    # Another tool may have edited the graph and kept its metadata.
    for key in ("lineage",) if lineage else ("lineage", "reference", "metric", "total_drift"):
        metadata.pop(key, None)
    metadata["status"] = lineage[-1].status if lineage else "unverified"
    dequantized = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    return {
        "kind": "ONNX graph",
        **json.loads(metadata.pop("architecture", "{}")),
        "takes": inputs,
        "gives": outputs,
        "edgekit_runs_it": onnx_model.has_edgekit_signature(model),
        "opset": onnx_model.get_opset(model),
        "precision": onnx_model.get_precision(model),
        "convolutions": dict(Counter("int8" if node.input[1] in dequantized else "float" for node in convolutions)),
        **metadata,
        **_check_tensorrt(model),
    }


def _describe_engine(path: Path) -> Description:
    if metadata := read_engine_metadata(path):
        return {"kind": "engine", **metadata.model_dump(mode="json", exclude={"format", "probes"})}
    try:
        with open_runner(path) as runner:
            return {"kind": "engine", "smallest": runner.min_shape, "largest": runner.max_shape, "library": runner.name}
    except MissingError:
        return {"kind": "engine", "note": f"{path.name}.json is missing, and only TensorRT on a GPU can read the plan."}


def _describe_fused_program(path: Path) -> Description:
    program, metadata = read_program(path)
    costs = program.compute_costs(metadata.profile.opt_shape)
    return {
        "kind": "fused program",
        **metadata.model_dump(mode="json", exclude={"format", "probes"}),
        "activation_precision": program.activation_precision,
        "launches": len(costs),
        "traffic_bytes": sum(cost.byte_count for cost in costs),
        "macs": sum(cost.mac_count for cost in costs),
    }


def _check_tensorrt(model: onnx.ModelProto) -> Description:
    problems, checked_by = lint_model(model), "edgekit's rules alone"
    try:
        builder = EngineBuilder()
        problems += filter(None, [builder.get_parser_error(model)])
        checked_by = f"edgekit's rules and the parser of {builder.library.name} {builder.library.version}"
    except MissingError:
        pass
    return {
        "tensorrt_takes_it": not problems,
        "oldest_tensorrt_for_opset": get_min_tensorrt_version(model),
        "judged_by": checked_by,
        "problems": problems,
    }

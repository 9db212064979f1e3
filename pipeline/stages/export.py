"""The export stage: from a checkpoint to model.onnx."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from edgekit.core.constants import BSDS_SIZE
from edgekit.core.onnx_model import set_input_shape, set_metadata
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.model_loading import open_onnx_detector, require_torch
from edgekit.pipeline.stages.output import StageOutput, create_graph_output, create_request, load_cached_graph
from edgekit.pipeline.workspace.details import NetworkDetails
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import FP32_MODEL_NAME

PARITY_TOLERANCE = 1e-4
PARITY_SIZES = (BSDS_SIZE, (75, 50))


@dataclass(frozen=True)
class ExportedGraph:
    model: onnx.ModelProto
    details: NetworkDetails
    defect: str | None
    """Set if its edge maps differ from the checkpoint's by more than `PARITY_TOLERANCE`."""


def export_model(context: StageContext, parent: ArtifactRecord, shape: Sequence[int | None]) -> StageOutput:
    """Export the checkpoint `parent`. `shape` is N, H and W, with None for a dynamic dimension."""
    request = create_request("export", FP32_MODEL_NAME, parent, {"shape": list(shape)} if any(shape) else {})
    context.check_dataset()
    if cached := load_cached_graph(context.workspace, request):
        return cached
    exported = export_checkpoint(context.workspace.get_path(parent), shape)
    return create_graph_output(request, exported.model, exported.details, exported.defect)


def export_checkpoint(path: Path, shape: Sequence[int | None]) -> ExportedGraph:
    require_torch()
    from edgekit.models.pidinet.checkpoint import load_checkpoint
    from edgekit.models.pidinet.description import describe_model
    from edgekit.models.pidinet.onnx_export import export_onnx

    network = load_checkpoint(path)
    model, description = export_onnx(network), describe_model(network)
    set_metadata(model, architecture=json.dumps(description))
    images = [make_synthetic_sample(seed, *size)[0] for seed, size in enumerate(PARITY_SIZES)]
    with open_onnx_detector(model) as detector:
        difference = np.max([np.abs(network.detect(image) - detector(image)).max() for image in images])
    defect = (
        f"its edge map differs from the checkpoint's by {difference:.2g}, and the tolerance is {PARITY_TOLERANCE:g}"
    )
    return ExportedGraph(
        set_input_shape(model, shape), NetworkDetails(**description), None if difference <= PARITY_TOLERANCE else defect
    )

"""The immutable input and output of a stage."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx
from pydantic import JsonValue

from edgekit.calibration.tensorrt_lint import lint_model
from edgekit.core.files import make_cache_key
from edgekit.core.images import ImageFile
from edgekit.core.onnx_model import load_model
from edgekit.core.version import __version__
from edgekit.datasets.edge_maps import InvalidEdgeMapError
from edgekit.deploy import EdgeDetector
from edgekit.deploy.benchmark.timing import make_random_input, time_calls
from edgekit.deploy.engine.metadata import EngineMetadata
from edgekit.deploy.fused.program import FusedProgram, serialize_program
from edgekit.deploy.runtimes.registry import create_onnx_runner
from edgekit.pipeline.gates.score_cache import EvaluationTarget
from edgekit.pipeline.workspace.details import Details
from edgekit.pipeline.workspace.manifest import ArtifactRecord, Stage
from edgekit.pipeline.workspace.workspace import Workspace

TIMING_SECONDS = 1.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageRequest:
    stage: Stage
    name: str
    """The output's file name."""
    parent: ArtifactRecord
    options: Mapping[str, JsonValue]
    key: str
    """The cache key of the output."""


@dataclass(frozen=True)
class Engine:
    program: bytes | FusedProgram
    """A TensorRT plan, or a program of the fused runtime."""
    metadata: EngineMetadata

    def serialize(self) -> tuple[bytes, bytes | None]:
        """Return the content of the file, and of its sidecar. A fused program contains its metadata."""
        if isinstance(self.program, FusedProgram):
            return serialize_program(self.program, self.metadata), None
        return self.program, self.metadata.model_dump_json(indent=2).encode()


@dataclass(frozen=True)
class StageOutput:
    request: StageRequest
    artifact: onnx.ModelProto | Engine
    identity: str
    target: EvaluationTarget | None
    """The artifact as the gate runs it, or None if it cannot run on this machine."""
    details: Details = field(default_factory=Details)
    defect: str | None = None
    """A fault that fails the gate regardless of the score."""
    latency_ms: float | None = None
    runtime: str | None = None
    unchecked_reason: str = ""
    """Why `target` is None."""
    baseline: EvaluationTarget | None = None
    """The parent in the artifact's tile size, if the artifact has to tile the test images."""
    cached_record: ArtifactRecord | None = None
    """A graph's record, if it was loaded and not computed."""
    checkpoint: tuple[str, bytes] | None = None
    """The name and content of the trained weights behind the artifact."""
    temporary_directory: Path | None = None
    """State for resuming the stage, to delete after the commit."""


def create_request(
    stage: Stage, name: str, parent: ArtifactRecord, options: Mapping[str, JsonValue], images: Sequence[ImageFile] = ()
) -> StageRequest:
    """Return a request whose key covers the parent, `options` and the content of `images`."""
    key = make_cache_key(stage, parent.identity, options, [image.compute_hash() for image in images], __version__)
    return StageRequest(stage, name, parent, options, key)


def create_graph_output(
    request: StageRequest, model: onnx.ModelProto, details: Details, defect: str | None = None
) -> StageOutput:
    """Return the output for a new graph, after linting and timing it."""
    if problems := lint_model(model):
        defect = f"TensorRT would reject it ({'; '.join(problems[:3])})"
    target = EvaluationTarget.from_model(request.name, model)
    with EdgeDetector(create_onnx_runner(model)) as detector:
        try:
            latency_ms = measure_latency(detector)
        except InvalidEdgeMapError as error:
            latency_ms, defect = None, error.message
    return StageOutput(request, model, target.identity, target, details, defect, latency_ms, detector.runtime)


def load_cached_graph(workspace: Workspace, request: StageRequest) -> StageOutput | None:
    """Return the output of an identical earlier request, if its file is intact."""
    if (record := workspace.find_cached_record(request.key, "onnx")) is None:
        return None
    logger.info(f"{record.name} is up to date.")
    return load_graph_output(workspace, request, record)


def load_graph_output(workspace: Workspace, request: StageRequest, record: ArtifactRecord) -> StageOutput:
    """Return the output that the intact graph `record` stores."""
    model = load_model(workspace.get_path(record))
    target = EvaluationTarget.from_model(request.name, model)
    measured = record.details, record.defect, record.latency_ms, record.runtime
    return StageOutput(request, model, target.identity, target, *measured, cached_record=record)


def measure_latency(detector: EdgeDetector, size: tuple[int, int] | None = None, batch_size: int = 1) -> float:
    """Return the median host-to-host latency in milliseconds."""
    return time_calls([partial(detector, make_random_input(detector, size, batch_size))], TIMING_SECONDS)[0].median

"""What the API functions return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from edgekit.core.errors import GateError

if TYPE_CHECKING:
    from edgekit.evaluation.metrics import Scores
    from edgekit.pipeline.workspace.manifest import ArtifactRecord, Metric, Status


@dataclass(frozen=True)
class StageResult:
    """The result of `export`, `prune`, `quantize`, `build` or `run`."""

    status: "Status"
    """The gate status of `path`."""
    path: Path
    """The last artifact: an ONNX file or an engine."""
    model_path: Path
    """The last ONNX file, which runs without a GPU."""
    written: tuple[Path, ...]
    stages: tuple["ArtifactRecord", ...]
    """The lineage, from the fp32 reference to the last artifact."""
    trtexec_command: str | None = None
    """With `jetpack`, the shell command that builds `path` on the board."""


@dataclass(frozen=True)
class TargetResult:
    scores: "Scores"
    """Without labels, `scores.ods` is the agreement with the first target."""
    drift: float
    """This target's score minus the first target's."""
    interval: tuple[float, float] | None
    """The 95% interval of `drift`. None for the first target, or with one image."""


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate`. `ods`, `ois`, `ap` and `threshold` are the first target's. The scores need labels."""

    metric: "Metric"
    ods: float | None
    ois: float | None
    ap: float | None
    threshold: float
    targets: Mapping[str, TargetResult]
    status: "Status | None" = None
    """With `max_drift`, the gate's status."""


Result = TypeVar("Result")


class ResultGateError(GateError, Generic[Result]):
    """A gate failed. `result` is what the function would have returned."""

    def __init__(self, message: str, hint: str, result: Result) -> None:
        super().__init__(message, hint)
        self.args, self.result = (message, hint, result), result


class StageGateError(ResultGateError[StageResult]):
    """From a stage."""


class EvaluationGateError(ResultGateError[EvaluationResult]):
    """From `evaluate` with `max_drift`."""

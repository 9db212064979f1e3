"""From a PiDiNet checkpoint to an INT8 TensorRT engine, every stage gated on ODS."""

from edgekit.core.errors import EdgekitError, GateError, InputError, MissingError
from edgekit.core.version import __version__
from edgekit.pipeline.api import build, evaluate, export, prune, quantize, run
from edgekit.pipeline.results import EvaluationGateError, EvaluationResult, StageGateError, StageResult

__all__ = [
    "EdgekitError",
    "EvaluationGateError",
    "EvaluationResult",
    "GateError",
    "InputError",
    "MissingError",
    "StageGateError",
    "StageResult",
    "__version__",
    "build",
    "evaluate",
    "export",
    "prune",
    "quantize",
    "run",
]

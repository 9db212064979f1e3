"""Opening a checkpoint, an ONNX graph or an engine as a detector for scoring."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from edgekit.calibration.transforms.fp16_conversion import emulate_fp16_rounding
from edgekit.core.files import compute_sha256
from edgekit.core.model_kind import get_model_kind
from edgekit.core.onnx_model import get_precision, load_model
from edgekit.core.optional_imports import import_optional
from edgekit.core.types import Detector
from edgekit.deploy import EdgeDetector
from edgekit.deploy.runtimes.onnxruntime_runner import is_onnxruntime_usable
from edgekit.deploy.runtimes.registry import create_onnx_runner
from edgekit.options.checkpoint import CheckpointOverrides

logger = logging.getLogger(__name__)


def require_torch() -> None:
    import_optional("torch", "Process checkpoints on a workstation, and copy the workspace to this machine.")


@contextmanager
def open_detector(
    path: Path, runtime: str | None = None, overrides: CheckpointOverrides | None = None
) -> Iterator[Detector]:
    """Yield a detector for any model file. A checkpoint runs without reparameterization."""
    kind = get_model_kind(path)
    if kind == "checkpoint":
        require_torch()
        from edgekit.models.pidinet.checkpoint import load_checkpoint

        yield load_checkpoint(path, overrides).detect
    else:
        with (
            open_onnx_detector(load_model(path), runtime) if kind == "onnx" else EdgeDetector(path, runtime) as detector
        ):
            yield detector


def open_onnx_detector(model: onnx.ModelProto, runtime: str | None = None) -> EdgeDetector:
    """Return a detector for the graph. Unless `runtime` is set, an FP16 graph rounds every tensor to FP16."""
    if get_precision(model) == "fp16" and runtime is None:
        if is_onnxruntime_usable():
            return EdgeDetector(create_onnx_runner(emulate_fp16_rounding(model), "onnxruntime-literal"))
        logger.warning("Running the FP16 graph in fp32: FP16 emulation needs ONNX Runtime, which is unusable here.")
    return EdgeDetector(create_onnx_runner(model, runtime))


def compute_graph_identity(model: onnx.ModelProto) -> str:
    """Return the SHA-256 of the graph without the model's metadata."""
    return compute_sha256(model.graph.SerializeToString(deterministic=True))

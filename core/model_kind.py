"""A model file's kind, from its suffix."""

from pathlib import Path
from typing import Literal

ModelKind = Literal["checkpoint", "onnx", "engine", "fused"]
_KINDS: dict[str, ModelKind] = {
    ".onnx": "onnx",
    ".fused": "fused",
    ".plan": "engine",
    ".engine": "engine",
    ".trt": "engine",
}


def get_model_kind(path: Path | str) -> ModelKind:
    """Return the kind for a suffix in any letter case. Checkpoints have many suffixes, so they are the default."""
    return _KINDS.get(Path(path).suffix.lower(), "checkpoint")

"""The results of completed calibration steps on disk, so that an interrupted calibration resumes."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import onnx

from edgekit.core.files import compute_sha256, write_atomically

Result = TypeVar("Result")


@dataclass(frozen=True)
class StepCache:
    """One file per step: a SHA-256 of the step's name and result, then the result as JSON, which keeps floats exact."""

    directory: Path | None = None
    """It must be unique to the calibration images and the options. None disables the cache."""

    def get_graph_cache(self, proto: onnx.ModelProto) -> "StepCache":
        """Return a cache for steps that analyze `proto`, separate from that of any other graph."""
        return StepCache(self.directory and self.directory / compute_sha256(proto.graph.SerializeToString()))

    def load_or_compute(self, step_name: str, compute_result: Callable[[], Result]) -> Result:
        """Return the stored result. If it is missing or corrupt, store and return `compute_result()`."""
        if self.directory is None:
            return compute_result()
        path = self.directory / compute_sha256(step_name.encode())  # A tensor name may not be a valid file name.
        with suppress(OSError):
            stored_digest, _, content = path.read_bytes().partition(b"\n")
            if stored_digest == _compute_digest(step_name, content):
                return cast("Result", json.loads(content))
        content = json.dumps(result := compute_result()).encode()
        write_atomically(path, _compute_digest(step_name, content) + b"\n" + content)
        return result


def _compute_digest(step_name: str, content: bytes) -> bytes:
    return compute_sha256(step_name.encode() + content).encode()

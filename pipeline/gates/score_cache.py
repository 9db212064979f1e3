"""Match counts per model and image, cached in the workspace so that nothing is scored twice."""

import io
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from edgekit.core.files import make_cache_key, write_atomically
from edgekit.core.types import Array, Detector
from edgekit.core.version import __version__
from edgekit.datasets.dataset import Sample
from edgekit.evaluation.metrics import Scores
from edgekit.evaluation.scoring import collect_scores, count_detector_matches
from edgekit.options.evaluation import EvaluationConfig
from edgekit.pipeline.model_loading import compute_graph_identity, open_detector, open_onnx_detector
from edgekit.pipeline.workspace.manifest import ArtifactRecord
from edgekit.pipeline.workspace.workspace import Workspace

SAVE_INTERVAL_SECONDS = 10
SCORING_REVISION = 2
"""Increment it when the same model and files would get other counts."""


@dataclass(frozen=True)
class EvaluationTarget:
    """A model to score. It is opened only on a cache miss."""

    label: str
    identity: str
    open_detector: Callable[[], AbstractContextManager[Detector]]

    @classmethod
    def from_record(cls, workspace: Workspace, record: ArtifactRecord) -> "EvaluationTarget":
        return cls(record.label, record.identity, partial(open_detector, workspace.get_path(record)))

    @classmethod
    def from_model(cls, label: str, model: onnx.ModelProto) -> "EvaluationTarget":
        return cls(label, compute_graph_identity(model), partial(open_onnx_detector, model))


class ScoreCache:
    def __init__(self, directory: Path, config: EvaluationConfig) -> None:
        self.directory, self.config = directory, config

    def make_key(self, target: EvaluationTarget, *values: object) -> str:
        return make_cache_key(target.identity, str(self.config), __version__, SCORING_REVISION, *values)[:32]

    def has_scores(self, target: EvaluationTarget, samples: Sequence[Sample]) -> bool:
        counts = self._read_counts(target)
        return all(sample.content_hash in counts for sample in samples)

    def score_target(self, target: EvaluationTarget, samples: Sequence[Sample]) -> Scores:
        counts = self._read_counts(target)
        if missing_samples := [sample for sample in samples if sample.content_hash not in counts]:
            saved_at = time.monotonic()
            with target.open_detector() as detector:
                results = count_detector_matches(detector, missing_samples, self.config, target.label)
                for sample, image_counts in zip(missing_samples, results, strict=True):
                    counts[sample.content_hash] = image_counts
                    if time.monotonic() - saved_at > SAVE_INTERVAL_SECONDS:
                        self._write_counts(target, counts)
                        saved_at = time.monotonic()
            self._write_counts(target, counts)
        return collect_scores(samples, [counts[sample.content_hash] for sample in samples], self.config)

    def _get_path(self, target: EvaluationTarget) -> Path:
        return self.directory / f"{self.make_key(target)}.npz"

    def _read_counts(self, target: EvaluationTarget) -> dict[str, Array]:
        """Return the counts by `Sample.content_hash`. A missing or corrupt file is a cache miss."""
        try:
            with np.load(io.BytesIO(self._get_path(target).read_bytes())) as stored:
                return dict(zip(stored["images"].tolist(), stored["counts"], strict=True))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return {}

    def _write_counts(self, target: EvaluationTarget, counts: dict[str, Array]) -> None:
        stream = io.BytesIO()
        np.savez_compressed(stream, images=list(counts), counts=np.array(list(counts.values())))
        write_atomically(self._get_path(target), stream.getvalue())

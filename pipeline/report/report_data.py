"""Curves and thumbnails, stored after each gate so that the report needs neither the dataset nor a runtime."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from edgekit.core.errors import InputError
from edgekit.core.files import make_cache_key, replace_surrogates
from edgekit.core.images import convert_to_uint8, read_image
from edgekit.core.json_io import read_json, write_json
from edgekit.core.types import Array
from edgekit.datasets.dataset import Sample
from edgekit.evaluation.metrics import Scores
from edgekit.pipeline.gates.gate import Measurement
from edgekit.pipeline.gates.score_cache import EvaluationTarget
from edgekit.pipeline.gates.scorers import Comparison
from edgekit.pipeline.workspace.manifest import Accuracy, ArtifactRecord
from edgekit.pipeline.workspace.workspace import Workspace

MAX_REPORT_IMAGES = 4
THUMBNAIL_SIZE = 480
DIFFERENCE_GAIN = 4


class ImageComparison(BaseModel, serialize_by_alias=True, validate_by_name=True):
    name: str
    before: float
    after: float
    """The image's best F-measure with the fp32 reference and with the artifact."""
    thumbnails: Annotated[list[str], Field(alias="pictures")]
    """Base64 JPEGs of the image, the two edge maps and their difference."""


class ReportData(BaseModel, serialize_by_alias=True, validate_by_name=True):
    format: Literal[1] = 1
    recall: list[float]
    precision: list[float]
    comparisons: Annotated[list[ImageComparison], Field(alias="changes")]


def save_report_data(
    workspace: Workspace,
    record: ArtifactRecord,
    target: EvaluationTarget,
    measurement: Measurement,
) -> None:
    """Store the data of `record`, which `target` runs, and of its reference, unless it is stored already."""
    comparison, scorer = measurement.comparison, measurement.scorer
    reference_path = _get_path(workspace, measurement.reference.identity, scorer.get_accuracy(comparison.baseline))
    if measurement.reference.parent is None and not _read_file(reference_path):
        _write_file(reference_path, comparison.baseline, [])
    if not _read_file(path := _get_path(workspace, record.identity, record.accuracy)):
        stored = (workspace.find_record(entry.identity) for entry in workspace.get_lineage(record)[:-1])
        # The first graph stands in for the checkpoint, which would need torch.
        graph = next((entry for entry in stored if entry and entry.kind == "onnx"), None)
        reference = EvaluationTarget.from_record(workspace, graph) if graph else None
        images = _compare_images(reference, target, comparison, scorer.samples) if reference else []
        _write_file(path, comparison.candidate, images)


def load_report_data(workspace: Workspace, record: ArtifactRecord) -> ReportData | None:
    return _read_file(_get_path(workspace, record.identity, record.accuracy))


def _get_path(workspace: Workspace, identity: str, accuracy: Accuracy | None) -> Path:
    key = make_cache_key(identity, accuracy and accuracy.data_hash)
    return workspace.state_directory / "evidence" / f"{key[:32]}.json"


def _read_file(path: Path) -> ReportData | None:
    try:
        return read_json(path, ReportData)
    except (OSError, InputError):
        return None


def _write_file(path: Path, scores: Scores, comparisons: list[ImageComparison]) -> None:
    recall, precision = scores.curve
    write_json(path, ReportData(recall=recall.tolist(), precision=precision.tolist(), comparisons=comparisons))


def _compare_images(
    reference: EvaluationTarget, target: EvaluationTarget, scores: Comparison, samples: Sequence[Sample]
) -> list[ImageComparison]:
    """Return the comparisons of the images whose F-measure changed most."""
    comparisons, before, after = (
        [],
        scores.baseline.per_image_f_measure,
        scores.candidate.per_image_f_measure,
    )
    with reference.open_detector() as reference_detector, target.open_detector() as detector:
        for index in np.argsort(-np.abs(after - before), kind="stable")[:MAX_REPORT_IMAGES]:
            path = samples[index].require_image()
            image = read_image(path)
            expected, actual = reference_detector(image), detector(image)
            gained, lost = ((sign * DIFFERENCE_GAIN * (actual - expected)).clip(0, 1) for sign in (1, -1))
            panels = 1 - expected, 1 - actual, 1 - np.dstack([gained, gained + lost, lost])
            thumbnails = [_encode_thumbnail(pixels) for pixels in (image, *map(convert_to_uint8, panels))]
            comparisons.append(
                ImageComparison(
                    name=replace_surrogates(Path(path).name),
                    before=before[index],
                    after=after[index],
                    thumbnails=thumbnails,
                )
            )
    return comparisons


def _encode_thumbnail(pixels: Array) -> str:
    image, stream = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    image.save(stream, "JPEG", quality=80)
    return base64.b64encode(stream.getvalue()).decode()

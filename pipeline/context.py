"""The workspace, dataset and scorers that the stages of one call share."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edgekit.core.images import ImageFile, list_images
from edgekit.datasets.dataset import Dataset, Sample
from edgekit.datasets.discovery import open_dataset
from edgekit.datasets.splits import create_splits
from edgekit.options.evaluation import EvaluationConfig
from edgekit.options.inputs import InputOptions
from edgekit.options.workspace import DatasetOptions, StageOptions
from edgekit.pipeline.gates.score_cache import EvaluationTarget, ScoreCache
from edgekit.pipeline.gates.scorers import AgreementScorer, LabelScorer, Scorer
from edgekit.pipeline.workspace.dataset_settings import (
    format_dataset_path,
    get_environment_dataset,
    merge_dataset_settings,
    resolve_dataset_path,
)
from edgekit.pipeline.workspace.manifest import ArtifactRecord, DatasetSettings
from edgekit.pipeline.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def load_dataset(options: DatasetOptions) -> Dataset:
    """Return the dataset of a call without a workspace: `options.data`, else EDGEKIT_DATA, else BSDS500."""
    source = Path(options.data) if options.data else get_environment_dataset()
    return open_dataset(source, options.select_group(InputOptions))


@dataclass(frozen=True)
class StageContext:
    """The dataset is opened on first use, since that can start a download."""

    workspace: Workspace
    options: StageOptions
    command: str
    """The call or command line, for the records."""

    @cached_property
    def settings(self) -> DatasetSettings:
        return merge_dataset_settings(self.workspace, self.options)

    @cached_property
    def dataset(self) -> Dataset:
        input_options = InputOptions(**self.settings.model_dump(exclude={"data", "tolerance"}))
        return create_splits(open_dataset(self._dataset_path, input_options))

    @cached_property
    def test_scorer(self) -> Scorer | None:
        """The gate's scorer, or None if the gate is off."""
        if not self.options.check:
            return None
        if not self.dataset.has_labels("test"):
            logger.info(f"{self.dataset.root} has no test labels: gating on agreement with the fp32 model's edges.")
        return self._create_scorer("test", self.options.image_count)

    @cached_property
    def validation_scorer(self) -> Scorer | None:
        """For choosing thresholds and float layers. It uses all of val, so that `image_count` changes no artifact."""
        return self._create_scorer("val", None) if self.options.check else None

    def get_labeled_validation_samples(self) -> list[Sample]:
        return list(self.validation_scorer.samples) if isinstance(self.validation_scorer, LabelScorer) else []

    def list_image_files(self, directory: Path | str) -> list[ImageFile]:
        return [ImageFile(path, self.settings.input_range) for path in list_images(Path(directory))]

    def check_dataset(self, parent: ArtifactRecord | None = None) -> None:
        """Raise `InputError` if the gate's data is invalid. Call it before long work.

        With the stage's `parent`, the files are read too, in scoring that the gate then reuses.
        """
        for sample in self.test_scorer.samples if self.test_scorer else ():
            sample.require_image()
        if self.test_scorer and parent:
            self.test_scorer.prepare_baseline(EvaluationTarget.from_record(self.workspace, parent))

    def get_settings_to_store(self) -> DatasetSettings:
        """Return `settings`, with the dataset from EDGEKIT_DATA if this call has used it."""
        if self.options.data and not Path(self.options.data).exists():
            return self.workspace.manifest.dataset
        if self.settings.data is None and "dataset" in vars(self) and self._dataset_path:
            return self.settings.model_copy(update={"data": format_dataset_path(self.workspace, self._dataset_path)})
        return self.settings

    @cached_property
    def _dataset_path(self) -> Path | None:
        return resolve_dataset_path(self.workspace, self.options)

    def _create_scorer(self, split: str, limit: int | None) -> Scorer:
        tolerance, dataset = self.settings.tolerance, self.dataset
        config = EvaluationConfig(tolerance=tolerance) if tolerance else EvaluationConfig()
        cache = ScoreCache(self.workspace.state_directory / "scores", config)
        if dataset.has_labels(split):
            return LabelScorer(cache, dataset.get_labeled_samples(split, limit))
        return AgreementScorer(cache, dataset.get_samples(split, limit), dataset.get_samples("val", None))

"""A dataset as named splits of samples, each with the paths of an image and its labels."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, make_cache_key
from edgekit.core.images import ImageFile
from edgekit.options.inputs import InputOptions

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
LAYOUT_HINT = "Use BSDS500, or images/SPLIT/NAME.jpg with labels/SPLIT/NAME.png, where SPLIT is train, val or test."


@dataclass(frozen=True)
class Sample:
    name: str
    image_path: Path | None
    label_paths: tuple[Path, ...]
    options: InputOptions = field(default_factory=InputOptions)

    @cached_property
    def content_hash(self) -> str:
        """A digest of the files, and of the options that differ from their defaults."""
        digests = [compute_sha256(path) for path in (self.image_path, *self.label_paths) if path]
        changed_options = self.options.get_changed_options()
        return make_cache_key(digests, changed_options) if changed_options else make_cache_key(digests)

    def require_image(self) -> ImageFile:
        """Return the image file, or raise `InputError` if the sample has only labels."""
        if self.image_path is None:
            raise InputError(f"Label {self.label_paths[0]} has no image named {self.name}.", LAYOUT_HINT)
        return ImageFile(self.image_path, self.options.input_range)


@dataclass(frozen=True)
class Dataset:
    root: Path
    splits: dict[str, list[Sample]]
    """Samples sorted by name. A dataset without split directories has the single split `test`."""

    def get_samples(self, split: str, limit: int | None = None) -> list[Sample]:
        """Return the first `limit` samples of `split` that have an image. Raise `InputError` if there are none."""
        samples = [sample for sample in self.splits.get(split, []) if sample.image_path]
        if not samples:
            raise InputError(f"{self.root} has no {split} images.", LAYOUT_HINT)
        return samples[:limit]

    def get_image_paths(self, split: str) -> list[ImageFile]:
        return [sample.require_image() for sample in self.get_samples(split)]

    def get_labeled_samples(self, split: str, limit: int | None = None) -> list[Sample]:
        """Return the first `limit` samples of `split` that have a label. Raise `InputError` if there are none."""
        samples = self.splits.get(split, [])
        labeled_samples = [sample for sample in samples if sample.label_paths]
        if not labeled_samples:
            raise InputError(f"{self.root} has no labels for {split} images.", LAYOUT_HINT)
        if skipped_paths := [sample.image_path for sample in samples if not sample.label_paths]:
            logger.warning(
                f"Skipping {len(skipped_paths)} of the {len(samples)} {split} images, which have no label, "
                f"starting with {skipped_paths[0]}."
            )
        return labeled_samples[:limit]

    def has_labels(self, split: str) -> bool:
        """Return whether any sample of `split` has both an image and a label."""
        return any(sample.label_paths and sample.image_path for sample in self.splits.get(split, []))

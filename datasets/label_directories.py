"""Pairing the files of an image directory with those of a label directory."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.files import index_by_stem, list_files, list_subdirectories
from edgekit.core.images import JPEG_SUFFIXES, find_images
from edgekit.datasets.array_files import ARRAY_SUFFIXES
from edgekit.datasets.dataset import Sample

logger = logging.getLogger(__name__)

SECONDARY_SUFFIXES = JPEG_SUFFIXES | {".npy"}  # Beside another label with the same stem, these are derived from it.
NON_ANNOTATOR_WORDS = {
    *("backup", "backups", "bak", "copy", "eadir", "old", "overlay", "overlays", "preview", "previews", "temp"),
    *("thumbnails", "thumbs", "tmp", "trash", "vis", "visualization", "visualizations", "viz"),
}


def list_samples(image_directory: Path | None, label_directory: Path | None) -> list[Sample]:
    """Return samples sorted by name. Raise `InputError` if there are images and labels, but no pair."""
    image_paths = index_by_stem(find_images(image_directory)) if image_directory else {}
    label_paths = _group_labels(label_directory, image_paths) if label_directory else {}
    if image_paths and label_paths and image_paths.keys().isdisjoint(label_paths):
        raise InputError(
            f"No label has the stem of an image: compare {min(label_paths.values())[0]} "
            f"with {min(image_paths.values())}.",
            "Rename the labels, or pair the files in a list.",
        )
    names = sorted({*image_paths, *label_paths})
    return [Sample(name, image_paths.get(name), tuple(label_paths.get(name, ()))) for name in names]


def _group_labels(directory: Path, image_names: Collection[str]) -> dict[str, list[Path]]:
    """Return the label files by sample name, from NAME.png, NAME/ANNOTATOR.png or ANNOTATOR/NAME.png."""
    direct_paths = _index_labels(directory)
    nested_paths = {child: paths for child in list_subdirectories(directory) if (paths := _index_labels(child))}
    has_direct_labels = any(not image_names or name in image_names for name in direct_paths)
    if image_names:
        per_image_directories = [child for child in nested_paths if child.name.casefold() in image_names]
    elif not has_direct_labels and _has_directory_per_image(nested_paths):
        per_image_directories = [child for child in nested_paths if not _is_stray_directory(child)]
    else:
        per_image_directories = []
    groups = {child.name.casefold(): list(nested_paths.pop(child).values()) for child in per_image_directories}
    if has_direct_labels or not (groups or nested_paths):
        groups |= {name: [path] for name, path in direct_paths.items()}
    annotator_directories = [] if groups else [child for child in nested_paths if not _is_stray_directory(child)]
    for child in annotator_directories:
        for name, path in nested_paths.pop(child).items():
            groups.setdefault(name, []).append(path)
    if len(annotator_directories) > 1:
        logger.info(f"Annotators in {directory}: {', '.join(child.name for child in annotator_directories)}.")
    if nested_paths:
        logger.warning(f"Ignoring subdirectories of {directory}: {', '.join(child.name for child in nested_paths)}.")
    return groups


def _index_labels(directory: Path) -> dict[str, Path]:
    paths = list_files(directory, ARRAY_SUFFIXES)
    primary_paths = index_by_stem(path for path in paths if path.suffix.lower() not in SECONDARY_SUFFIXES)
    return primary_paths | index_by_stem(path for path in paths if path.stem.casefold() not in primary_paths)


def _has_directory_per_image(nested_paths: Mapping[Path, Mapping[str, Path]]) -> bool:
    """Distinguish NAME/ANNOTATOR.png from ANNOTATOR/NAME.png without images: annotators are enumerated, or fewer."""
    children = [child for child in nested_paths if not _is_stray_directory(child)]
    stems = max((nested_paths[child].keys() for child in children), key=len, default=())
    are_files_enumerated = _is_enumeration(stems)
    if len(children) > 1 and are_files_enumerated != _is_enumeration([child.name for child in children]):
        return are_files_enumerated
    return len(children) > len(stems)


def _is_enumeration(names: Collection[str]) -> bool:
    """Return whether `names` are fewer than ten, and end in the consecutive numbers from 0 or 1."""
    numbers = sorted(int(match[0]) for name in names if (match := re.search(r"\d+$", name)))
    return len(names) < 10 and any(numbers == list(range(start, start + len(names))) for start in (0, 1))


def _is_stray_directory(directory: Path) -> bool:
    return not NON_ANNOTATOR_WORDS.isdisjoint(re.split(r"[^a-z]+", directory.name.lower()))

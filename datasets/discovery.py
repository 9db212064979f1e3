"""Discovery of a dataset's layout: directories as in BSDS500 and BIPED, or lists of image and label paths."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgekit.core.downloads import Download, fetch_download
from edgekit.core.errors import InputError
from edgekit.core.files import list_subdirectories
from edgekit.core.option_names import format_option
from edgekit.datasets.archives import extract_archive
from edgekit.datasets.dataset import LAYOUT_HINT, SPLITS, Dataset, Sample
from edgekit.datasets.label_directories import list_samples
from edgekit.datasets.pair_lists import LIST_SUFFIXES, find_pair_lists, read_pair_list, read_split_lists
from edgekit.options.inputs import InputOptions

BSDS500 = Download(
    "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/BSR/BSR_bsds500.tgz",
    "97e49d31764f3912f0c4122707d53062ac9e783ba0f095e447a4d53c1a41af8e",
    "BSDS500 (71 MB) is the work of Arbeláez, Maire, Fowlkes and Malik, TPAMI 2011.",
)
IMAGE_DIRECTORY_NAMES = ("images", "imgs")
LABEL_DIRECTORY_NAMES = ("groundtruth", "gt", "labels")
BIPED_LABEL_DIRECTORY_NAME = "edge_maps"  # Only beside imgs: elsewhere it is likely to hold a detector's output.
BIPED_SUBDIRECTORY_NAMES = ("rgbr", "real")
MAX_SEARCH_DEPTH = 5


def open_dataset(source: Path | None, options: InputOptions | None = None) -> Dataset:
    """Return the dataset in `source`: a directory at any level of a layout, a list, an archive, or None (BSDS500)."""
    source = source or fetch_download(BSDS500)
    if not source.exists():
        raise InputError(f"Dataset {source} does not exist.", LAYOUT_HINT)
    if source.is_file() and source.suffix.lower() in LIST_SUFFIXES:
        root, splits = source, {"test": read_pair_list(source)}
    else:
        root = _find_root(extract_archive(source) if source.is_file() else source)
        splits = _list_splits(root)
    if not any(splits.values()):
        raise InputError(f"Dataset {source} contains no images and no labels.", LAYOUT_HINT)
    options = options or InputOptions()
    return Dataset(root, {split: [replace(sample, options=options) for sample in splits[split]] for split in splits})


def _list_splits(root: Path) -> dict[str, list[Sample]]:
    """Return the samples of labeled split directories, else of lists, else of any split directories, else of `root`."""
    directories = {split: _find_split_directories(root, split) for split in SPLITS}
    if not any(label_directory for _, label_directory in directories.values()) and (splits := read_split_lists(root)):
        return splits
    if splits := {split: samples for split in SPLITS if (samples := list_samples(*directories[split]))}:
        return splits
    return {"test": list_samples(_find_subdirectory(root, IMAGE_DIRECTORY_NAMES) or root, _find_label_directory(root))}


def _find_root(directory: Path) -> Path:
    """Return the parent of the image and label directories or of the splits, above or below `directory`."""
    layout_names = (*IMAGE_DIRECTORY_NAMES, *LABEL_DIRECTORY_NAMES, *SPLITS)
    ancestor = directory.resolve()
    while ancestor.name.lower() in (*layout_names, BIPED_LABEL_DIRECTORY_NAME, *BIPED_SUBDIRECTORY_NAMES) and not (
        _find_subdirectory(ancestor, IMAGE_DIRECTORY_NAMES) and _find_label_directory(ancestor)
    ):
        ancestor = ancestor.parent
        if _find_label_directory(ancestor):
            return ancestor
    candidates = [directory]
    for _ in range(MAX_SEARCH_DEPTH):
        roots = [
            candidate
            for candidate in candidates
            if _find_subdirectory(candidate, layout_names) or any(find_pair_lists(candidate, split) for split in SPLITS)
        ]
        # Prefer a root with splits: the BSDS500 archive also contains a five-image sample for its benchmark code.
        roots = [root for root in roots if any(any(_find_split_directories(root, split)) for split in SPLITS)] or roots
        if len(roots) > 1:
            raise InputError(
                f"{directory} contains several datasets: {', '.join(map(str, roots))}.",
                f"Set {format_option('data')} to one of them.",
            )
        if roots:
            return roots[0]
        candidates = [child for parent in candidates for child in list_subdirectories(parent)]
    return directory


def _find_split_directories(root: Path, split: str) -> tuple[Path | None, Path | None]:
    """Return the image and label directories of `split`, in either nesting order: images/SPLIT or SPLIT/images."""
    split_directory = _find_subdirectory(root, [split])
    image_directory = (
        _find_subdirectory(_find_subdirectory(root, IMAGE_DIRECTORY_NAMES), [split])
        or _find_subdirectory(split_directory, IMAGE_DIRECTORY_NAMES)
        or split_directory
    )
    label_directory = _find_subdirectory(_find_label_directory(root), [split]) or _find_label_directory(split_directory)
    if _find_subdirectory(image_directory or label_directory, BIPED_SUBDIRECTORY_NAMES[:1]):
        for name in BIPED_SUBDIRECTORY_NAMES:
            image_directory = _find_subdirectory(image_directory, [name]) or image_directory
            label_directory = _find_subdirectory(label_directory, [name]) or label_directory
    return image_directory, label_directory


def _find_label_directory(directory: Path | None) -> Path | None:
    biped_names = [BIPED_LABEL_DIRECTORY_NAME] if _find_subdirectory(directory, ["imgs"]) else []
    return _find_subdirectory(directory, [*LABEL_DIRECTORY_NAMES, *biped_names])


def _find_subdirectory(directory: Path | None, names: Sequence[str]) -> Path | None:
    """Return the subdirectory whose lowercase name is earliest in `names`, or None."""
    subdirectories = list_subdirectories(directory) if directory else []
    return next((path for name in names for path in subdirectories if path.name.lower() == name), None)

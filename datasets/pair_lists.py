"""Lists of image and label paths: the text files of HED, RCF and PiDiNet, and the JSON files of UDED and BIPED."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from edgekit.core.errors import InputError
from edgekit.core.files import list_files
from edgekit.core.option_names import format_option
from edgekit.datasets.array_files import ARRAY_SUFFIXES
from edgekit.datasets.dataset import SPLITS, Sample

LIST_SUFFIXES = frozenset({".json", ".lst", ".txt"})
ROW_HINT = "Each row is an image path, then its label paths, relative to the list's directory."
_SUFFIX_PATTERN = "|".join(map(re.escape, sorted(ARRAY_SUFFIXES)))
# A path ends at its suffix, so it may contain spaces and commas.
_PATH_PATTERN = re.compile(rf"""["']?(.+?(?:{_SUFFIX_PATTERN}))["']?(?:[\s,;|]+|$)|(.+)""", re.IGNORECASE)


def find_pair_lists(directory: Path, split: str) -> list[Path]:
    """Return the lists of `split` in `directory`: the one with a conventional name, or else all that name `split`."""
    paths = list_files(directory, LIST_SUFFIXES)
    lst_paths = [path for path in paths if path.suffix.lower() == ".lst"]
    return (
        [path for path in paths if path.stem.lower() == f"{split}_pair"]
        or [path for path in lst_paths if path.stem.lower() in (split, f"image-{split}")]
        or [path for path in lst_paths if split in re.split(r"[^a-z]+", path.stem.lower())]
    )


def read_split_lists(directory: Path) -> dict[str, list[Sample]]:
    """Return the samples of each split that has a list in `directory`."""
    splits = {}
    for split in SPLITS:
        if len(paths := find_pair_lists(directory, split)) > 1:
            raise InputError(
                f"{directory} has several lists for {split}: {', '.join(path.name for path in paths)}.",
                f"Set {format_option('data')} to one of them, or name only one {split}_pair.lst.",
            )
        if paths:
            splits[split] = read_pair_list(paths[0])
    return splits


def read_pair_list(list_path: Path) -> list[Sample]:
    """Return samples sorted by name. Rows with the same image are its annotators."""
    label_paths: dict[Path, dict[Path, None]] = {}
    for location, entries in _parse_rows(list_path):
        image_path, *row_label_paths = (_resolve_entry(entry, list_path, location) for entry in entries)
        label_paths.setdefault(image_path, {}).update(dict.fromkeys(row_label_paths))
    if not label_paths:
        raise InputError(f"{list_path} lists no images.", ROW_HINT)
    # Augmented copies of an image have the same stem in different directories.
    stem_counts = Counter(path.stem.casefold() for path in label_paths)
    samples = (
        Sample((path.stem if stem_counts[path.stem.casefold()] == 1 else str(path)).casefold(), path, tuple(labels))
        for path, labels in label_paths.items()
    )
    return sorted(samples, key=lambda sample: sample.name)


def _parse_rows(list_path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each non-empty row's location, for messages, and its paths."""
    content = list_path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        is_json = list_path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{"))
        rows = json.loads(text) if is_json else None
    except ValueError as error:
        raise InputError(f"{list_path} cannot be read ({error}).", "Save it as UTF-8 text or as valid JSON.") from error
    if not is_json:
        for number, line in enumerate(map(str.strip, text.splitlines()), 1):
            if not line.startswith("#") and (line := line.strip(",; \t")):
                yield f"line {number}", [path or remainder for path, remainder in _PATH_PATTERN.findall(line)]
        return
    if not isinstance(rows, list):
        raise InputError(f"{list_path} is not a JSON array.", ROW_HINT)
    for number, row in enumerate(rows, 1):
        entries = [row] if isinstance(row, str) else row
        if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
            raise InputError(f"{list_path}, row {number}: {json.dumps(row)[:80]} is not an array of paths.", ROW_HINT)
        if entries := [entry.strip() for entry in entries if entry.strip()]:
            yield f"row {number}", entries


def _resolve_entry(entry: str, list_path: Path, location: str) -> Path:
    path = list_path.parent / entry.replace("\\", "/")
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"{list_path}, {location}: {entry[:80]!r} is not the path of an image or a label.", ROW_HINT)
    if not path.is_file():
        raise InputError(f"{list_path}, {location}: {path} does not exist.", ROW_HINT)
    return path

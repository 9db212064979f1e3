"""Atomic writes, hashes and directory listings."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgekit.core.errors import InputError

MAX_TEMPORARY_NAME_BYTES = 120  # With its prefix, a longer name could exceed the file system's limit.


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    name = path.name
    if len(os.fsencode(name)) > MAX_TEMPORARY_NAME_BYTES:  # Encoders select the format by the suffix, so it is kept.
        name = f"{name[:16]}-{compute_sha256(os.fsencode(name))[:16]}{path.suffix[:8]}"
    temporary_path = path.with_name(f".partial-{os.getpid()}-{name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` so that neither SIGKILL nor a power failure leaves a truncated file at `path`."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def compute_sha256(content: bytes | os.PathLike[str]) -> str:
    """Return the hexadecimal digest of the bytes, or of the file's content."""
    return hashlib.sha256(Path(content).read_bytes() if isinstance(content, os.PathLike) else content).hexdigest()


def make_cache_key(*values: object) -> str:
    """Return the SHA-256 of JSON-serializable `values`, independent of the order of dictionary keys."""
    return compute_sha256(json.dumps(values, sort_keys=True).encode())


def replace_surrogates(text: str) -> str:
    """Return `text` as valid Unicode, for JSON. Python decodes a file name's non-UTF-8 bytes to lone surrogates."""
    return os.fsencode(text).decode(errors="replace")


def require_file(path: Path, expected_description: str) -> None:
    """Raise `InputError` unless `path` is a file. `expected_description` completes the sentence "Expected ..."."""
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Expected {expected_description}.")


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the sorted files in `directory` whose lowercase suffix is in `suffixes`, excluding hidden files."""
    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
    )


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted subdirectories, excluding hidden ones and those of tools, such as __MACOSX."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__")) and path.is_dir())


def index_by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Return `paths` by case-folded stem. Raise `InputError` if two have the same stem."""
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        first_path = paths_by_stem.setdefault(path.stem.casefold(), path)
        if first_path != path:
            raise InputError(f"{first_path} and {path} have the same stem.", "Remove or rename one of them.")
    return paths_by_stem

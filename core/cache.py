"""A best-effort LRU cache on disk. Entries can be recomputed, so read and write errors are ignored."""

import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs

from edgekit.core.files import compute_sha256, write_atomically

MAX_CACHE_ENTRIES = 16
SHA256_PATTERN = re.compile(rb"[0-9a-f]{64}")


def get_cache_directory() -> Path:
    return Path(os.environ.get("EDGEKIT_CACHE") or platformdirs.user_cache_path("edgekit"))


def read_cache(namespace: str, key: str) -> bytes | None:
    """Return the bytes cached under `key`, or None if the entry is missing or its SHA-256 does not match."""
    with suppress(OSError):
        path = get_cache_directory() / namespace / key
        if (content := _read_entry(path)) is not None:
            path.touch()
            return content
    return None


def write_cache(namespace: str, key: str, content: bytes) -> None:
    """Store `content` under `key`, and evict all but the `MAX_CACHE_ENTRIES` most recently used in `namespace`.

    The directory may hold other programs' files, so a file is evicted only if its name and its content are an entry's.
    """
    with suppress(OSError):
        directory = get_cache_directory() / namespace
        write_atomically(directory / key, compute_sha256(content).encode() + b"\n" + content)
        entry_paths = [path for path in directory.iterdir() if _has_entry_format(path)]
        for path in sorted(entry_paths, key=lambda path: path.stat().st_mtime)[:-MAX_CACHE_ENTRIES]:
            if _read_entry(path) is not None:
                path.unlink()


def _has_entry_format(path: Path) -> bool:
    """Return whether the file's name is a key from `make_cache_key`, and its first line is a SHA-256."""
    with suppress(OSError):
        if SHA256_PATTERN.fullmatch(os.fsencode(path.name)) and path.is_file():
            with path.open("rb") as stream:
                return bool(SHA256_PATTERN.fullmatch(stream.readline(65).removesuffix(b"\n")))
    return False


def _read_entry(path: Path) -> bytes | None:
    expected_sha256, _, content = path.read_bytes().partition(b"\n")
    return content if expected_sha256 == compute_sha256(content).encode() else None

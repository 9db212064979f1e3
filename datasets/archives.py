"""Extraction of tar and zip datasets into the cache."""

import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from edgekit.core.cache import get_cache_directory
from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256
from edgekit.datasets.dataset import LAYOUT_HINT


def extract_archive(archive: Path) -> Path:
    """Return the cache directory with the contents of `archive`, which is extracted once per SHA-256."""
    output_directory = get_cache_directory() / f"data-{compute_sha256(archive)[:16]}"
    if not output_directory.is_dir():
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
            staging_directory = Path(temporary_directory, "content")
            staging_directory.mkdir()
            try:
                if zipfile.is_zipfile(archive):
                    shutil.unpack_archive(archive, staging_directory, "zip")
                else:
                    _extract_tar(archive, staging_directory)
            except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
                raise InputError(
                    f"{archive} is a truncated or invalid tar or zip archive ({error}).", LAYOUT_HINT
                ) from error
            if not output_directory.is_dir():  # Another process may have extracted it concurrently.
                staging_directory.rename(output_directory)
    return output_directory


def _extract_tar(archive: Path, output_directory: Path) -> None:
    """Extract only regular files that resolve inside `output_directory`. tarfile's filters need Python 3.11.4."""
    with tarfile.open(archive) as tar:
        for member in tar:
            path = (output_directory / member.name).resolve()
            is_inside = path.is_relative_to(output_directory.resolve())
            if member.isfile() and is_inside and (stream := tar.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(stream.read())

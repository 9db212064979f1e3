"""Downloads into the cache directory, verified by SHA-256."""

import logging
from dataclasses import dataclass
from pathlib import Path

from edgekit.core.cache import get_cache_directory
from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    notice: str
    """The attribution and license, logged when the file is downloaded."""


def fetch_download(download: Download) -> Path:
    """Return the file's path in the cache. Download it first if it is missing or its SHA-256 does not match."""
    path = get_cache_directory() / download.url.rpartition("/")[2]
    if path.is_file() and compute_sha256(path) == download.sha256:
        return path

    import pooch

    logger.warning(f"Downloading {download.url}\n{download.notice}")
    pooch.get_logger().setLevel("WARNING")
    is_progress_enabled = logger.isEnabledFor(logging.INFO)
    try:
        pooch.retrieve(
            download.url, f"sha256:{download.sha256}", path.name, path.parent, progressbar=is_progress_enabled
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Failed to download {download.url} ({error}).", f"Download it manually and save it as {path}."
        ) from error
    return path

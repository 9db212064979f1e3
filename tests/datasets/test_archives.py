import shutil
import tarfile
from pathlib import Path

import pytest
from support import write_synthetic_dataset

from edgekit.core.errors import InputError
from edgekit.datasets.discovery import open_dataset

SEEDS_BY_SPLIT = {"train": range(1, 3), "test": range(5, 8)}


@pytest.mark.parametrize("archive_format", ["gztar", "zip"])
def test_open_dataset_reads_archive_and_rejects_truncation(tmp_path, archive_format):
    write_synthetic_dataset(tmp_path / "BSR/BSDS500/data", SEEDS_BY_SPLIT, (32, 32))
    (tmp_path / "BSR/bench/data/groundTruth").mkdir(parents=True)
    archive = Path(shutil.make_archive(str(tmp_path / "dataset"), archive_format, tmp_path, "BSR"))
    assert len(open_dataset(archive).get_image_paths("train")) == 2
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(InputError, match="truncated or invalid"):
        open_dataset(archive)


def test_extract_archive_skips_members_outside_output_directory(tmp_path):
    write_synthetic_dataset(tmp_path / "data", SEEDS_BY_SPLIT, (32, 32))
    with tarfile.open(tmp_path / "dataset.tar", "w") as tar:
        tar.add(tmp_path / "data", "data")
        tar.addfile(tarfile.TarInfo(str(tmp_path / "outside")))
    assert len(open_dataset(tmp_path / "dataset.tar").get_image_paths("test")) == 3
    assert not (tmp_path / "outside").exists()

import os
import pickle

import pytest
import safetensors.torch
import torch

from edgekit.core.errors import InputError
from edgekit.models.checkpoint_io import load_tensors


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"\n<!DOCTYPE html><title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (b"", "truncated"),
        (pickle.dumps({"weight": [1.0]}, 4), "plain pickle of protocol 4"),
    ],
)
def test_load_tensors_diagnoses_invalid_file(tmp_path, content, cause):
    (tmp_path / "ckpt.pth").write_bytes(content)
    with pytest.raises(InputError, match=f"bytes\\) .*{cause}"):
        load_tensors(tmp_path / "ckpt.pth")


@pytest.mark.parametrize(
    "is_zip, protocol, cause",
    [(False, 2, "before 1.6"), (False, 4, "before 1.6"), (True, 4, "protocol 4"), (True, 5, "protocol 5")],
)
def test_load_tensors_names_unsupported_format_and_its_conversion(tmp_path, is_zip, protocol, cause):
    old_path, new_path = tmp_path / "old.pth", tmp_path / "new.pth"
    torch.save({"weight": torch.ones(2)}, old_path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match=f"{cause}.*weights_only=False"):
        load_tensors(old_path)
    torch.save(torch.load(old_path, "cpu", weights_only=False), new_path)
    assert load_tensors(new_path)["weight"].tolist() == [1, 1]


def test_load_tensors_reads_safetensors_with_non_utf8_name(tmp_path):
    path = tmp_path / os.fsdecode(b"mod\xe8le.safetensors")
    path.write_bytes(safetensors.torch.save({"weight": torch.ones(2)}))
    assert load_tensors(path)["weight"].tolist() == [1, 1]

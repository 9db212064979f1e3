"""Tensor file I/O. The format is detected from the content, and arbitrary objects are never unpickled."""

import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from edgekit.core.errors import InputError
from edgekit.core.files import require_file

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_CONVERSION_HINT = (
    "If you trust the file, convert it: `torch.save(torch.load(OLD, 'cpu', weights_only=False), NEW)`. "
    "That call can run code from the file."
)


def serialize_tensors(content: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def load_tensors(path: Path) -> Mapping[str, Any]:
    """Return the mapping in a safetensors or `torch.save` file, with its tensors on the CPU."""
    require_file(path, "a PiDiNet checkpoint, or the name of a pretrained one such as `pidinet`")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        header = file.read(512)
        file.seek(0)
        try:
            if header[8:10] == b'{"':
                return safetensors.torch.load(file.read())  # `load_file` requires a UTF-8 path.
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Both loaders raise many unrelated exception types for a corrupt file.
            cause, hint = _diagnose_load_error(header, error)
            raise InputError(f"{path} ({path.stat().st_size:,} bytes) {cause}.", hint) from error
    if not isinstance(content, Mapping):
        raise InputError(
            f"{path} contains a {type(content).__name__}. Expected a PiDiNet state dict.", "Save `model.state_dict()`."
        )
    return content


def _diagnose_load_error(header: bytes, error: Exception) -> tuple[str, str]:
    """Return the cause and the hint for a file that starts with `header`."""
    if header.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a checkpoint", "Run `git lfs pull` in its repository."
    if re.search(rb"<!doctype html|<html", header, re.IGNORECASE):
        return "is a web page, not a checkpoint", "Download the raw file."
    if _LEGACY_MAGIC_NUMBER in header[:32]:
        return "has the format of torch before 1.6, which cannot be loaded without unpickling", _CONVERSION_HINT
    if (protocol := re.match(rb"(?s)PK.*?\x80([\x04\x05])\x95", header)) and "Unsupported operand" in str(error):
        return f"uses pickle protocol {protocol[1][0]}, but torch's safe loader reads only 2 and 3", _CONVERSION_HINT
    if match := re.search(r"GLOBAL ([\w.]+)", str(error)):
        return f"requires unpickling {match[1]}, which could run arbitrary code", "Save only `model.state_dict()`."
    if "persistent" in str(error) or (header.startswith(b"\x80\x02") and b"_rebuild_tensor" in header):
        return "is one file of an unpacked checkpoint", "Pass the original archive, even if its name ends in .tar."
    if re.match(rb"\x80[\x03-\x05]", header):
        return (
            f"is a plain pickle of protocol {header[1]}, not a file from `torch.save`",
            "If you trust the file, read it with `pickle.load`, and write the state dict with `torch.save`.",
        )
    return "is truncated or is not a checkpoint", "Copy or download it again."

"""The torch device and its arithmetic precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def get_device() -> torch.device:
    """Return this process's GPU (under torchrun, each process has its own), or the CPU if there is none."""
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Run fp32 convolutions and matrix products in IEEE fp32, then restore the caller's settings.

    On Ampere and later GPUs, cuDNN defaults to TF32, whose 10-bit mantissa changes an edge map by more than 1e-4.
    """
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    previous_precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, previous_precisions, strict=True):
            backend.fp32_precision = precision

"""glibc malloc tuning for CPU inference and training."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt parameters, from malloc.h
_THRESHOLD_BYTES = 1 << 30
_MAX_DYNAMIC_MMAP_THRESHOLD_BYTES = 32 << 20


@contextmanager
def disable_malloc_trimming() -> Iterator[None]:
    """Stop glibc from returning each freed tensor to the kernel, which causes page faults in the next layer.

    This doubles the speed of torch on a CPU. The setting is process-wide. On exit, the free memory is released and the
    thresholds are set to the maximum of glibc's dynamic adjustment, which cannot be switched on again.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, _THRESHOLD_BYTES)
    libc.mallopt(_M_MMAP_THRESHOLD, _THRESHOLD_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_DYNAMIC_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_DYNAMIC_MMAP_THRESHOLD_BYTES)
        libc.malloc_trim(0)

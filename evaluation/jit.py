"""The numba settings of this package's kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_kernel(function: Function) -> Function:
    """Compile on first use, cache the result on disk, and release the GIL so that images are scored in parallel."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))

"""Type aliases that several packages share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
UInt8Array: TypeAlias = NDArray[np.uint8]
Float32Array: TypeAlias = NDArray[np.float32]
BoolArray: TypeAlias = NDArray[np.bool_]

Detector: TypeAlias = Callable[[UInt8Array], Float32Array]
"""Accepts an H×W×3 RGB image and returns an H×W edge map of probabilities."""

"""Conversion of the image types that `EdgeDetector` accepts."""

import os
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from PIL import Image

from edgekit.core.errors import InputError
from edgekit.core.images import ImageFile, InputRange, convert_array, convert_pil_image, read_image
from edgekit.core.types import Array, UInt8Array
from edgekit.options.inference import DetectorOptions

_CHANNEL_COUNTS = (1, 3, 4)


class Tensor(Protocol):
    """A torch tensor. This package does not import torch."""

    def detach(self) -> Any: ...


ImageInput: TypeAlias = Array | Image.Image | Tensor | str | os.PathLike[str]


def convert_input(image: ImageInput, options: DetectorOptions, model_range: InputRange | None) -> UInt8Array:
    """Return H×W×3 RGB, or N×H×W×3 for a 4-D array or tensor.

    `model_range` is the default input range, except for a uint8 array, which may already have been converted with it.
    """
    input_range = options.input_range or model_range
    if isinstance(image, np.ndarray):
        array = image
    elif isinstance(image, str | os.PathLike):
        own_range = image.input_range if isinstance(image, ImageFile) else None
        return read_image(ImageFile(Path(image), own_range or input_range))
    elif isinstance(image, Image.Image):
        return convert_pil_image(image, input_range)
    elif hasattr(image, "detach"):
        array = _convert_tensor(image.detach())
    else:
        raise InputError(
            f"`image` has type {type(image).__name__}. Expected an array, a tensor, a PIL image, a path, or a list "
            "of them."
        )
    if array.dtype == np.uint8:
        input_range = options.input_range
    if array.ndim == 4 and len(array):
        pixels = np.stack([convert_array(entry, input_range, "An image of the batch") for entry in array])
    else:
        pixels = convert_array(array, input_range, "`image`")
    return pixels[..., ::-1] if options.channel_order == "bgr" else pixels


def _convert_tensor(tensor: Any) -> Array:
    """Return the tensor's values with channels last. Channels first is torch's convention, so it takes precedence."""
    if tensor.device.type != "cpu":
        raise InputError(f"`image` is a tensor on {tensor.device}. Expected a CPU tensor.", "Pass `image.cpu()`.")
    array: Array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return np.moveaxis(array, -3, -1) if array.ndim >= 3 and array.shape[-3] in _CHANNEL_COUNTS else array

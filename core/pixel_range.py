"""Conversion of pixel values of any numeric dtype to 8 bits."""

import numpy as np

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.core.types import Array, UInt8Array

InputRange = tuple[float, float]
"""The pixel values that map to black and to white."""

MIN_16_BIT_SPAN = 2**14  # The values of a thermal sensor, or of one with up to 14 bits, span less.
OUTLIER_FRACTION = 0.001  # At each end of the histogram: dead and hot pixels do not determine the range.
MAX_FLOAT_OVERSHOOT = 0.1  # Bicubic and Lanczos resampling leave values slightly outside [0, 1].
MAX_HISTOGRAM_VALUES = 1_000_000


def scale_to_uint8(pixels: Array, alpha: Array | None, input_range: InputRange | None, description: str) -> UInt8Array:
    """Return H×W×C `pixels` in 8 bits, composited over white if H×W `alpha` is given.

    `input_range` applies to uint8 only if it is a range of 8-bit values, so that one setting suits mixed bit depths.
    """
    opacity = get_opacity(alpha, input_range, description)
    if opacity is not None and not opacity.any() and (pixels != pixels[0, 0]).any():
        raise InputError(f"{description} is fully transparent: its alpha is 0 everywhere.", "Remove the alpha channel.")
    if pixels.dtype == np.uint8:
        if not (input_range and input_range[0] >= 0 and 1 < input_range[1] <= 255):
            if opacity is None:
                return pixels
            input_range = 0, 255
    elif pixels.dtype == np.bool_:
        input_range = 0, 1
    else:
        visible_values = pixels if opacity is None else pixels[opacity > 0]
        if not np.isfinite(visible_values).all():
            raise InputError(f"{description} contains NaN or infinity.", "Replace them with finite values.")
        input_range = input_range or _infer_range(visible_values.ravel(), description)
    low, high = input_range
    scaled = np.subtract(pixels, low, dtype=np.result_type(pixels, np.float32))
    scaled *= 255 / (high - low)
    scaled.clip(0, 255, out=scaled)
    if opacity is not None:
        scaled = 255 - (255 - np.nan_to_num(scaled, copy=False)) * opacity[..., None]
    result: UInt8Array = np.rint(scaled, out=scaled).astype(np.uint8)
    return result


def get_opacity(alpha: Array | None, input_range: InputRange | None, description: str) -> Array | None:
    """Return `alpha` as float32 from 0 to 1, or None if every pixel is opaque."""
    if alpha is None:
        return None
    full_scales = [255] if alpha.dtype == np.uint8 else sorted([1, 255, 65535, *(input_range or ())[1:]])
    minimum, maximum = float(alpha.min()), float(alpha.max())
    if not (minimum >= 0 and maximum <= full_scales[-1]):
        raise InputError(
            f"{description} has alpha values from {minimum:g} to {maximum:g}. Expected 0 to 1, 255 or 65535."
        )
    full_scale = next(scale for scale in full_scales if scale >= max(maximum, 1))
    return None if minimum == full_scale else alpha.astype(np.float32) / np.float32(full_scale)


def _infer_range(values: Array, description: str) -> InputRange:
    """Return (0, 1) for floats or (0, 65535) for integers. Raise `InputError` if flat `values` contradict that."""
    if not values.any():
        return 0, 1
    minimum, maximum = float(values.min()), float(values.max())
    subsample = values[:: values.size // MAX_HISTOGRAM_VALUES | 1].astype(np.float64)
    low, high = np.quantile(subsample, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION])
    if low == high:  # On a uniform background, the outliers are the content.
        low, high = minimum, maximum
    if values.dtype.kind == "f":
        if low >= -MAX_FLOAT_OVERSHOOT and high <= 1 + MAX_FLOAT_OVERSHOOT:
            return 0, 1
    # 8-bit values that were converted to 16 bits are multiples of 257, whatever their contrast.
    elif minimum >= 0 and maximum <= 65535 and (high - low >= MIN_16_BIT_SPAN or not (subsample % 257).any()):
        return 0, 65535
    full_scale = next((2**bits - 1 for bits in (8, 10, 12, 14) if high < 2**bits), 65535)
    is_sensor_range = 0 <= low < high / 2 and high <= full_scale
    suggested_range = (0, full_scale) if is_sensor_range or low == high else (float(f"{low:g}"), float(f"{high:g}"))
    raise InputError(
        f"{description} has {values.dtype.name} values from {minimum:g} to {maximum:g}, so its range is ambiguous.",
        f"Set the values of black and white, such as {format_option('input_range', suggested_range)}.",
    )

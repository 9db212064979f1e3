"""Activation rescaling and cross-layer channel equalization. The model's output does not change."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.calibration.transforms.channel_groups import EqualizationGroup
from edgekit.core.onnx_edit import broadcast_input_channels, get_initializer, set_initializer
from edgekit.core.types import Array

TARGET_AMAX = 16.0  # The normal FP16 range extends a factor of 4,000 above this value, and 250,000 below.
MAX_GAIN = 32.0  # A channel's low calibration amax can underestimate its range at inference.


def rescale_channels(
    groups: Sequence[EqualizationGroup], channel_amax: Mapping[ir.Value, Array], equalize: bool
) -> dict[ir.Value, Array]:
    """Scale each group in place to an amax near `TARGET_AMAX`, and return `channel_amax` after the scaling.

    `equalize` also reduces the range differences between a group's channels, which will share one INT8 scale.
    A residual group (several producers) is equalized fully. Other groups use the square root of each factor,
    which splits the imbalance evenly between the activations and the consumers' weights.
    """
    rescaled_amax = dict(channel_amax)
    for group in groups:
        observed_values = [value for value in group.values if value in channel_amax]
        group_amax = np.max([channel_amax[value] for value in observed_values], axis=0).astype(np.float64)
        if not group_amax.any():
            continue
        exponent = equalize * (1 if len(group.producers) > 1 else 0.5)
        group_divisor = 2 ** np.round(np.log2(group_amax.max() / TARGET_AMAX))
        divisors = np.maximum(group_amax / group_amax.max(), 1 / MAX_GAIN) ** exponent * group_divisor
        for node in group.producers:
            set_initializer(node, get_initializer(node) / divisors[:, None, None, None])
            if len(node.inputs) > 2:
                set_initializer(node, get_initializer(node, 2) / divisors, 2)
        for node in group.consumers:
            set_initializer(node, get_initializer(node) * broadcast_input_channels(node, divisors))
        rescaled_amax |= {value: channel_amax[value] / divisors for value in observed_values}
    return rescaled_amax

"""Zero-padding of channel counts to the alignment of integer kernels. The model's output does not change."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgekit.calibration.transforms.channel_groups import EqualizationGroup, get_group_count, is_depthwise
from edgekit.core.onnx_edit import get_initializer, set_initializer

CHANNEL_ALIGNMENT = 8


def pad_channels(groups: Sequence[EqualizationGroup]) -> None:
    """Pad `groups` in place to a multiple of `CHANNEL_ALIGNMENT`, which avoids a kernel's slow remainder loop."""
    padded_groups = [group for group in groups if _should_pad(group)]
    while True:  # A depthwise convolution couples its input and output groups: pad both or neither.
        producers = {node for group in padded_groups for node in group.producers}
        consumers = {node for group in padded_groups for node in group.consumers}
        blocking_nodes = {node for node in producers | consumers if get_group_count(node) > 1}
        blocking_nodes -= {node for node in producers & consumers if is_depthwise(node)}
        if not blocking_nodes:
            break
        padded_groups = [
            group for group in padded_groups if blocking_nodes.isdisjoint(group.producers + group.consumers)
        ]

    for node in producers | consumers:
        weights = get_initializer(node)
        output_padding = -len(weights) % CHANNEL_ALIGNMENT if node in producers else 0
        input_padding = -weights.shape[1] % CHANNEL_ALIGNMENT if node in consumers and get_group_count(node) == 1 else 0
        if get_group_count(node) > 1:
            node.attributes["group"] = ir.AttrInt64("group", len(weights) + output_padding)
        set_initializer(node, np.pad(weights, [(0, output_padding), (0, input_padding), (0, 0), (0, 0)]))
        if len(node.inputs) > 2:
            set_initializer(node, np.pad(get_initializer(node, 2), (0, output_padding)), 2)


def _should_pad(group: EqualizationGroup) -> bool:
    if group.channel_count <= 2 * CHANNEL_ALIGNMENT or group.channel_count % CHANNEL_ALIGNMENT == 0:
        return False
    # The other operand of a Mul may be a per-channel gate, which would not be padded.
    return not any(node.op_type == "Mul" for value in group.values for node in value.consumers())

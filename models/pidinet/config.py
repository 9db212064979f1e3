"""PiDiNet's architecture as plain data. Layer names are the keys of the official checkpoints."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from edgekit.core.constants import BSDS_SIZE

DILATIONS = (5, 7, 9, 11)
BLOCKS = tuple(tuple(f"block{stage}_{block + 1}" for block in range(3 if stage == 1 else 4)) for stage in (1, 2, 3, 4))
PDC_LAYERS = ("init_block", *(f"{block}.conv1" for stage in BLOCKS for block in stage))
VANILLA_KINDS = dict.fromkeys("vcap", "v") | dict.fromkeys("wrsx", "w")
"""Maps each layer kind (see `pdc`) to its kind after reparameterization: `v` is 3×3 and `w` is 5×5."""
FIRST_HEAD = "head1"
"""The full-resolution side output. It has the highest compute cost and the smallest weight in the fused edge map."""
TOTAL_STRIDE = 8

_INTEGER_OPERATORS = {"Mul": operator.mul, "Add": operator.add, "Div": operator.floordiv}


@dataclass(frozen=True)
class PiDiNetConfig:
    """The settings that the tensor shapes do not determine. The field names are stored in checkpoints."""

    order: str
    """The kind of each of the 16 `PDC_LAYERS`, one letter per layer."""
    theta: float = 1.0
    """The weight of the subtracted pixel."""
    preprocess: str = "imagenet"
    removed: tuple[str, ...] = ()
    """The names of the pruned blocks and dilated branches, and `FIRST_HEAD` if it was pruned."""
    resolution: int = 100
    """The layers' input height and width, as a percentage of the image's. The edge map keeps the image's size."""

    @property
    def scaling_operations(self) -> list[tuple[str, int]]:
        """The integer operations, as (ONNX operator, operand), that scale an image's height or width by `resolution`.

        They round to the nearest multiple of `TOTAL_STRIDE`, so that pooling drops no pixel. Empty at 100%.
        """
        if self.resolution == 100:
            return []
        divisor = 100 * TOTAL_STRIDE
        return [("Mul", self.resolution), ("Add", divisor // 2), ("Div", divisor), ("Mul", TOTAL_STRIDE)]

    def get_scaled_length(self, length: int) -> int:
        """Return the layers' input height or width for an image's `length`, both in pixels."""
        for op_type, operand in self.scaling_operations:
            length = _INTEGER_OPERATORS[op_type](length, operand)
        return length


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, ...]
    """The channel count of each of the four stages."""
    head_widths: tuple[tuple[int, int], ...]
    """For each stage, the input and output channels of its dilated convolutions. Empty without that module."""
    has_attention: bool
    config: PiDiNetConfig
    has_excitation: bool = False
    """Whether each head has a squeeze-and-excitation module."""
    norm: Literal["none", "batch", "folded"] = "none"
    """The normalization after a block's two convolutions. With `folded`, it is part of their weights and biases."""

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Any], config: PiDiNetConfig) -> "Architecture":
        """Infer the architecture from the tensor shapes. Raises `KeyError` if a tensor is missing."""

        def get_head_widths(stage: int) -> tuple[int, int]:
            if stage not in get_side_output_stages(config):
                return 0, 0
            shape = state_dict[f"{get_branch_names(config, stage)[0]}.weight"].shape
            return shape[1], shape[0]

        has_batch_norm, has_bias = "block2_1.norm1.weight" in state_dict, "block2_1.conv1.bias" in state_dict
        return cls(
            widths=tuple(len(state_dict[f"{get_residual_source(stage)}.weight"]) for stage in range(4)),
            head_widths=tuple(map(get_head_widths, range(4))) if "dilations.3.conv1.weight" in state_dict else (),
            has_attention="attentions.3.conv1.weight" in state_dict,
            config=config,
            has_excitation="excitations.3.conv1.weight" in state_dict,
            norm="batch" if has_batch_norm else "folded" if has_bias else "none",
        )

    @property
    def channel_count(self) -> int:
        """The total over the residual feature maps and the heads. The pruning `ratio` is a fraction of it."""
        return sum(self.widths) + sum(map(sum, self.head_widths))

    def get_layer_kind(self, layer_name: str) -> str:
        return self.config.order[PDC_LAYERS.index(layer_name)]


def get_residual_source(stage: int) -> str:
    """Return the name of the layer that produces a stage's first residual feature map."""
    return f"{BLOCKS[stage][0]}.shortcut" if stage else "init_block"


def get_block_names(config: PiDiNetConfig, stage: int) -> list[str]:
    return [name for name in BLOCKS[stage] if name not in config.removed]


def get_side_output_stages(config: PiDiNetConfig) -> range:
    return range(FIRST_HEAD in config.removed, 4)


def get_branch_names(config: PiDiNetConfig, stage: int) -> list[str]:
    """Return the names of a head's dilated convolutions. The last digit is a 1-based index into `DILATIONS`."""
    return [name for index in "1234" if (name := f"dilations.{stage}.conv2_{index}") not in config.removed]


@dataclass(frozen=True)
class ComputeCost:
    """The cost of the reparameterized model's convolutions for one image."""

    macs: int
    memory_accesses: int
    """The number of activation values read and written."""


def estimate_compute_cost(architecture: Architecture, size: tuple[int, int] = BSDS_SIZE) -> ComputeCost:
    """Return the cost for an image whose (height, width) is `size`."""

    def count_taps(layer_name: str) -> int:
        return 25 if VANILLA_KINDS[architecture.get_layer_kind(layer_name)] == "w" else 9

    config = architecture.config
    macs, memory_accesses, in_channels = 0, 0, architecture.widths[0]
    row_count, column_count = map(config.get_scaled_length, size)
    for stage, width in enumerate(architecture.widths):
        # Each entry is a convolution's (input channels, output channels, weights per output channel).
        layers = [(in_channels, width, in_channels) if stage else (3, width, 3 * count_taps("init_block"))]
        for name in get_block_names(config, stage):
            layers += [(in_channels, in_channels, count_taps(f"{name}.conv1")), (in_channels, width, in_channels)]
            in_channels = width
        head_width, head_layers = width, []
        if architecture.head_widths:
            hidden_width, head_width = architecture.head_widths[stage]
            branch_layers = [(hidden_width, head_width, 9 * hidden_width)] * len(get_branch_names(config, stage))
            head_layers = [(width, hidden_width, width), *branch_layers]
        if stage in get_side_output_stages(config):
            layers += [*head_layers, (head_width, 1, head_width)]
            layers += [(head_width, 4, head_width), (4, 1, 36)] * architecture.has_attention
        pixel_count = (row_count >> stage) * (column_count >> stage)
        macs += pixel_count * sum(output_count * fan_in for _, output_count, fan_in in layers)
        memory_accesses += pixel_count * sum(input_count + output_count for input_count, output_count, _ in layers)
    return ComputeCost(macs, memory_accesses)

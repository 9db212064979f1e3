"""Pruning groups, and removal of their channels (with torch-pruning) and layers.

torch-pruning's own group discovery mistakes PiDiNet's single-output convolutions for depthwise ones and skips the
dilated ones. So each channel group is defined here, by the one layer whose output channels it contains.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import torch
import torch_pruning

from edgekit.models.pidinet.config import (
    BLOCKS,
    FIRST_HEAD,
    Architecture,
    get_block_names,
    get_branch_names,
    get_residual_source,
    get_side_output_stages,
)
from edgekit.models.pidinet.network import PiDiNet

PRUNABLE_KINDS = "carx"
"""PDC kinds whose only tensor is a 3×3 weight. Other kinds and batch normalization are reparameterized first."""
_FIRST_HEAD_PREFIXES = ("dilations.0.", "excitations.0.", "attentions.0.", "conv_reduces.0.")


@dataclass(frozen=True)
class PruningGroup:
    """A set of channels or layers that can be pruned individually. Its width is their count."""

    stage: int
    kind: Literal["residual", "head_hidden", "head_output", "blocks", "branches", "head"]
    """The channels of the residual feature map, or of the dilated convolutions' input or output; or entire layers."""

    @property
    def is_channel_group(self) -> bool:
        return self.kind in ("residual", "head_hidden", "head_output")

    def get_layer_names(self, architecture: Architecture) -> list[str]:
        """Return the prunable layers or, for a channel group, the one layer that produces the channels."""
        config, stage = architecture.config, self.stage
        return {
            "residual": [get_residual_source(stage)],
            "head_hidden": [f"dilations.{stage}.conv1"],
            "head_output": get_branch_names(config, stage)[:1],
            "blocks": [name for name in get_block_names(config, stage) if name != BLOCKS[stage][0]],
            "branches": get_branch_names(config, stage),
            "head": [FIRST_HEAD],
        }[self.kind]

    def __str__(self) -> str:
        return f"stage{self.stage + 1}.{self.kind}"


FIRST_HEAD_GROUP = PruningGroup(0, "head")
_FIRST_HEAD_SUBGROUPS = (PruningGroup(0, "head_hidden"), PruningGroup(0, "head_output"), PruningGroup(0, "branches"))
KeptIndices = Mapping[PruningGroup, Sequence[int]]
"""For each pruned group, the indices of the channels or layers that remain."""
Value = TypeVar("Value")


def drop_redundant_groups(plan: Mapping[PruningGroup, Value]) -> dict[PruningGroup, Value]:
    """Return `plan` (widths or kept indices) without the groups inside the first head, if it removes that head."""
    is_head_removed = FIRST_HEAD_GROUP in plan and not plan[FIRST_HEAD_GROUP]
    redundant_groups = _FIRST_HEAD_SUBGROUPS if is_head_removed else ()
    return {group: value for group, value in plan.items() if group not in redundant_groups}


def get_group_widths(architecture: Architecture) -> dict[PruningGroup, int]:
    """Return the number of channels or layers in every prunable group."""
    side_output_stages = get_side_output_stages(architecture.config)
    widths = {PruningGroup(stage, "residual"): width for stage, width in enumerate(architecture.widths)}
    layer_groups = [PruningGroup(stage, "blocks") for stage in range(4)]
    layer_groups += [FIRST_HEAD_GROUP] * (0 in side_output_stages)
    for stage in side_output_stages if architecture.head_widths else ():
        hidden_width, output_width = architecture.head_widths[stage]
        widths |= {PruningGroup(stage, "head_hidden"): hidden_width, PruningGroup(stage, "head_output"): output_width}
        layer_groups.append(PruningGroup(stage, "branches"))
    return widths | {group: count for group in layer_groups if (count := len(group.get_layer_names(architecture)))}


def get_pruned_architecture(architecture: Architecture, kept_indices: KeptIndices) -> Architecture:
    widths = get_group_widths(architecture) | {group: len(indices) for group, indices in kept_indices.items()}
    removed_layers = [
        name
        for group, indices in drop_redundant_groups(kept_indices).items()
        if not group.is_channel_group
        for index, name in enumerate(group.get_layer_names(architecture))
        if index not in indices
    ]
    config = replace(architecture.config, removed=tuple(sorted({*architecture.config.removed, *removed_layers})))
    head_widths = tuple(
        (widths[PruningGroup(stage, "head_hidden")], widths[PruningGroup(stage, "head_output")])
        if stage in get_side_output_stages(config)
        else (0, 0)
        for stage in range(len(architecture.head_widths))
    )
    stage_widths = tuple(widths[PruningGroup(stage, "residual")] for stage in range(4))
    return replace(architecture, widths=stage_widths, head_widths=head_widths, config=config)


def prune_groups(model: PiDiNet, kept_indices: KeptIndices) -> PiDiNet:
    """Return a copy with only the `kept_indices` of each listed group, in their original order."""
    # torch-pruning cannot trace PDC layers, so it prunes a vanilla model with the same tensors.
    vanilla_order = model.config.order.translate(dict.fromkeys(PRUNABLE_KINDS.encode(), "v"))
    traceable_model = PiDiNet.from_state_dict(model.state_dict(), replace(model.config, order=vanilla_order))
    with torch.enable_grad():
        graph = torch_pruning.DependencyGraph().build_dependency(traceable_model, torch.zeros(1, 16, 16, 3))
    widths = get_group_widths(model.architecture)
    for group, indices in kept_indices.items():
        if group.is_channel_group and (pruned_indices := sorted(set(range(widths[group])) - set(indices))):
            layer = traceable_model.get_submodule(group.get_layer_names(model.architecture)[0])
            graph.get_pruning_group(layer, torch_pruning.prune_conv_out_channels, pruned_indices).prune()
    config = get_pruned_architecture(model.architecture, kept_indices).config
    removed_prefixes = config.removed + (_FIRST_HEAD_PREFIXES if FIRST_HEAD in config.removed else ())
    state_dict = {
        key: tensor for key, tensor in traceable_model.state_dict().items() if not key.startswith(removed_prefixes)
    }
    return PiDiNet.from_state_dict(state_dict, config).to(model.mean.device)

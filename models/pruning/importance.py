"""Importance ranking of channels and layers (after Hassibi and Stork's Optimal Brain Surgeon, 1993).

A pruned channel is replaced by its least-squares estimate from the other channels. Its importance is the residual of
that estimate times the edge map's sensitivity to the channel, summed over the layers that consume the group.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from edgekit.core.types import Array
from edgekit.models.pidinet.config import BLOCKS, get_block_names, get_branch_names, get_side_output_stages
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pruning.groups import FIRST_HEAD_GROUP, PruningGroup, get_group_widths


@dataclass(frozen=True)
class ImportanceRanking:
    indices: list[int]
    """Channel or layer indices, the least important first."""
    estimated_errors: Array
    """Element k is the estimated squared error of the edge map after pruning the first k of `indices`."""

    def get_kept_indices(self, width: int) -> list[int]:
        """Return the `width` most important indices, in ascending order."""
        return sorted(self.indices[len(self.indices) - width :])


def rank_groups(model: PiDiNet, crops: Tensor) -> dict[PruningGroup, ImportanceRanking]:
    """Return the ranking of every prunable group, estimated on N×H×W×3 `crops`."""
    groups = get_group_widths(model.architecture)
    consumers = {group: _get_consumers(model, group) for group in groups if group.is_channel_group}
    moments = _compute_second_moments(model, [name for names in consumers.values() for name in names], crops)
    rankings = {
        group: _rank_channels(np.array([moments[name] for name in names])) for group, names in consumers.items()
    }
    for group in groups:
        if group.kind in ("blocks", "branches"):
            suffix = ".conv2" if group.kind == "blocks" else ""
            # The mean square of a layer's output times its gradient, assuming that the two are independent.
            errors = np.array([np.vdot(*moments[name + suffix]) for name in group.get_layer_names(model.architecture)])
            rankings[group] = ImportanceRanking(np.argsort(errors).tolist(), np.cumsum([0, *np.sort(errors)]))
    return rankings | ({FIRST_HEAD_GROUP: ImportanceRanking([0], np.arange(2))} if FIRST_HEAD_GROUP in groups else {})


def _get_consumers(model: PiDiNet, group: PruningGroup) -> list[str]:
    """Return the names of the dense convolutions whose input channels are those of `group`."""
    stage = group.stage
    output_layers = [f"conv_reduces.{stage}.conv", *([f"attentions.{stage}.conv1"] if model.attentions else [])]
    if group.kind == "head_output":
        return output_layers
    if group.kind == "head_hidden":
        return get_branch_names(model.config, stage)
    block_layers = [f"{block}.conv2" for block in get_block_names(model.config, stage)[stage > 0 :]]
    next_stage_layers = [f"{BLOCKS[stage + 1][0]}.{layer}" for layer in ("conv2", "shortcut") if stage < 3]
    head_layers = [f"dilations.{stage}.conv1"] if model.dilations else output_layers
    return [*block_layers, *next_stage_layers, *(head_layers if stage in get_side_output_stages(model.config) else [])]


def _compute_second_moments(model: PiDiNet, layer_names: list[str], crops: Tensor) -> dict[str, Array]:
    """Return 2×C×C for each layer: the second moments of its input, and of the edge map's gradient at that input."""
    inputs: dict[str, Tensor] = {}

    def register_hook(name: str) -> RemovableHandle:
        def capture_input(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            inputs[name] = arguments[0].view_as(arguments[0])  # A view's gradient excludes the other consumers'.
            return inputs[name]

        return model.get_submodule(name).register_forward_pre_hook(capture_input)

    hook_handles = [register_hook(name) for name in layer_names]
    moments: dict[str, Any] = defaultdict(float)
    rng = torch.Generator().manual_seed(0)
    for batch in crops.split(2):
        edge_maps = model(batch)[:, -1].sigmoid()
        signs = torch.randint(2, edge_maps.shape, generator=rng).to(edge_maps) * 2 - 1
        gradients = torch.autograd.grad((edge_maps * signs).sum(), list(inputs.values()))
        for (name, features), gradient in zip(inputs.items(), gradients, strict=True):
            input_moment = _compute_gram_matrix(features.detach()) / features[:, 0].numel()
            gradient_moment = _compute_gram_matrix(gradient) / edge_maps.numel()
            batch_moments = torch.stack([input_moment, gradient_moment]).double().cpu().numpy()
            moments[name] += batch_moments * len(batch) / len(crops)
    for handle in hook_handles:
        handle.remove()
    return moments


def _compute_gram_matrix(features: Tensor) -> Tensor:
    """Return the C×C Gram matrix of N×C×H×W `features`."""
    rows = features.permute(0, 2, 3, 1).flatten(0, 2)
    return rows.T @ rows


def _rank_channels(moments: Array) -> ImportanceRanking:
    """Repeatedly eliminate the least important channel and compensate with the others. `moments` is layers×2×C×C."""
    input_moments, gradient_moments = moments[:, 0], moments[:, 1].copy()
    width = input_moments.shape[-1]
    diagonals = np.einsum("lcc->lc", input_moments)
    damping = 1e-3 * diagonals + 1e-9 * diagonals.mean(axis=1, keepdims=True) + 1e-30
    inverses = np.linalg.inv(input_moments + damping[:, None] * np.eye(width))
    remaining, eliminated, errors = list(range(width)), [], [0.0]
    while remaining:
        importances = (gradient_moments[:, remaining, remaining] / inverses[:, remaining, remaining]).sum(axis=0)
        channel = remaining.pop(int(importances.argmin()))
        eliminated.append(channel)
        errors.append(max(float(importances.min()), 0))
        coefficients = -inverses[:, channel] / inverses[:, channel, channel, None]
        inverses += coefficients[:, :, None] * inverses[:, None, channel]
        gradient_moments += coefficients[:, :, None] * gradient_moments[:, None, channel]
        gradient_moments += gradient_moments[:, :, channel, None] * coefficients[:, None]
    return ImportanceRanking(eliminated, np.cumsum(errors))

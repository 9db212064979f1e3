"""Reparameterization: conversion of PDC and batch normalization layers to equivalent vanilla convolutions."""

from dataclasses import replace

from torch import nn

from edgekit.models.pidinet.config import VANILLA_KINDS
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.pdc import PixelDifferenceConv


def reparameterize_model(model: PiDiNet, kept_kinds: str = "") -> PiDiNet:
    """Return a copy with batch normalization folded, and vanilla convolutions for all kinds not in `kept_kinds`."""
    state_dict = model.state_dict()
    for name, layer in model.named_modules():
        if isinstance(layer, PixelDifferenceConv) and model.architecture.get_layer_kind(name) not in kept_kinds:
            folded_keys = f"{name}.centre", f"{name}.smoothing"
            state_dict = {key: tensor for key, tensor in state_dict.items() if key not in folded_keys}
            state_dict[f"{name}.weight"] = layer.compute_vanilla_kernel().detach()
        elif isinstance(layer, nn.BatchNorm2d):
            scale, shift, mean, variance, _ = (state_dict.pop(f"{name}.{key}") for key in layer.state_dict())
            gain, conv_name = scale / (variance + layer.eps).sqrt(), name.replace("norm", "conv")
            state_dict[f"{conv_name}.weight"] = state_dict[f"{conv_name}.weight"] * gain.view(-1, 1, 1, 1)
            state_dict[f"{conv_name}.bias"] = shift - mean * gain
    order = "".join(kind if kind in kept_kinds else VANILLA_KINDS[kind] for kind in model.config.order)
    return PiDiNet.from_state_dict(state_dict, replace(model.config, order=order))

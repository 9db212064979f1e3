from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKPOINT

from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.config import PiDiNetConfig, estimate_compute_cost
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.reparameterization import reparameterize_model
from edgekit.models.pruning.groups import PruningGroup, prune_groups


@pytest.mark.parametrize("resolution", [100, 67])
def test_estimate_compute_cost_matches_executed_macs(resolution):
    kept_indices = {PruningGroup(1, "blocks"): [0], PruningGroup(0, "branches"): [2]}
    pruned_model = prune_groups(load_checkpoint(CHECKPOINT), kept_indices)
    config = replace(pruned_model.config, resolution=resolution)
    model, macs = reparameterize_model(PiDiNet.from_state_dict(pruned_model.state_dict(), config)), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer is not model.classifier:
            layer.register_forward_hook(lambda layer, _, output: macs.append(output.numel() * layer.weight[0].numel()))
    model.detect(np.zeros((50, 70, 3), np.uint8))
    assert estimate_compute_cost(model.architecture, (50, 70)).macs == sum(macs)


@given(st.integers(50, 99), st.integers(8, 9000))
def test_get_scaled_length_rounds_to_nearest_multiple_of_8(resolution, length):
    scaled_length = PiDiNetConfig("v" * 16, resolution=resolution).get_scaled_length(length)
    assert scaled_length >= 8 and scaled_length % 8 == 0
    assert abs(scaled_length - length * resolution / 100) <= 4
    assert PiDiNetConfig("v" * 16, resolution=100).get_scaled_length(length) == length

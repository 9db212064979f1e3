from dataclasses import replace

import pytest
import torch
from support import CHECKPOINT, compute_rms

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.config import PiDiNetConfig
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.training import trainer


@pytest.mark.parametrize("order", [None, "carv" * 4, "psxw" * 4, "spxr" * 4])
def test_compute_training_logits_in_bf16_approximates_fp32(order, monkeypatch):
    torch.manual_seed(0)
    model = load_checkpoint(CHECKPOINT)
    model = PiDiNet(replace(model.architecture, config=PiDiNetConfig(order))) if order else model
    images = torch.tensor(make_synthetic_sample(0, 64, 64)[0][None])

    def compute_edge_map_and_gradient(has_bf16):
        monkeypatch.setattr(trainer, "has_bf16", lambda device: has_bf16)
        edge_maps = trainer.compute_training_logits(model.train(), images).sigmoid()
        gradients = torch.autograd.grad(edge_maps.square().mean(), list(model.parameters()))
        return edge_maps[:, -1].detach().numpy(), torch.cat([gradient.flatten() for gradient in gradients])

    (fp32_map, fp32_gradient), (bf16_map, bf16_gradient) = map(compute_edge_map_and_gradient, (False, True))
    assert 0 < compute_rms(bf16_map, fp32_map) < 0.01
    assert torch.cosine_similarity(fp32_gradient, bf16_gradient, dim=0) > 0.99

import numpy as np
import pytest
import torch
from support import CHECKPOINT

from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.layers import DilationModule


def test_detect_disables_tf32_and_restores_it():
    model, backend, precisions = load_checkpoint(CHECKPOINT), torch.backends.cudnn.conv, []
    model.register_forward_hook(lambda *_: precisions.append(backend.fp32_precision))
    model.detect(np.zeros((16, 16, 3), np.uint8))
    assert (precisions, backend.fp32_precision) == (["ieee"], "tf32")


@pytest.mark.parametrize("widths", [(8, 8), (12, 12), (16, 16), (16, 24), (20, 8), (24, 16), (24, 24)])
def test_dilation_module_bf16_gradients_match_fp32(widths):
    torch.manual_seed(0)
    module = DilationModule(8, *widths, [f"conv2_{index}" for index in "1234"])
    features = torch.randn(2, 40, 60, 8).permute(0, 3, 1, 2)

    def compute_gradients(is_bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            loss = module(features).float().square().mean()
        return torch.autograd.grad(loss, list(module.parameters()))

    for expected, actual in zip(compute_gradients(False), compute_gradients(True), strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import create_detector

from edgekit.models.pidinet.config import Architecture, PiDiNetConfig
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.onnx_export import export_onnx
from edgekit.models.pidinet.reparameterization import reparameterize_model

CONFIGS = st.builds(
    PiDiNetConfig,
    order=st.text("carvpsxw", min_size=16, max_size=16),
    theta=st.sampled_from([1, 0.6]),
    preprocess=st.sampled_from(["imagenet", "controlnet"]),
    removed=st.sampled_from([(), ("block2_3", "dilations.0.conv2_1"), ("head1",)]),
    resolution=st.just(100) | st.integers(50, 99),
)
ARCHITECTURES = st.builds(
    Architecture,
    widths=st.just((6, 8, 10, 12)),
    head_widths=st.sampled_from([(), ((4, 5),) * 4]),
    has_attention=st.booleans(),
    config=CONFIGS,
    has_excitation=st.booleans(),
    norm=st.sampled_from(["none", "batch"]),
)


@settings(max_examples=20)
@given(ARCHITECTURES, st.integers(8, 70), st.integers(8, 70))
def test_reparameterization_and_export_preserve_edge_map(architecture, height, width):
    torch.manual_seed(0)
    model = PiDiNet(architecture).eval()
    for name, tensor in model.state_dict().items():
        if "norm" in name or "smoothing" in name:
            tensor.copy_(tensor + torch.rand(tensor.shape) / 4)
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    expected, onnx_model = model.detect(image), export_onnx(model)
    for detect in (
        reparameterize_model(model).detect,
        reparameterize_model(model, kept_kinds="carx").detect,
        create_detector(onnx_model),
        create_detector(onnx_model, "openvino"),
    ):
        np.testing.assert_allclose(detect(image), expected, atol=1e-5)

import torch
from hypothesis import given
from hypothesis import strategies as st

from edgekit.models.pidinet.depthwise_conv import convolve_features


@given(st.integers(1, 2), st.integers(1, 20), st.integers(1, 12), st.integers(1, 12))
def test_convolve_features_matches_torch_output_and_gradients(batch_size, channel_count, height, width):
    torch.manual_seed(0)
    shapes = (batch_size, channel_count, height, width), (channel_count, 1, 5, 5), (channel_count,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    outputs = convolve_features(*inputs, channel_count), torch.conv2d(*inputs, padding=2, groups=channel_count)
    output_gradient = torch.randn(shapes[0])
    actual, expected = ([output, *torch.autograd.grad(output, inputs, output_gradient)] for output in outputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

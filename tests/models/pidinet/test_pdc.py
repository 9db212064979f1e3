import pytest
import torch

from edgekit.models.pidinet.pdc import PixelDifferenceConv


def compute_differences(kind, window, theta):
    """Return the pixel difference that each of the nine weights multiplies, for a 5×5 `window`."""
    inner, outer = window[1:4, 1:4].flatten(), window[::2, ::2].flatten()
    if kind == "s":
        binomial = torch.tensor([0.25, 0.5, 0.25])
        inner = torch.nn.functional.conv2d(window[None], binomial.outer(binomial)[None, None]).flatten()
    if kind == "r":
        return (outer - theta * inner)[[4, 0, 1, 2, 3, 5, 6, 7, 8]]
    subtracted = inner[[1, 2, 5, 0, 4, 8, 3, 6, 7]] if kind == "a" else inner[4]
    return (outer if kind == "x" else inner) - theta * subtracted


@pytest.mark.parametrize("is_training, theta", [(False, 1), (True, 1), (False, 0.7), (True, 0.7)])
@pytest.mark.parametrize("kind", "carpsx")
def test_pixel_difference_conv_matches_definition(kind, is_training, theta):
    torch.manual_seed(0)
    layer, window = PixelDifferenceConv(kind, 1, 1, 1, theta).train(is_training), torch.rand(5, 5)
    expected = layer.weight.flatten() @ compute_differences(kind, window, theta)
    expected += layer.centre.sum() * window[2, 2] if kind == "p" else 0
    torch.testing.assert_close(layer(window[None, None])[0, 0, 2, 2], expected)

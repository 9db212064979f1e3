"""Pixel difference convolution (Su et al., "Pixel Difference Networks for Efficient Edge Detection", ICCV 2021).

Each of a kernel's nine weights multiplies the difference between two pixels of the window. That is linear in the
pixels, so the layer can be reparameterized as a vanilla convolution. The layer kinds:

    c  central: each neighbor minus the center         p  central, plus a learned 1×1 pathway from the center
    a  angular: each minus its clockwise successor     s  central, after a learned 3×3 smoothing
    r  radial: radius 2 minus radius 1                 x  radius 2 minus the center
    v  vanilla 3×3                                     w  vanilla 5×5
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.models.pidinet.depthwise_conv import convolve_features

Offset = tuple[int, int]
"""The (row, column) of a pixel, relative to the window's center."""

_WINDOW_OFFSETS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1)]
_CLOCKWISE_OFFSETS = [_WINDOW_OFFSETS[tap] for tap in (0, 1, 2, 5, 8, 7, 6, 3)]
_NEXT_CLOCKWISE = dict(zip(_CLOCKWISE_OFFSETS, _CLOCKWISE_OFFSETS[1:] + _CLOCKWISE_OFFSETS[:1], strict=True))
_RADIAL_OFFSETS = sorted(_WINDOW_OFFSETS, key=lambda offset: offset != (0, 0))

PDC_OFFSETS: dict[str, tuple[list[Offset], list[Offset]]] = {
    **dict.fromkeys("cps", (_WINDOW_OFFSETS, [(0, 0)] * 9)),
    "a": (_WINDOW_OFFSETS, [_NEXT_CLOCKWISE.get(offset, offset) for offset in _WINDOW_OFFSETS]),
    "r": ([(2 * row, 2 * column) for row, column in _RADIAL_OFFSETS], _RADIAL_OFFSETS),
    "x": ([(2 * row, 2 * column) for row, column in _WINDOW_OFFSETS], [(0, 0)] * 9),
}
"""For each kind, the offsets of the nine added pixels and of the nine subtracted pixels."""


class PixelDifferenceConv(nn.Module):
    """A zero-padded pixel difference convolution of a kind in `PDC_OFFSETS`. `centre` is a stored tensor key."""

    def __init__(
        self, kind: str, in_channels: int, out_channels: int, groups: int, theta: float = 1, has_bias: bool = False
    ) -> None:
        super().__init__()
        self.groups = groups
        vanilla_conv = nn.Conv2d(in_channels, out_channels, 3, groups=groups, bias=has_bias)
        self.weight, self.bias = vanilla_conv.weight, vanilla_conv.bias
        self.centre = nn.Conv2d(in_channels, out_channels, 1, groups=groups).weight if kind == "p" else None
        binomial = torch.tensor([0.25, 0.5, 0.25])
        self.smoothing = nn.Parameter(binomial.outer(binomial).repeat(in_channels, 1, 1, 1)) if kind == "s" else None
        added_basis, subtracted_basis = map(_make_kernel_basis, PDC_OFFSETS[kind])
        self.added_basis = nn.Buffer(added_basis, persistent=False)
        self.subtracted_basis = nn.Buffer(theta * subtracted_basis, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return convolve_features(features, self.compute_vanilla_kernel(), self.bias, self.groups)
        # Twice the cost, but independent of the reparameterized kernel, so the export gate can compare the two.
        if self.smoothing is not None:
            features = functional.conv2d(features, self.smoothing, padding=2, groups=len(self.smoothing))
        output = convolve_features(features, self._expand_weights(self.added_basis), self.bias, self.groups)
        output -= convolve_features(features, self._expand_weights(self.subtracted_basis), None, self.groups)
        if self.centre is not None:
            output += convolve_features(features, self.centre, None, self.groups)
        return output if self.smoothing is None else output[..., 1:-1, 1:-1]

    def compute_vanilla_kernel(self) -> Tensor:
        """Return the O×I×3×3 or O×I×5×5 kernel of the equivalent vanilla convolution."""
        padding = (self.added_basis.shape[-1] - self.subtracted_basis.shape[-1]) // 2
        kernel = self._expand_weights(self.added_basis - functional.pad(self.subtracted_basis, [padding] * 4))
        if self.centre is not None:
            kernel = kernel + functional.pad(self.centre, [1] * 4)
        if self.smoothing is not None:
            shifted_kernels = torch.stack(
                [functional.pad(kernel, [1 + column, 1 - column, 1 + row, 1 - row]) for row, column in _WINDOW_OFFSETS],
                dim=-1,
            )
            kernel = (shifted_kernels * self.smoothing.reshape(self.groups, -1, 1, 1, 9)).sum(dim=-1)
        return kernel

    def _expand_weights(self, basis: Tensor) -> Tensor:
        """Return the O×I×K×K kernel whose coefficients in the 9×K×K `basis` are the layer's weights."""
        return torch.einsum("oit,thw->oihw", self.weight.flatten(2), basis)


def create_convolution(
    kind: str, in_channels: int, out_channels: int, groups: int, theta: float, has_bias: bool = False
) -> nn.Conv2d | PixelDifferenceConv:
    """Return a dense or depthwise layer of any kind, vanilla included."""
    if kind in PDC_OFFSETS:
        return PixelDifferenceConv(kind, in_channels, out_channels, groups, theta, has_bias)
    kernel_size = 5 if kind == "w" else 3
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, groups=groups, bias=has_bias)


def _make_kernel_basis(offsets: list[Offset]) -> Tensor:
    """Return 9×K×K: a one-hot kernel for each offset."""
    radius = max(abs(coordinate) for offset in offsets for coordinate in offset)
    basis = torch.zeros(9, 2 * radius + 1, 2 * radius + 1)
    for tap, (row, column) in enumerate(offsets):
        basis[tap, radius + row, radius + column] = 1
    return basis

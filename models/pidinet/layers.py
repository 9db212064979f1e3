"""PiDiNet's modules. Feature maps are N×C×H×W."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.models.pidinet.config import DILATIONS, Architecture
from edgekit.models.pidinet.pdc import create_convolution


class ResidualBlock(nn.Module):
    """A depthwise and a 1×1 convolution with a skip connection. With `has_pooling`, it halves H and W first."""

    def __init__(
        self, architecture: Architecture, name: str, in_channels: int, out_channels: int, has_pooling: bool
    ) -> None:
        super().__init__()
        kind, has_bias = architecture.get_layer_kind(f"{name}.conv1"), architecture.norm == "folded"
        norm_class = nn.BatchNorm2d if architecture.norm == "batch" else nn.Identity
        theta = architecture.config.theta
        self.conv1 = create_convolution(kind, in_channels, in_channels, in_channels, theta, has_bias)
        self.conv2 = nn.Conv2d(in_channels, out_channels, 1, bias=has_bias)
        self.norm1, self.norm2 = norm_class(in_channels), norm_class(out_channels)
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1) if has_pooling else None

    def forward(self, features: Tensor) -> Tensor:
        skip = features
        if self.shortcut is not None:
            features = functional.max_pool2d(features, 2)
            skip = self.shortcut(features)
        residual: Tensor = self.norm2(self.conv2(self.norm1(self.conv1(features)).relu_()))
        return residual.add_(skip)


class DilationModule(nn.Module):
    """A 1×1 convolution, then the sum of parallel dilated 3×3 convolutions."""

    MAX_BF16_CHANNELS = 16
    """On a CPU, torch 2.13 returns a wrong gradient or crashes for a dilated bf16 convolution of 24 input channels."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int, branch_names: Sequence[str]) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, hidden_channels, 1)
        for name in branch_names:
            dilation = DILATIONS[int(name[-1]) - 1]
            branch = nn.Conv2d(hidden_channels, out_channels, 3, padding=dilation, dilation=dilation, bias=False)
            self.add_module(name.rpartition(".")[2], branch)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv1(features.relu())
        _, first_branch, *other_branches = self.children()
        is_autocast_enabled = torch.is_autocast_enabled("cpu")
        if is_autocast_enabled and hidden.shape[1] > self.MAX_BF16_CHANNELS:
            is_autocast_enabled, hidden = False, hidden.float()
        with torch.autocast("cpu", enabled=is_autocast_enabled):
            output: Tensor = first_branch(hidden)
            for branch in other_branches:
                output = output + branch(hidden)
        return output


class SqueezeExcitation(nn.Module):
    """Channel attention from the channel means (Hu et al., "Squeeze-and-Excitation Networks", CVPR 2018)."""

    HIDDEN_CHANNELS = 4

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channel_count, self.HIDDEN_CHANNELS, 1)
        self.conv2 = nn.Conv2d(self.HIDDEN_CHANNELS, channel_count, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features * torch.sigmoid(self.conv2(self.conv1(features.mean(dim=(2, 3), keepdim=True)).relu()))


class SpatialAttention(nn.Module):
    """Returns N×1×H×W weights in (0, 1)."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, 4, 1)
        self.conv2 = nn.Conv2d(4, 1, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return torch.sigmoid(self.conv2(self.conv1(features.relu())))


class ChannelReduction(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, 1, 1)

    def forward(self, features: Tensor, attention: Tensor | None) -> Tensor:
        """Return N×1×H×W logits equal to `conv(features * attention)`, but with the product on one channel."""
        logits: Tensor = self.conv(features)
        bias = self.get_parameter("conv.bias")
        return logits if attention is None else (logits - bias) * attention + bias

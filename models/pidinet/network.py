"""The PiDiNet network. Submodule names are the keys of the official checkpoints."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.core.constants import PREPROCESSING
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.models.device import disable_tf32
from edgekit.models.pidinet.config import (
    BLOCKS,
    Architecture,
    PiDiNetConfig,
    get_block_names,
    get_branch_names,
    get_side_output_stages,
)
from edgekit.models.pidinet.layers import (
    ChannelReduction,
    DilationModule,
    ResidualBlock,
    SpatialAttention,
    SqueezeExcitation,
)
from edgekit.models.pidinet.pdc import create_convolution


class PiDiNet(nn.Module):
    """Maps N×H×W×3 RGB images in [0, 255] to N×5×H×W logits: the four side outputs, then the fused output."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        config, widths, head_widths = architecture.config, architecture.widths, architecture.head_widths
        self.architecture, self.config = architecture, config
        mean, std = (255 * torch.tensor(values) for values in PREPROCESSING[config.preprocess])
        self.mean, self.std = nn.Buffer(mean, persistent=False), nn.Buffer(std, persistent=False)

        self.init_block = create_convolution(architecture.get_layer_kind("init_block"), 3, widths[0], 1, config.theta)
        for stage in range(4):
            for name in get_block_names(config, stage):
                has_pooling = stage > 0 and name == BLOCKS[stage][0]
                in_channels = widths[stage - has_pooling]
                self.add_module(name, ResidualBlock(architecture, name, in_channels, widths[stage], has_pooling))

        def create_head_modules(is_enabled: bool, create_module: Callable[[int], nn.Module]) -> nn.ModuleList:
            """A pruned head gets an empty module, so that the other heads keep their state dict keys."""
            return nn.ModuleList(
                create_module(stage) if stage in get_side_output_stages(config) else nn.Module()
                for stage in range(4)
                if is_enabled
            )

        output_widths = [out_channels for _, out_channels in head_widths] or widths
        self.dilations = create_head_modules(
            bool(head_widths),
            lambda stage: DilationModule(widths[stage], *head_widths[stage], get_branch_names(config, stage)),
        )
        self.excitations = create_head_modules(
            architecture.has_excitation, lambda stage: SqueezeExcitation(output_widths[stage])
        )
        self.attentions = create_head_modules(
            architecture.has_attention, lambda stage: SpatialAttention(output_widths[stage])
        )
        self.conv_reduces = create_head_modules(True, lambda stage: ChannelReduction(output_widths[stage]))
        self.classifier = nn.Conv2d(4, 1, 1)
        nn.init.constant_(self.classifier.weight, 0.25)

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Tensor], config: PiDiNetConfig) -> "PiDiNet":
        """Return a model with copies of the tensors in `state_dict`, in evaluation mode."""
        model = cls(Architecture.from_state_dict(state_dict, config))
        model.load_state_dict(state_dict)
        return model.eval()

    def forward(self, images: Tensor) -> Tensor:
        side_outputs = [
            self._resize_bilinear(self.forward_head(stage, features), images.shape[1:3])
            for stage, features in enumerate(self.forward_stages(images))
        ]
        side_logits = torch.cat(side_outputs, dim=1)
        return torch.cat([side_logits, self.classifier(side_logits)], dim=1)

    def forward_stem(self, images: Tensor) -> Tensor:
        """Return `init_block`'s N×C×h×w output for N×H×W×3 `images`. h and w are scaled by `config.resolution`."""
        inputs = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        if self.config.resolution < 100:
            inputs = self._resize_bilinear(inputs, list(map(self.config.get_scaled_length, inputs.shape[2:])))
        features: Tensor = self.init_block(inputs.flip(1) if self.is_bgr else inputs)
        return features

    def forward_stages(self, images: Tensor) -> Iterator[Tensor]:
        """Yield the N×C×h×w residual feature map at the end of each stage."""
        features = self.forward_stem(images)
        for stage in range(4):
            for name in get_block_names(self.config, stage):
                features = self.get_submodule(name)(features)
            yield features

    def forward_head(self, stage: int, features: Tensor) -> Tensor:
        """Return a side output's N×1×h×w logits at the size of `features`, or N×1×1×1 zeros if it was pruned."""
        if stage not in get_side_output_stages(self.config):
            return features.new_zeros(len(features), 1, 1, 1)
        for modules in filter(None, (self.dilations, self.excitations)):
            features = modules[stage](features)
        attention = self.attentions[stage](features) if self.attentions else None
        logits: Tensor = self.conv_reduces[stage](features, attention)
        return logits

    @property
    def is_bgr(self) -> bool:
        """Whether `init_block` expects BGR. Callers always pass RGB."""
        return self.config.preprocess == "controlnet"

    def detect(self, image: UInt8Array) -> Float32Array:
        """Return the H×W edge probabilities of an H×W×3 RGB `image`."""
        with torch.inference_mode(), disable_tf32():
            logits = self(torch.tensor(image[None].copy(), device=self.mean.device))
        edge_map: Float32Array = logits[0, -1].sigmoid().cpu().numpy()
        return edge_map

    def _resize_bilinear(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """In evaluation mode, source coordinates follow ONNX's formula in fp32.

        torch's formula differs in the last bit, which at a sharp edge exceeds the export gate's tolerance.
        """
        if self.training:
            return functional.interpolate(features, list(size), mode="bilinear")
        for axis, length in enumerate(size, 2):
            if (input_length := features.shape[axis]) == length:
                continue
            scales = torch.full((length,), length / input_length)
            coordinates = ((torch.arange(length) + 0.5) / scales - 0.5).clamp(0, input_length - 1)
            lower, upper = (
                features.index_select(axis, indices.to(features.device, torch.long))
                for indices in (coordinates, coordinates.ceil())
            )
            features = lower.lerp(upper, coordinates.frac().to(features).view(-1, *[1] * (3 - axis)))
        return features.contiguous(memory_format=torch.channels_last)

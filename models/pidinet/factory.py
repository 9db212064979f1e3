"""Creation of an untrained PiDiNet variant."""

from dataclasses import replace

import torch

from edgekit.models.pidinet.config import Architecture
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.pdc_detection import parse_pdc_config
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.options.training import MODEL_WIDTHS, ModelSpec


def create_model(spec: ModelSpec, overrides: CheckpointOverrides) -> PiDiNet:
    """Return a randomly initialized model. Resets torch's global seed, so every process gets the same weights."""
    width, head_width = MODEL_WIDTHS[spec.variant.removesuffix("-l")]
    is_light = spec.variant.endswith("-l")
    architecture = Architecture(
        widths=(width, 2 * width, 4 * width, 4 * width),
        head_widths=() if is_light else ((head_width, head_width),) * 4,
        has_attention=not is_light,
        config=replace(parse_pdc_config(overrides.pdc or "carv4"), preprocess=overrides.preprocess or "imagenet"),
        has_excitation=spec.excitation,
        norm="batch" if spec.batch_norm else "none",
    )
    torch.manual_seed(0)
    return PiDiNet(architecture)

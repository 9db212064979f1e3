"""A JSON-serializable summary of a model, for the manifest, the ONNX metadata and `inspect`."""

from dataclasses import asdict
from typing import Any

from edgekit.models.pidinet.config import estimate_compute_cost
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.reparameterization import reparameterize_model


def describe_model(model: PiDiNet) -> dict[str, Any]:
    """Return the architecture. `parameters` and `macs` (per BSDS500 image) are counted after reparameterization."""
    architecture = model.architecture
    return {
        "widths": list(architecture.widths),
        "heads": [list(widths) for widths in architecture.head_widths],
        **asdict(model.config),
        "removed": list(model.config.removed),
        "attention": architecture.has_attention,
        "excitation": architecture.has_excitation,
        "norm": architecture.norm,
        "channels": architecture.channel_count,
        "parameters": sum(parameter.numel() for parameter in reparameterize_model(model).parameters()),
        "macs": estimate_compute_cost(architecture).macs,
    }

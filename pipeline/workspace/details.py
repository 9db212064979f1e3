"""The stage-specific part of an artifact's record."""

from typing import Annotated

from pydantic import BaseModel, Field


class Details(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    """No details, as for an FP16 graph or an engine."""


class NetworkDetails(Details, frozen=True):
    """An exported network. `models.pidinet.description` defines the fields."""

    widths: list[int]
    heads: list[list[int]]
    order: str
    theta: float
    preprocess: str
    removed: list[str]
    resolution: int = 100
    attention: bool
    excitation: bool
    norm: str
    channels: int
    parameters: int
    macs: int


class ImportDetails(Details, frozen=True):
    source: str
    """The name of the user's file."""


class CheckpointDetails(NetworkDetails, ImportDetails, frozen=True):
    sha256: str
    """The digest of the user's file."""


class PruningDetails(NetworkDetails, frozen=True):
    curve: list[list[float]] = []
    """Seconds, step and validation error at each validation of the distillation."""


class Int8Details(Details, frozen=True):
    float_layers: list[str]
    sensitivity: dict[str, float] = {}
    """The RMS change of the edge map when only that tensor is quantized, in descending order."""
    low_rank_widths: Annotated[dict[str, int], Field(alias="narrowed")]
    """The output channels of each layer after low-rank compression."""
    macs: int | None = None
    fallback_data: Annotated[str | None, Field(exclude_if=lambda value: value is None)] = None
    """A digest of the val images on which the float fallback was tried. None if the gate was off."""


DETAILS_TYPES: dict[str, type[Details]] = {
    "checkpoint": CheckpointDetails,
    "import": ImportDetails,
    "export": NetworkDetails,
    "prune": PruningDetails,
    "quantize": Int8Details,
}

"""Engine metadata. It is stored in a sidecar file, so that trtexec can still load the plan."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, require_file
from edgekit.core.json_io import read_json
from edgekit.core.onnx_model import Precision
from edgekit.core.option_names import format_call
from edgekit.deploy.engine.probes import Probe


class OptimizationProfile(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    """The range of N, H and W that an engine accepts, and the shape that it is optimized for."""

    min_shape: Annotated[tuple[int, int, int], Field(alias="smallest")]
    opt_shape: Annotated[tuple[int, int, int], Field(alias="usual")]
    max_shape: Annotated[tuple[int, int, int], Field(alias="largest")]


class EngineMetadata(BaseModel):
    format: Literal[1] = 1
    sha256: str
    source: str
    """The name of the ONNX file that the engine was built from."""
    precision: Precision
    library: str
    version: str
    gpu: str
    sm: int
    profile: OptimizationProfile
    threshold: float | None
    input_range: Annotated[tuple[float, float] | None, Field(exclude_if=lambda value: value is None)] = None
    probes: list[Probe]


def get_metadata_path(plan_path: Path) -> Path:
    return plan_path.with_name(f"{plan_path.name}.json")


def read_engine_metadata(plan_path: Path) -> EngineMetadata | None:
    """Return None if there is no sidecar. Raise `InputError` if the plan is missing or has another SHA-256."""
    metadata_path = get_metadata_path(plan_path)
    if not metadata_path.is_file():
        return None
    metadata = read_json(metadata_path, EngineMetadata)
    require_file(plan_path, f"the engine that {metadata_path.name} describes")
    if metadata.sha256 != compute_sha256(plan_path):
        raise InputError(
            f"{plan_path} does not match the SHA-256 in {metadata_path}: one of them is damaged or from another build.",
            f"Copy both files again, or rebuild the engine with {format_call('build', metadata.source)}.",
        )
    return metadata

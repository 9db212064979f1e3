"""The schema of edgekit.json."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, SerializeAsAny, ValidationInfo, field_validator

from edgekit.core.files import make_cache_key
from edgekit.core.model_kind import ModelKind, get_model_kind
from edgekit.pipeline.workspace.details import DETAILS_TYPES, Details, ImportDetails

STATE_DIRECTORY_NAME = ".edgekit"

Stage = Literal["checkpoint", "import", "export", "prune", "quantize", "engine"]
Status = Literal["passed", "failed", "unchecked", "unverified"]
Metric = Literal["ODS", "agreement"]
_OMIT_NONE = Field(exclude_if=lambda value: value is None)


class _StoredModel(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    """An alias is the field's name in the file."""


class Accuracy(_StoredModel, frozen=True):
    """Either `ods`, `ois` and `ap` against labels, or `agreement` with the fp32 reference's edges."""

    ods: Annotated[float | None, _OMIT_NONE] = None
    ois: Annotated[float | None, _OMIT_NONE] = None
    ap: Annotated[float | None, _OMIT_NONE] = None
    agreement: Annotated[float | None, _OMIT_NONE] = None
    image_count: Annotated[int, Field(alias="images")]
    data_hash: Annotated[str, Field(alias="data")]
    """A digest of the scored images and labels."""

    @property
    def metric(self) -> Metric:
        return "ODS" if self.agreement is None else "agreement"

    @property
    def score(self) -> float:
        return self.agreement or self.ods or 0


class Drift(_StoredModel, frozen=True):
    """Changes in the record's metric. A loss is negative."""

    stage: float
    """Against the stage's input."""
    interval: tuple[float, float] | None
    """The 95% interval of `stage`."""
    total: float | None
    """Against the fp32 reference. None if that is absent, and the ancestors were not gated with the same metric."""
    budget: float
    is_conclusive: Annotated[bool, Field(alias="resolved")]
    """Whether there were enough images, and the whole interval lies on one side of the budget."""


class ArtifactRecord(_StoredModel, frozen=True):
    name: str
    """The file's path, relative to the workspace."""
    source: Annotated[str | None, _OMIT_NONE] = None
    """For a copy of an artifact from another workspace, the name of the user's file."""
    stage: Stage
    sha256: str = ""
    identity: str
    """A digest of what the artifact computes. Unlike `sha256`, it ignores metadata."""
    parent: str | None = None
    """The identity of the stage's input."""
    parent_lineage: str | None = None
    """The `lineage_id` of the stage's input."""
    key: str = ""
    """The cache key: a digest of the parent, the options, the data and edgekit's version."""
    options: dict[str, JsonValue] = {}
    status: Status = "unchecked"
    reason: str = ""
    """Why the status is not "passed"."""
    is_stale: Annotated[bool, Field(alias="stale")] = False
    """Whether an ancestor's file has since been replaced by a different artifact."""
    defect: str | None = None
    """A fault that fails the artifact regardless of its score."""
    total_budget: Annotated[float, Field(alias="allowed")] = 0
    """The maximum total loss up to this stage."""
    accuracy: Accuracy | None = None
    drift: Drift | None = None
    threshold: float | None = None
    size: int = 0
    """In bytes."""
    latency_ms: float | None = None
    runtime: str | None = None
    details: SerializeAsAny[Details] = Details()
    command: str = ""
    machine: dict[str, str] = {}
    """The hardware and the package versions that the gate ran on."""

    @field_validator("details", mode="before")
    @classmethod
    def _parse_details(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, dict) and value:
            return DETAILS_TYPES.get(info.data.get("stage", ""), Details).model_validate(value)
        return value

    @property
    def lineage_id(self) -> str:
        return compute_lineage_id(self.identity, self.parent_lineage)

    @property
    def label(self) -> str:
        """The name to display: for a copy of the user's file, the original's name."""
        return self.details.source if isinstance(self.details, ImportDetails) else self.source or self.name

    @property
    def kind(self) -> ModelKind:
        return get_model_kind(self.name)

    @property
    def metric(self) -> Metric:
        return self.accuracy.metric if self.accuracy else "ODS"

    @property
    def is_output(self) -> bool:
        """Whether a stage wrote the file here. The other records describe copies of inputs."""
        return not self.name.startswith(STATE_DIRECTORY_NAME)


class DatasetSettings(_StoredModel, frozen=True):
    """The workspace's dataset, and how to read it. The fields are the `StageOptions` of the same names."""

    data: str | None = None
    """An absolute path, or for a dataset inside the workspace a relative one."""
    input_range: tuple[float, float] | None = None
    label_threshold: float | None = None
    label_boundaries: bool = False
    tolerance: float | None = None


class Manifest(BaseModel):
    format: Literal[1, 2] = 2
    dataset: DatasetSettings = DatasetSettings()
    artifacts: dict[str, ArtifactRecord] = {}
    """The current files, by name, oldest first."""
    ancestors: dict[str, ArtifactRecord] = {}
    """By `lineage_id`: the records of replaced files, and the ancestors of files from other workspaces."""
    superseded: list[str] = []
    """The `lineage_id` of each artifact whose file name has gone to a different one."""
    written: list[str] = []
    """The digest of every file that edgekit has written here. Only these are overwritten without `force`."""


def compute_lineage_id(identity: str, parent_lineage: str | None) -> str:
    """Return a digest of an artifact's identity and those of all its ancestors.

    The identity alone is ambiguous: a pruned checkpoint's export is the same graph as the prune stage's output.
    """
    return make_cache_key(identity, parent_lineage)

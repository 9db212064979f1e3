"""Options for the output directory, the dataset and the gates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from edgekit.options.base import Option, Options
from edgekit.options.evaluation import TOLERANCE_OPTION
from edgekit.options.inputs import InputOptions


@dataclass(frozen=True, kw_only=True)
class OverwriteOptions(Options):
    force: Annotated[bool, Option("Overwrite files that edgekit did not write or that required training.")] = False


@dataclass(frozen=True, kw_only=True)
class WorkspaceOptions(Options):
    output_directory: Annotated[Path | str, Option("Workspace directory.", "--out")] = Path()


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(InputOptions):
    title = "Dataset"
    data: Annotated[
        Path | str | None, Option("Dataset directory or archive. Default: the workspace's, EDGEKIT_DATA, or BSDS500.")
    ] = None
    image_count: Annotated[int | None, Option("Score only the first N test images.", "--images", "N", at_least=1)] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class StrictOptions(Options):
    title = "Gate"
    strict: Annotated[bool, Option("Fail unless every gate passed conclusively.")] = False


@dataclass(frozen=True, kw_only=True)
class BudgetOptions(StrictOptions):
    title = "Gate"
    max_drift: Annotated[
        float | None, Option("Maximum total loss of ODS or, without labels, of agreement.", at_least=0, at_most=1)
    ] = None


@dataclass(frozen=True, kw_only=True)
class GateOptions(BudgetOptions):
    title = "Gate"
    check: Annotated[
        bool, Option("The accuracy gate. Without it, the result is recorded as unchecked.", "--no-check")
    ] = True
    tolerance: Annotated[float | None, TOLERANCE_OPTION] = None


@dataclass(frozen=True, kw_only=True)
class StageOptions(GateOptions, DatasetOptions, OverwriteOptions, WorkspaceOptions):
    """The options of every stage."""

"""The full argument list of each pipeline function and of its command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.options.base import Argument, Option
from edgekit.options.checkpoint import CheckpointOverrides
from edgekit.options.engine import EngineOptions, FixedShapeOptions
from edgekit.options.evaluation import DEFAULT_TOLERANCE, TOLERANCE_OPTION, EvaluationConfig
from edgekit.options.inference import RuntimeOptions, TtaOptions
from edgekit.options.parsers import parse_names
from edgekit.options.pruning import PruningOptions
from edgekit.options.quantization import QuantizationOptions
from edgekit.options.training import ModelSpec, TrainingConfig
from edgekit.options.workspace import BudgetOptions, DatasetOptions, OverwriteOptions, StageOptions, WorkspaceOptions

Checkpoint = Annotated[
    Path | str, Argument("PiDiNet checkpoint, or the name of an official one, such as pidinet.", metavar="CKPT")
]


@dataclass(frozen=True)
class ExportArguments(CheckpointOverrides, FixedShapeOptions, StageOptions):
    checkpoint: Checkpoint


@dataclass(frozen=True)
class PruneArguments(CheckpointOverrides, PruningOptions, StageOptions):
    checkpoint: Annotated[
        Path | str | None, Argument("Checkpoint to export first. Default: the last one exported.", metavar="CKPT")
    ] = None

    def validate(self) -> None:
        if not self.checkpoint and (self.pdc or self.preprocess):
            raise InputError(
                f"{format_option('pdc')} and {format_option('preprocess')} describe a checkpoint, but none is given.",
                "Pass the checkpoint as the first argument.",
            )


@dataclass(frozen=True)
class QuantizeArguments(EngineOptions, QuantizationOptions, StageOptions):
    model: Annotated[Path | str | None, Argument("fp32 ONNX file. Default: the workspace's latest.")] = None


@dataclass(frozen=True)
class BuildArguments(EngineOptions, StageOptions):
    model: Annotated[Path | str, Argument("ONNX file, such as model.int8.onnx.")]
    jetpack: Annotated[
        str | None, Option("Write a graph and a trtexec command for this JetPack, 4 to 7, in place of an engine.")
    ] = field(default=None, kw_only=True)
    fused: Annotated[bool, Option("Compile model.fused for edgekit's fused runtime, in place of TensorRT.")] = field(
        default=False, kw_only=True
    )

    def validate(self) -> None:
        if self.fused and (self.jetpack or self.workspace_mb):
            raise InputError(
                f"{format_option('jetpack')} and {format_option('workspace_mb')} apply only to TensorRT.",
                f"Omit them with {format_option('fused', True)}.",
            )


@dataclass(frozen=True)
class RunArguments(EngineOptions, QuantizationOptions, PruningOptions, CheckpointOverrides, StageOptions):
    checkpoint: Checkpoint
    prune: Annotated[bool, Option("The prune stage.", "--no-prune")] = field(default=True, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class EvaluateArguments(
    TtaOptions, CheckpointOverrides, BudgetOptions, EvaluationConfig, DatasetOptions, RuntimeOptions, OverwriteOptions
):
    targets: Annotated[
        Sequence[Path | str] | Path | str,
        Argument("Checkpoints, ONNX files, engines, canny, or directories of edge maps.", parse=parse_names),
    ] = field(kw_only=False)
    split: Annotated[str, Option("train, val or test.", choices=("train", "val", "test"))] = "test"
    plot: Annotated[Path | str | None, Option("PNG, SVG or PDF file for the precision-recall curves.")] = None

    def validate(self) -> None:
        targets = parse_names(self.targets, "targets")
        if not targets or len(set(targets)) < len(targets):
            raise InputError(f"The targets are {list(targets)}. Expected at least one, and no duplicates.")
        if (self.max_drift is not None and len(targets) < 2) or (self.strict and self.max_drift is None):
            raise InputError(f"A gate needs {format_option('max_drift')}, a reference target and at least one other.")


@dataclass(frozen=True, kw_only=True)
class TrainArguments(
    CheckpointOverrides, ModelSpec, TrainingConfig, DatasetOptions, OverwriteOptions, WorkspaceOptions
):
    checkpoint: Annotated[
        str | None, Argument("Checkpoint to fine-tune. Default: train from scratch.", metavar="CKPT")
    ] = None
    teacher: Annotated[str | None, Option("Teacher checkpoint, ONNX file, or directory of soft edge maps.")] = None
    tolerance: Annotated[float, TOLERANCE_OPTION] = DEFAULT_TOLERANCE

    def validate(self) -> None:
        if self.checkpoint and (changed := self.select_group(ModelSpec).get_changed_options()):
            raise InputError(
                f"{format_option(*changed.popitem())} configures a new network, but a checkpoint is given.",
                "Omit the option or the checkpoint.",
            )

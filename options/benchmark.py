"""Options of `bench`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from edgekit.options.base import Argument, Option
from edgekit.options.inference import RuntimeOptions
from edgekit.options.parsers import parse_names, parse_positive_integers, parse_size
from edgekit.options.workspace import WorkspaceOptions


@dataclass(frozen=True, kw_only=True)
class BenchmarkArguments(RuntimeOptions, WorkspaceOptions):
    models: Annotated[
        Sequence[str], Argument("ONNX files or engines. Default: the workspace's latest graph.", parse=parse_names)
    ] = ()
    engine: Annotated[Path | None, Option("TensorRT engine or fused program.")] = None
    size: Annotated[
        tuple[int, int] | None, Option("Image size. Default: 321x481.", metavar="HxW", parse=parse_size)
    ] = None
    batch_sizes: Annotated[
        tuple[int, ...],
        Option("Batch sizes, such as 1,4,8, with one row each.", "--batch", parse=parse_positive_integers),
    ] = (1,)
    seconds: Annotated[float, Option("Measurement time per row.", at_least=0, at_most=3600)] = 3
    layers: Annotated[bool, Option("List each layer's time and precision.")] = False

"""Options of the prune stage."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from edgekit.core.constants import MIN_RESOLUTION
from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.options.base import Option, Options

DEFAULT_RATIO = 0.3


@dataclass(frozen=True, kw_only=True)
class PruningOptions(Options):
    title = "Pruning"
    ratio: Annotated[
        float | None, Option(f"Fraction of the channels to remove. Default: {DEFAULT_RATIO}.", above=0, below=1)
    ] = None
    speedup: Annotated[
        float | None, Option("Measured speedup to prune for, in place of a ratio.", above=1, below=math.inf)
    ] = None
    resolution: Annotated[
        int | None,
        Option(
            "Internal resolution, in percent of each side. Default: 100, and lower for high ratios.",
            at_least=MIN_RESOLUTION,
            at_most=100,
        ),
    ] = None
    minutes: Annotated[float, Option("Time limit for distillation.", at_least=0, below=math.inf)] = 15.0
    extra_images: Annotated[Path | str | None, Option("Directory of additional unlabeled distillation images.")] = None

    def validate(self) -> None:
        if self.ratio and self.speedup:
            raise InputError(f"Expected only one of {format_option('ratio')} and {format_option('speedup')}.")

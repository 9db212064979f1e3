"""Options of the quantize stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from edgekit.core.constants import CALIBRATION_METHODS
from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.options.base import Option, Options
from edgekit.options.parsers import parse_names


@dataclass(frozen=True, kw_only=True)
class QuantizationOptions(Options):
    title = "Quantization"
    precision: Annotated[
        Literal["int8", "fp16"], Option("Precision of the output graph", choices=("int8", "fp16"), has_value_flags=True)
    ] = "int8"
    method: Annotated[
        str, Option(f"INT8 calibration method: {', '.join(CALIBRATION_METHODS)}.", choices=CALIBRATION_METHODS)
    ] = "output"
    keep_float: Annotated[
        Sequence[str], Option("Convolution to keep in float. Repeatable.", metavar="LAYER", parse=parse_names)
    ] = ()
    low_rank: Annotated[bool, Option("The lossy low-rank compression of linear bottlenecks.", "--no-low-rank")] = True
    calibration: Annotated[Path | str | None, Option("Directory of calibration images. Default: the train split.")] = (
        None
    )

    def validate(self) -> None:
        if self.precision == "fp16" and (self.keep_float or self.method != "output"):
            raise InputError(
                f"{format_option('method')} and {format_option('keep_float')} apply only to INT8.",
                f"Omit them with {format_option('precision', 'fp16')}.",
            )

"""Options for reading images and labels."""

import math
import re
from dataclasses import dataclass
from typing import Annotated

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.options.base import Option, Options


def parse_input_range(value: object, name: str) -> tuple[float, float]:
    parts = value if isinstance(value, tuple | list) else re.split(r"[\s,;:]+", str(value).strip())
    try:
        low, high = map(float, parts)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{format_option(name, value)} is invalid. Expected LOW,HIGH with LOW < HIGH, such as 0,4095.")
    return low, high


@dataclass(frozen=True, kw_only=True)
class ImageOptions(Options):
    title = "Input files"
    input_range: Annotated[
        tuple[float, float] | None,
        Option(
            "Pixel values that map to black and white, such as 0,4095.", metavar="LOW,HIGH", parse=parse_input_range
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class InputOptions(ImageOptions):
    title = "Input files"
    label_threshold: Annotated[
        float | None, Option("For scoring, binarize soft labels at this fraction of white.", above=0, at_most=1)
    ] = None
    label_boundaries: Annotated[bool, Option("The labels are segmentation masks: use their region boundaries.")] = False

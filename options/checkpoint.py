"""Options for reading a checkpoint."""

from dataclasses import dataclass
from typing import Annotated

from edgekit.core.constants import PREPROCESSING
from edgekit.options.base import Option, Options


@dataclass(frozen=True, kw_only=True)
class CheckpointOverrides(Options):
    """Values that replace those that the checkpoint stores or that edgekit detects."""

    title = "Checkpoint"
    pdc: Annotated[str | None, Option("PDC order, such as carv4, or carv4:0.7 with a θ. Default: detected.")] = None
    preprocess: Annotated[
        str | None,
        Option("Input normalization: imagenet (default), or controlnet (BGR/255).", choices=tuple(PREPROCESSING)),
    ] = None

"""Options of the boundary benchmark."""

from dataclasses import dataclass
from typing import Annotated

from edgekit.options.base import Option, Options

DEFAULT_TOLERANCE = 0.0075
TOLERANCE_OPTION = Option(
    f"Maximum matching distance, as a fraction of the image diagonal. BSDS500 uses {DEFAULT_TOLERANCE}.",
    above=0,
    at_most=0.05,
)


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(Options):
    title = "Protocol"
    threshold_count: Annotated[
        int, Option("Number of thresholds to sweep.", "--thresholds", at_least=1, at_most=255)
    ] = 99
    nms: Annotated[bool, Option("Non-maximum suppression before scoring.", "--no-nms")] = True
    tolerance: Annotated[float, TOLERANCE_OPTION] = DEFAULT_TOLERANCE

    def __str__(self) -> str:
        """The protocol in words. It is part of the score cache's key."""
        return (
            f"{self.threshold_count} thresholds, {'with' if self.nms else 'no'} suppression, thinned, "
            f"exact one-to-one matching within {self.tolerance:g} of the diagonal"
        )

"""Options for input shapes and engine building."""

from dataclasses import dataclass
from typing import Annotated

from edgekit.core.constants import MIN_IMAGE_SIDE
from edgekit.core.errors import InputError
from edgekit.core.limits import MAX_UNTILED_PIXELS, check_image_size
from edgekit.core.option_names import format_option
from edgekit.options.base import Option, Options
from edgekit.options.parsers import parse_size

MAX_BATCH_SIZE = 256


def parse_model_size(value: object, name: str) -> tuple[int, int]:
    """Return a height and width that a model can run without tiling or padding."""
    size = parse_size(value, name)
    check_image_size(*size, format_option(name), MAX_UNTILED_PIXELS)
    if min(size) < MIN_IMAGE_SIDE:
        raise InputError(f"{format_option(name, size)} is too small. Expected sides of at least {MIN_IMAGE_SIDE}.")
    return size


@dataclass(frozen=True, kw_only=True)
class FixedShapeOptions(Options):
    size: Annotated[
        tuple[int, int] | None, Option("Fixed image size. Default: dynamic.", metavar="HxW", parse=parse_model_size)
    ] = None
    batch_size: Annotated[
        int | None, Option("Fixed batch size. Default: dynamic.", "--batch", at_least=1, at_most=MAX_BATCH_SIZE)
    ] = None

    @property
    def fixed_shape(self) -> tuple[int | None, ...]:
        """N, H and W, with None for a dynamic dimension."""
        return self.batch_size, *(self.size or (None, None))


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    title = "Engine"
    size: Annotated[
        tuple[int, int] | None,
        Option("Image size to optimize for. Default: 321x481.", metavar="HxW", parse=parse_model_size),
    ] = None
    max_size: Annotated[
        tuple[int, int] | None,
        Option(
            "Maximum image size before tiling. Default: the optimized size, in both orientations.",
            metavar="HxW",
            parse=parse_model_size,
        ),
    ] = None
    batch_size: Annotated[int, Option("Maximum batch size.", "--batch", at_least=1, at_most=MAX_BATCH_SIZE)] = 1
    static: Annotated[bool, Option("Build for exactly one image size and batch size.")] = False
    sm: Annotated[
        int | None, Option("Target compute capability. Default: this GPU's, or 75 (Titan RTX).", at_least=30)
    ] = None
    workspace_mb: Annotated[
        int | None, Option("Maximum scratch memory per layer, in MB.", "--workspace", "MB", at_least=1)
    ] = None

    def validate(self) -> None:
        max_size = format_option("max_size", self.max_size)
        if self.static and self.max_size:
            raise InputError(f"{format_option('static', True)} builds for one size.", f"Omit {max_size}.")
        if self.size and self.max_size and (self.size[0] > self.max_size[0] or self.size[1] > self.max_size[1]):
            raise InputError(
                f"{format_option('size', self.size)} exceeds {max_size}.",
                f"Height and width must each be at most those of {format_option('max_size')}.",
            )

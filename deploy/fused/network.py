"""A recognized PiDiNet as plain data: the input of the scheduler."""

from dataclasses import dataclass

from edgekit.core.types import Float32Array


@dataclass(frozen=True)
class Convolution:
    """A convolution with a stride of 1 that preserves the height and width."""

    name: str
    taps: dict[tuple[int, int], Float32Array]
    """The I×O weights at each (row, column) offset, with I = 1 if depthwise. Zero taps are omitted, but never all."""
    bias: Float32Array
    input_scale: float | None
    """The scale of the Q/DQ pair on the input, if it has one."""

    @property
    def matrix(self) -> Float32Array:
        """The first tap, which is the only one of a 1×1 convolution."""
        return next(iter(self.taps.values()))

    @property
    def weight_count(self) -> int:
        return len(self.taps) * self.matrix.size

    @property
    def radius(self) -> int:
        return max(abs(offset) for tap in self.taps for offset in tap)


@dataclass(frozen=True)
class Block:
    """`pointwise(relu(depthwise(x))) + x`. With a shortcut, x is max-pooled first and the skip is `shortcut(x)`."""

    name: str
    depthwise: Convolution
    pointwise: Convolution
    shortcut: Convolution | None

    @property
    def skip_scale(self) -> float | None:
        """The input scale of the shortcut or, without one, of the depthwise convolution."""
        return (self.shortcut or self.depthwise).input_scale


@dataclass(frozen=True)
class Head:
    """A side output: `reduction(x) * sigmoid(attention[1](attention[0](relu(x))))`.

    x is the stage's output f or, with `dilation`, `dilation[1](dilation[0](relu(f)))`.
    """

    dilation: tuple[Convolution, Convolution] | None
    """The 1×1 convolution, and the sum of the dilated branches as one convolution."""
    reduction: Convolution
    attention: tuple[Convolution, Convolution] | None


@dataclass(frozen=True)
class Network:
    mean: Float32Array
    gain: Float32Array
    scaling_operations: tuple[tuple[str, int], ...]
    """The integer operations, as (ONNX operator, operand), from an image's height or width to the stem's."""
    stem: Convolution
    stages: list[list[Block]]
    """The blocks at each level. Only the first stage can be empty."""
    heads: dict[int, Head]
    """By level."""
    bias: float

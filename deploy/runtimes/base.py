"""The interface that every inference runtime implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import onnx
from typing_extensions import Self

from edgekit.core.errors import InputError
from edgekit.core.onnx_model import Precision, get_input_shape, get_metadata, get_precision, get_threshold
from edgekit.core.option_names import format_option
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.options.inputs import parse_input_range

MAX_CAUSE_LENGTH = 400
FIXED_SIZE_HINT = (
    "If the graph has constant sizes, as in a Resize or Reshape node, export it with dynamic sizes or declare its "
    "fixed input size."
)
_REFORMAT_KEYWORDS = ("reformat", "reorder", "convert", "quantize", "cast", "memcpy")


@dataclass(frozen=True)
class LayerTiming:
    """The mean time of one layer of the compiled model, after fusion. The field names are JSON output keys."""

    name: str
    kind: str
    precision: str
    ms: float

    @property
    def is_reformat(self) -> bool:
        """Whether the layer only changes a tensor's layout or data type."""
        kind = self.kind.lower()
        return any(keyword in kind for keyword in _REFORMAT_KEYWORDS) or self.name.startswith("Reformatting")


class DeviceTimes(NamedTuple):
    """The phases of one inference in milliseconds, measured with CUDA events."""

    host_to_device: float
    compute: float
    device_to_host: float


class Runner(ABC):
    name: str
    """The runtime and its device, as reported to the user."""
    min_shape: tuple[int | None, ...]
    max_shape: tuple[int | None, ...]
    """N, H and W, with None for an unbounded dimension."""
    precision: Precision | None = None
    threshold: float | None = None
    """The probability threshold with the best F-measure, if known."""
    input_range: tuple[float, float] | None = None
    """The pixel values of black and white in the data that the model was prepared with, if they were set."""
    device_memory_bytes: int | None = None
    tile_size = 1280
    """The side of a square input that needs about 2 GB. It applies to a model with unbounded dimensions."""
    is_single_use = False
    """Set by a caller with one image, to minimize startup time instead of latency."""

    @abstractmethod
    def run(self, images: UInt8Array) -> Float32Array:
        """Return N×1×H×W probabilities, in memory that the caller owns, for contiguous N×H×W×3 `images`."""

    @abstractmethod
    def profile_layers(self, images: UInt8Array, run_count: int) -> list[LayerTiming]:
        """Return each layer's mean time. Profiling adds overhead, so their sum exceeds the model's latency."""

    @abstractmethod
    def close(self) -> None: ...

    def get_device_times(self) -> DeviceTimes | None:
        """Return the device times of the last inference, or None if the runtime does not measure them."""
        return None

    def format_resize_hint(self, height: int, width: int) -> str:
        """Return a hint on how to obtain a model that accepts this image size without tiling."""
        return f"To avoid tiling, export the model without {format_option('size')}."

    def _read_model_properties(self, model: onnx.ModelProto) -> None:
        self.min_shape = self.max_shape = get_input_shape(model)
        self.precision, self.threshold = get_precision(model), get_threshold(model)
        if text := get_metadata(model).get("input_range"):
            self.input_range = parse_input_range(text.strip("[]"), "input_range")

    def _make_graph_error(self, error: Exception, images: UInt8Array | None = None) -> InputError:
        """Return the error for a runtime's failure to load the graph or, if they are given, to run it on `images`."""
        cause = " ".join(line for line in str(error).splitlines() if not line.startswith("Exception from"))
        cause = " ".join(cause.split())[-MAX_CAUSE_LENGTH:]
        if images is None:
            return InputError(f"{self.name} cannot load the graph: {cause}", f"Try another {format_option('runtime')}.")
        return InputError(f"{self.name} cannot run the graph on input shape {images.shape}: {cause}", FIXED_SIZE_HINT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

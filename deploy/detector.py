"""The Python interface to a deployed model."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, overload

import numpy as np
from typing_extensions import Self

from edgekit.core.errors import InputError
from edgekit.core.limits import check_image_size
from edgekit.core.option_names import format_option
from edgekit.core.types import Array, Float32Array, UInt8Array
from edgekit.deploy.batch_inference import BatchInference
from edgekit.deploy.image_inputs import ImageInput, convert_input
from edgekit.deploy.postprocessing import binarize_edges, require_threshold, thin_edges
from edgekit.deploy.runtimes.base import Runner
from edgekit.deploy.runtimes.registry import open_runner
from edgekit.options.inference import DetectorOptions

ImageInputs = ImageInput | list[Any] | tuple[ImageInput, ...]


class EdgeDetector:
    """Computes edge maps with an ONNX file or a TensorRT engine. It is thread-safe: inference is serialized.

    with EdgeDetector("model.int8.onnx") as detector:
        edges = detector(image)
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Runner,
        runtime: str | None = None,
        *,
        channel_order: str = "rgb",
        input_range: tuple[float, float] | None = None,
        device_index: int | None = None,
        thread_count: int | None = None,
    ) -> None:
        """Load `model`.

        Args:
            model: An ONNX file, an engine, or an open runner.
            runtime: The runtime's name. By default it is the fastest available one.
            channel_order: "rgb" or "bgr", for arrays and tensors. Files and PIL images declare their own.
            input_range: The pixel values of black and white. By default they are those that the model stores.
            device_index: The CUDA device. If it is set, inference never falls back to the CPU.
            thread_count: The number of CPU threads for inference.
        """
        self._options = DetectorOptions(
            channel_order=channel_order, input_range=input_range, device_index=device_index, thread_count=thread_count
        )
        if isinstance(model, Runner) and (device_index is not None or thread_count):
            raise InputError("`device_index` and `thread_count` cannot be applied to a runner that is already open.")
        self.runner = model if isinstance(model, Runner) else open_runner(Path(model), runtime, self._options)
        self._is_rgb8_native = self._options.channel_order == "rgb" and not self._options.input_range
        self._inference = BatchInference(self.runner)
        self._lock = threading.Lock()
        self._is_closed = False

    @property
    def runtime(self) -> str:
        return self.runner.name

    @property
    def threshold(self) -> float | None:
        """The probability threshold with the best F-measure on the val split, or None if the gate did not run."""
        return self.runner.threshold

    @property
    def input_range(self) -> tuple[float, float] | None:
        return self._options.input_range or self.runner.input_range

    @overload
    def __call__(self, image: ImageInput) -> Float32Array: ...

    @overload
    def __call__(self, image: list[Any] | tuple[ImageInput, ...]) -> list[Float32Array]: ...

    def __call__(self, image: ImageInputs) -> Float32Array | list[Float32Array]:
        """Return H×W float32 edge probabilities for an image, N×H×W for a 4-D batch, or a list for a list.

        An image is a gray, RGB or RGBA array or CPU tensor, a PIL image, or a path. `InvalidEdgeMapError` is raised if
        the model returns NaN or values that are not probabilities.
        """
        pixels: UInt8Array
        if isinstance(image, np.ndarray) and self._is_rgb8_native and _is_rgb8(image):
            pixels = image
        elif isinstance(image, list | tuple):
            return [self(entry) for entry in image]
        else:
            pixels = convert_input(image, self._options, self.runner.input_range)
        batch = pixels if pixels.ndim == 4 else pixels[None]
        check_image_size(batch.shape[1], batch.shape[2], "The image")
        with self._lock:
            if self._is_closed:
                raise InputError("This EdgeDetector is closed.", "Create a new one.")
            edges = self._inference.run(batch)
        return edges if pixels.ndim == 4 else edges[0]

    def detect_thin_edges(self, image: ImageInputs) -> Any:
        """Return H×W float32 probabilities after non-maximum suppression, or a list of them for a batch or a list."""
        return _map_edge_maps(lambda edges: thin_edges(edges) / np.float32(255), self(image))

    def detect_binary_edges(self, image: ImageInputs, threshold: float | None = None) -> Any:
        """Return an H×W bool mask of one-pixel-wide lines, or a list of them. `threshold` defaults to the model's."""
        minimum = require_threshold(self.threshold if threshold is None else threshold)
        return _map_edge_maps(lambda edges: binarize_edges(edges, minimum), self(image))

    def detect_polylines(self, image: ImageInputs, threshold: float | None = None, tolerance: float = 1.0) -> Any:
        """Return the binary edges as a list of K×2 int32 (x, y) arrays, or a list of such lists.

        Each polyline is within `tolerance` pixels of its curve. With a `tolerance` of 0, it has every pixel.
        """
        from edgekit.deploy.polylines import trace_polylines  # It imports OpenCV, which is slow.

        if not tolerance >= 0:
            raise InputError(f"{format_option('tolerance', tolerance)} is invalid. Expected at least 0 pixels.")
        return _map_edge_maps(lambda mask: trace_polylines(mask, tolerance), self.detect_binary_edges(image, threshold))

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        """Return whether an N×H×W batch runs in one inference, without tiling, splitting or padding."""
        return self._inference.accepts_shape(shape)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_rgb8(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim in (3, 4) and array.shape[-1] == 3 and array.size > 0


def _map_edge_maps(function: Callable[[Any], object], edges: Any) -> Any:
    """Apply `function` to an H×W map, or to each map of a batch or a list."""
    if isinstance(edges, list) or edges.ndim == 3:
        return [_map_edge_maps(function, entry) for entry in edges]
    return function(edges)

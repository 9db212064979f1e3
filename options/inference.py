"""Options for running a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.options.base import Argument, Option, Options
from edgekit.options.inputs import ImageOptions
from edgekit.options.parsers import parse_positive_numbers
from edgekit.options.workspace import OverwriteOptions

STYLES = ("probability", "thin", "binary", "overlay", "svg", "json")
THRESHOLD_STYLES = ("binary", "svg", "json")


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(Options):
    runtime: Annotated[
        str | None,
        Option("openvino, onnxruntime, onnxruntime-cuda or onnxruntime-literal. Default: the fastest installed."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TtaOptions(Options):
    title = "Test-time augmentation"
    flip: Annotated[bool, Option("Average with the edge map of the mirrored image.")] = False
    scales: Annotated[
        tuple[float, ...] | None, Option("Average over these scales, such as 0.5,1,1.5.", parse=parse_positive_numbers)
    ] = None


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device_index: Annotated[int | None, Option("Index of the GPU to run on. Default: 0.", "--gpu", at_least=0)] = None
    thread_count: Annotated[
        int | None, Option("CPU threads for inference. Default: one for each core.", "--threads", at_least=1)
    ] = None


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(DeviceOptions, ImageOptions):
    channel_order: Annotated[str, Option("Channel order of arrays and tensors.", choices=("rgb", "bgr"))] = "rgb"


@dataclass(frozen=True, kw_only=True)
class InferArguments(TtaOptions, ImageOptions, DeviceOptions, RuntimeOptions, OverwriteOptions):
    model: Annotated[Path, Argument("ONNX file or engine.")]
    source: Annotated[
        str,
        Argument("Image, directory of images, video, camera index, stream URL or GStreamer pipeline.", metavar="INPUT"),
    ]
    output: Annotated[Path, Option("Output directory, or the output file for one input.", "--out")] = Path("edges")
    style: Annotated[
        str, Option("probability, thin, binary, overlay, or polylines as svg or json.", choices=STYLES)
    ] = "probability"
    bits: Annotated[int, Option("Bit depth: 8, or 16 for probabilities.")] = 8
    threshold: Annotated[
        float | None, Option("Threshold for binary, svg and json. Default: the model's.", at_least=0, at_most=1)
    ] = None
    frame_count: Annotated[int | None, Option("Maximum number of video frames.", "--frames", at_least=1)] = None

    def validate(self) -> None:
        if self.threshold is not None and self.style not in THRESHOLD_STYLES:
            raise InputError(
                f"{format_option('threshold')} applies only to {format_option('style', 'binary')}, svg and json."
            )

"""Post-training INT8 quantization of an fp32 model.

1. Compress linear bottlenecks to a lower rank, where the MAC reduction justifies the output error.
2. Pad and equalize the channels. Both transforms preserve the output.
3. Plan the Q/DQ placement, calibrate each activation's clip value, and measure its sensitivity.
4. Quantize the weights and insert the Q/DQ pairs.
5. If the result exceeds the accuracy budget, repeat steps 2 to 4 without the compression.
6. If it still exceeds the budget, keep the most sensitive layers in float.
"""

import logging
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from edgekit.calibration.calibrated_graph import CalibratedGraph, calibrate_graph, resolve_layers
from edgekit.calibration.preparation import create_calibration_dataset
from edgekit.calibration.step_cache import StepCache
from edgekit.calibration.transforms.fp16_conversion import upgrade_opset
from edgekit.calibration.transforms.low_rank import LowRankResult, compress_low_rank
from edgekit.core.errors import InputError
from edgekit.core.images import ImageSource
from edgekit.core.onnx_edit import convert_to_ir, convert_to_proto
from edgekit.core.option_names import format_call, format_option
from edgekit.core.types import UInt8Array

logger = logging.getLogger(__name__)

SEARCH_PIXELS = 600_000
"""The total pixel count of the crops that the rank and clip value searches evaluate."""
PER_CHANNEL_QDQ_OPSET = 13


@dataclass(frozen=True)
class QuantizationResult:
    model: onnx.ModelProto
    sensitivity: dict[str, float]
    """By tensor name, the RMS error of the edge map when only that tensor is quantized, in descending order."""
    float_layers: list[str]
    """The layers kept in float, by request or by fallback, and the depthwise layers that feed them."""
    low_rank: LowRankResult
    """The compression in `model`. Its `widths` are empty if it was disabled, or undone by the fallback."""


def quantize_int8(
    proto: onnx.ModelProto,
    image_paths: Sequence[ImageSource],
    method: str = "output",
    keep_float: Collection[str] = (),
    meets_budget: Callable[[onnx.ModelProto], bool] | None = None,
    low_rank: bool = True,
    cache_directory: Path | None = None,
) -> QuantizationResult:
    """Return an INT8 Q/DQ copy of the fp32 model `proto`, calibrated on `image_paths`.

    Args:
        method: A key of `CALIBRATORS`.
        keep_float: The names of Conv nodes to exclude from quantization.
        meets_budget: Returns whether a candidate is accurate enough. It must not use the gate's images.
            None disables the fallback. If it rejects every candidate, the result is uncompressed and has only
            `keep_float` in float.
        low_rank: Whether to apply the lossy low-rank compression.
        cache_directory: Stores completed steps, so that an interrupted call resumes. The caller makes it unique to
            the images and the options, and deletes it.
    """
    dataset, cache = create_calibration_dataset(proto, image_paths), StepCache(cache_directory)
    resolve_layers(convert_to_ir(proto), keep_float)  # Reject an unknown name before the slow steps.
    proto, crops = upgrade_opset(proto, PER_CHANNEL_QDQ_OPSET), list(dataset.iter_crops(SEARCH_PIXELS))

    def quantize_graph(source: onnx.ModelProto, summary: LowRankResult) -> tuple[CalibratedGraph, QuantizationResult]:
        graph = calibrate_graph(source, dataset, crops, method, cache)
        if not (choices := graph.list_float_layer_choices(keep_float, 0)):
            raise _make_no_int8_layers_error(keep_float)
        return graph, QuantizationResult(graph.build_model(choices[0]), graph.sensitivity, choices[0], summary)

    if low_rank:
        compressed_proto, summary = _compress_with_cache(proto, crops, keep_float, cache)
        if summary.widths:
            _, result = quantize_graph(compressed_proto, summary)
            if meets_budget is None or meets_budget(result.model):
                return result
            logger.warning("The model exceeds the accuracy budget on the val split. Undoing the low-rank compression.")
    graph, result = quantize_graph(convert_to_proto(convert_to_ir(proto)), LowRankResult({}, 1.0))
    if meets_budget is None or meets_budget(result.model):
        return result
    if (float_layers := _search_float_layers(graph, keep_float, meets_budget)) is None:
        return result  # The gate decides.
    logger.warning(
        f"To meet the accuracy budget on the val split, these layers stay in float: {', '.join(float_layers)}."
    )
    return QuantizationResult(graph.build_model(float_layers), result.sensitivity, float_layers, result.low_rank)


def _compress_with_cache(
    proto: onnx.ModelProto, crops: Sequence[UInt8Array], keep_float: Collection[str], cache: StepCache
) -> tuple[onnx.ModelProto, LowRankResult]:
    def compress_model() -> tuple[str, dict[str, int], float]:
        model, summary = compress_low_rank(proto, crops, keep_float)
        return b64encode(model.SerializeToString()).decode(), summary.widths, summary.mac_fraction

    encoded_model, widths, mac_fraction = cache.load_or_compute("low-rank compression", compress_model)
    return onnx.load_from_string(b64decode(encoded_model)), LowRankResult(widths, mac_fraction)


def _search_float_layers(
    graph: CalibratedGraph, keep_float: Collection[str], meets_budget: Callable[[onnx.ModelProto], bool]
) -> list[str] | None:
    """Return the fewest float layers that meet the budget, or None. Accuracy is assumed to increase with each one."""
    # More than half of the layers in float defeats the purpose of INT8.
    _, *choices = graph.list_float_layer_choices(keep_float, len(graph.layers_by_sensitivity) // 2)

    def is_sufficient(float_layers: list[str]) -> bool:
        return meets_budget(graph.build_model(float_layers))

    # Scoring the largest choice first ends a search that cannot succeed after one candidate.
    if not choices or not is_sufficient(choices[-1]):
        return None
    return choices[bisect_left(choices, True, hi=len(choices) - 1, key=is_sufficient)]


def _make_no_int8_layers_error(keep_float: Collection[str]) -> InputError:
    fp16_call = format_call("quantize", precision="fp16")
    if not keep_float:
        return InputError(
            "The model has no convolution that INT8 supports. Expected at least one.", f"Use {fp16_call}."
        )
    return InputError(
        f"{format_option('keep_float', list(keep_float))} leaves no convolution to quantize. Expected at least one.",
        f"Remove layers from {format_option('keep_float')}, or use {fp16_call}.",
    )

"""The calibration of one fp32 graph, and the Q/DQ graphs that it yields for any choice of float layers."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.calibration.analysis.calibrators import CALIBRATORS
from edgekit.calibration.analysis.observers import CalibrationDataset, Histogram, collect_histograms
from edgekit.calibration.analysis.sensitivity import (
    CLIP_SEARCH_FACTOR,
    make_error_function,
    make_fake_quantizer,
    search_clip_value,
)
from edgekit.calibration.preparation import finalize_model, rescale_model
from edgekit.calibration.step_cache import StepCache
from edgekit.calibration.transforms.qdq_insertion import insert_qdq_pairs
from edgekit.calibration.transforms.qdq_placement import plan_qdq_placement
from edgekit.core.errors import InputError
from edgekit.core.onnx_edit import convert_to_ir, convert_to_proto, get_name, is_convolution
from edgekit.core.option_names import format_option
from edgekit.core.progress import track_progress
from edgekit.core.types import Array, UInt8Array


@dataclass(frozen=True)
class CalibratedGraph:
    proto: onnx.ModelProto
    """The padded and equalized fp32 model. The other fields refer to its tensors and layers by name."""
    clip_values: dict[str, float]
    activation_amax: dict[str, Array]
    sensitivity: dict[str, float]
    layers_by_sensitivity: list[str]

    def build_model(self, float_layers: Collection[str]) -> onnx.ModelProto:
        """Return the Q/DQ model in which `float_layers` are not quantized."""
        model = convert_to_ir(self.proto)
        placement = plan_qdq_placement(model.graph, resolve_layers(model, float_layers))
        insert_qdq_pairs(model.graph, placement, self.clip_values, self.activation_amax)
        return convert_to_proto(model)

    def list_float_layer_choices(self, keep_float: Collection[str], max_fallback_count: int) -> list[list[str]]:
        """Return the float layers for `keep_float` plus 0 to `max_fallback_count` of the most sensitive layers.

        Each choice includes the depthwise layers that feed its layers. A choice is omitted if it leaves no INT8 layer
        or the same ones as an earlier choice.
        """
        model = convert_to_ir(self.proto)
        supported_layers = plan_qdq_placement(model.graph).int8_layers
        choices: dict[frozenset[ir.Node], list[str]] = {}
        for count in range(max_fallback_count + 1):
            names = [*keep_float, *self.layers_by_sensitivity[:count]]
            if int8_layers := frozenset(plan_qdq_placement(model.graph, resolve_layers(model, names)).int8_layers):
                names += [str(layer.name) for layer in supported_layers if layer not in int8_layers]
                choices.setdefault(int8_layers, list(dict.fromkeys(names)))
        return list(choices.values())


def calibrate_graph(
    proto: onnx.ModelProto, dataset: CalibrationDataset, search_crops: list[UInt8Array], method: str, cache: StepCache
) -> CalibratedGraph:
    """Equalize a copy of `proto`, then find each activation's clip value and its RMS output error on `search_crops`."""
    cache = cache.get_graph_cache(proto)
    model, channel_amax = rescale_model(proto, dataset, equalize=True, cache=cache)
    placement = plan_qdq_placement(model.graph)
    tensor_amax = {value: float(channel_amax[value].max()) or 1.0 for value in placement.calibrated_tensors}

    def collect_counts() -> dict[str, list[int]]:
        histograms = collect_histograms(model, tensor_amax, dataset)
        return {get_name(value): histogram.counts.tolist() for value, histogram in histograms.items()}

    counts, clip_values, errors = cache.load_or_compute("histograms", collect_counts), {}, {}
    for value in track_progress(placement.calibrated_tensors, "Calibrating"):
        histogram = Histogram(tensor_amax[value], np.array(counts[get_name(value)], np.int64))
        clip_values[value], errors[value] = cache.load_or_compute(
            f"clip value of {get_name(value)}",
            partial(_calibrate_tensor, model, value, histogram, search_crops, method),
        )
    tensors_by_sensitivity = sorted(errors, key=lambda value: -errors[value])
    layers = (layer for value in tensors_by_sensitivity for layer in placement.get_dependent_layers(value))
    return CalibratedGraph(
        finalize_model(model),
        # A tensor that shares a scale needs its own entry, because its scale source may be kept in float.
        clip_values={get_name(value): clip_values[source] for value, source in placement.scale_sources.items()},
        activation_amax={get_name(value): channel_amax[value] for value in placement.scale_sources},
        sensitivity={get_name(value): errors[value] for value in tensors_by_sensitivity},
        layers_by_sensitivity=list(dict.fromkeys(str(layer.name) for layer in layers)),
    )


def resolve_layers(model: ir.Model, names: Collection[str]) -> list[ir.Node]:
    """Return the Conv nodes named in `names`, or raise `InputError` if a name is unknown."""
    layers = {str(node.name): node for node in model.graph if is_convolution(node)}
    if unknown_names := [name for name in names if name not in layers]:
        raise InputError(
            f"{format_option('keep_float')} contains {unknown_names[0]!r}, which is not a layer of the model.",
            f"Use the name of a Conv node: {', '.join(layers)}.",
        )
    return [layers[name] for name in names]


def _calibrate_tensor(
    model: ir.Model, value: ir.Value, histogram: Histogram, crops: list[UInt8Array], method: str
) -> tuple[float, float]:
    """Return the clip value of `value`, and the RMS output error when only `value` is quantized."""
    compute_error, clip_value = make_error_function(model, value, crops), CALIBRATORS[method](histogram)
    if method == "output":
        # Rounding affects the edge map more than clipping rare outliers does, so start half a step lower.
        return search_clip_value(compute_error, clip_value / CLIP_SEARCH_FACTOR**0.5)
    return clip_value, compute_error(make_fake_quantizer(clip_value))

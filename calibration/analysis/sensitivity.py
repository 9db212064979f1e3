"""The edge map error caused by perturbing one tensor, and the search for the clip value that minimizes it."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from edgekit.calibration.analysis.calibrators import INT8_MAX
from edgekit.calibration.analysis.subgraph import compile_subgraph, find_subgraph_inputs
from edgekit.core.onnx_edit import get_name
from edgekit.core.types import Array, UInt8Array

CLIP_SEARCH_FACTOR = 1.4
MAX_SEARCH_STEPS = 8

Perturbation = Callable[[Array], Array]
ErrorFunction = Callable[[Perturbation], float]


def make_error_function(model: ir.Model, value: ir.Value, crops: Sequence[UInt8Array]) -> ErrorFunction:
    """Return a function from a perturbation of `value` to the RMS error of the edge maps of `crops`.

    The activations upstream of `value` are computed once, so each call runs only the downstream subgraph.
    """
    subgraph_inputs = find_subgraph_inputs(model, value)
    run_reference = compile_subgraph(model, model.graph.inputs, [*subgraph_inputs, *model.graph.outputs])
    run_downstream = compile_subgraph(model, subgraph_inputs, model.graph.outputs)
    reference_outputs = [run_reference({get_name(model.graph.inputs[0]): crop}) for crop in crops]

    def compute_error(perturb_activation: Perturbation) -> float:
        mse_per_crop = []
        for activation, *other_inputs, expected in reference_outputs:
            feeds = dict(
                zip(map(get_name, subgraph_inputs), [perturb_activation(activation), *other_inputs], strict=True)
            )
            mse_per_crop.append(np.mean((run_downstream(feeds)[0] - expected) ** 2))
        return float(np.sqrt(np.mean(mse_per_crop)))

    return compute_error


def search_clip_value(compute_error: ErrorFunction, initial_value: float) -> tuple[float, float]:
    """Return the clip value at a local minimum of `compute_error`, and the error at the nearest evaluated value.

    The search descends from `initial_value` by factors of `CLIP_SEARCH_FACTOR`, then interpolates with a parabola.
    """

    @cache
    def compute_step_error(step: int) -> float:
        return compute_error(make_fake_quantizer(initial_value * CLIP_SEARCH_FACTOR**step))

    step = 0
    for direction in (-1, 1):
        while abs(step) < MAX_SEARCH_STEPS and compute_step_error(step + direction) < compute_step_error(step):
            step += direction
    left_error, center_error, right_error = (compute_step_error(step + offset) for offset in (-1, 0, 1))
    curvature = left_error - 2 * center_error + right_error
    vertex_offset = np.clip((left_error - right_error) / (2 * curvature), -0.5, 0.5) if curvature > 0 else 0
    return float(initial_value * CLIP_SEARCH_FACTOR ** (step + vertex_offset)), center_error


def make_fake_quantizer(clip_value: float) -> Perturbation:
    """Return a function that quantizes an array to symmetric INT8 with range `clip_value`, and dequantizes it."""

    def fake_quantize(activation: Array) -> Array:
        result: Array = activation * np.float32(INT8_MAX / clip_value)
        np.clip(np.rint(result, out=result), -INT8_MAX - 1, INT8_MAX, out=result)
        result *= np.float32(clip_value / INT8_MAX)
        return result

    return fake_quantize

"""The quantize stage: from an fp32 graph to model.int8.onnx or model.fp16.onnx."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import onnx
from pydantic import JsonValue

from edgekit.calibration.fp16 import quantize_fp16
from edgekit.calibration.int8 import quantize_int8
from edgekit.core.errors import InputError
from edgekit.core.onnx_model import get_input_shape, get_precision, load_model, make_shapes_dynamic, set_input_shape
from edgekit.deploy.runtimes.onnxruntime_runner import import_onnxruntime
from edgekit.options.quantization import QuantizationOptions
from edgekit.pipeline.context import StageContext
from edgekit.pipeline.gates.budgets import BUDGETS
from edgekit.pipeline.gates.score_cache import EvaluationTarget
from edgekit.pipeline.gates.scorers import Scorer
from edgekit.pipeline.stages.output import StageOutput, create_graph_output, create_request, load_graph_output
from edgekit.pipeline.workspace.details import Details, Int8Details, NetworkDetails
from edgekit.pipeline.workspace.manifest import ArtifactRecord

logger = logging.getLogger(__name__)


def check_quantization_inputs(context: StageContext, options: QuantizationOptions) -> None:
    """Raise `InputError` if the stage cannot write its output or find its images. Call it before long stages."""
    context.workspace.check_overwrite(_get_output_name(options))
    if options.calibration:
        context.list_image_files(options.calibration)


def quantize_model(context: StageContext, parent: ArtifactRecord, options: QuantizationOptions) -> StageOutput:
    source = load_model(context.workspace.get_path(parent))
    if (precision := get_precision(source)) != "fp32":
        raise InputError(f"{parent.label} is already {precision}.", "Pass the fp32 graph that it was made from.")
    calibration = options.calibration
    image_paths = context.list_image_files(calibration) if calibration else context.dataset.get_image_paths("train")
    settings: dict[str, JsonValue] = {"precision": options.precision}
    if options.precision == "int8":
        settings |= {"method": options.method, "keep_float": list(options.keep_float)}
        settings |= {} if options.low_rank else {"low_rank": False}
    else:
        import_onnxruntime()  # The FP16 gate must emulate rounding and overflow, which OpenVINO optimizes away.
    request = create_request("quantize", _get_output_name(options), parent, settings, image_paths)
    context.check_dataset(parent)
    scorer = context.validation_scorer
    meets_budget = partial(_meets_budget, scorer, context, parent, source) if scorer else None
    if (record := context.workspace.find_cached_record(request.key, "onnx")) and not _needs_fallback(
        context, record, meets_budget
    ):
        logger.info(f"{record.name} is up to date.")
        return load_graph_output(context.workspace, request, record)
    if options.precision == "fp16":
        model = quantize_fp16(make_shapes_dynamic(source), image_paths)
        return create_graph_output(request, _restore_shape(model, source), Details())

    temporary_directory = context.workspace.state_directory / f"calibration-{request.key[:16]}"
    result = quantize_int8(
        make_shapes_dynamic(source),
        image_paths,
        options.method,
        options.keep_float,
        meets_budget,
        options.low_rank,
        temporary_directory,
    )
    macs = parent.details.macs if isinstance(parent.details, NetworkDetails) else None
    details = Int8Details(
        float_layers=result.float_layers,
        sensitivity=result.sensitivity,
        low_rank_widths=result.low_rank.widths,
        macs=macs and round(macs * result.low_rank.mac_fraction),
        fallback_data=scorer.data_hash if scorer else None,
    )
    output = create_graph_output(request, _restore_shape(result.model, source), details)
    return replace(output, temporary_directory=temporary_directory)


def _get_output_name(options: QuantizationOptions) -> str:
    return f"model.{options.precision}.onnx"


def _needs_fallback(
    context: StageContext, record: ArtifactRecord, meets_budget: Callable[[onnx.ModelProto], bool] | None
) -> bool:
    """Return whether a cached INT8 graph misses the budget on val, where the float fallback has not been tried."""
    scorer = context.validation_scorer
    if not (scorer and meets_budget and isinstance(record.details, Int8Details)):
        return False
    is_tried = record.details.fallback_data == scorer.data_hash
    return not (is_tried or meets_budget(load_model(context.workspace.get_path(record))))


def _meets_budget(
    scorer: Scorer, context: StageContext, parent: ArtifactRecord, source: onnx.ModelProto, candidate: onnx.ModelProto
) -> bool:
    target = EvaluationTarget.from_model("a candidate", _restore_shape(candidate, source))
    comparison = scorer.compare_targets(EvaluationTarget.from_record(context.workspace, parent), target)
    return comparison.change >= -BUDGETS[scorer.metric]["quantize"]


def _restore_shape(model: onnx.ModelProto, source: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with the fixed dimensions of `source`, which calibration does without."""
    shape = get_input_shape(source)
    return model if get_input_shape(model) == shape else set_input_shape(model, shape)

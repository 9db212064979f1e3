"""Steps that INT8 and FP16 quantization share: loading the calibration images, and padding and rescaling channels."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.calibration.analysis.observers import CalibrationDataset, collect_channel_amax
from edgekit.calibration.step_cache import StepCache
from edgekit.calibration.transforms.channel_groups import find_equalization_groups
from edgekit.calibration.transforms.channel_padding import pad_channels
from edgekit.calibration.transforms.equalization import rescale_channels
from edgekit.calibration.transforms.qdq_placement import plan_qdq_placement
from edgekit.core.images import ImageSource
from edgekit.core.onnx_edit import convert_to_ir, convert_to_proto, get_name
from edgekit.core.onnx_model import get_input_shape, set_metadata
from edgekit.core.types import Array


def create_calibration_dataset(proto: onnx.ModelProto, image_paths: Sequence[ImageSource]) -> CalibrationDataset:
    """Return a dataset whose crops match the input shape of `proto`. Raise `InputError` if all are blank."""
    dataset = CalibrationDataset(image_paths, get_input_shape(proto))
    dataset.check_contrast()
    return dataset


def rescale_model(
    proto: onnx.ModelProto, dataset: CalibrationDataset, equalize: bool, cache: StepCache
) -> tuple[ir.Model, dict[ir.Value, Array]]:
    """Return a padded and rescaled copy of `proto`, and the per-channel amax of its rescaled and quantized tensors."""
    model = convert_to_ir(proto)
    pad_channels(find_equalization_groups(model.graph))
    model = convert_to_ir(convert_to_proto(model))  # Padding invalidates the inferred shapes.
    groups = find_equalization_groups(model.graph)
    observed_values = [
        *(value for group in groups for value in group.values),
        *plan_qdq_placement(model.graph).scale_sources,
    ]

    def collect_ranges() -> dict[str, list[float]]:
        amax_by_value = collect_channel_amax(model, list(dict.fromkeys(observed_values)), dataset)
        return {get_name(value): amax.tolist() for value, amax in amax_by_value.items()}

    ranges = cache.load_or_compute("channel ranges", collect_ranges)
    channel_amax = {value: np.array(ranges[get_name(value)], np.float32) for value in observed_values}
    return model, rescale_channels(groups, channel_amax, equalize)


def finalize_model(model: ir.Model) -> onnx.ModelProto:
    """Return the rescaled `model` as a proto, with metadata that marks it as safe to run in FP16."""
    proto = convert_to_proto(model)
    set_metadata(proto, rescaled="for FP16")
    return proto

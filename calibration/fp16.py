"""FP16 quantization: rescale the activations into the FP16 range, then cast the model."""

from collections.abc import Sequence

import onnx

from edgekit.calibration.preparation import create_calibration_dataset, finalize_model, rescale_model
from edgekit.calibration.step_cache import StepCache
from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16
from edgekit.core.images import ImageSource


def quantize_fp16(proto: onnx.ModelProto, image_paths: Sequence[ImageSource]) -> onnx.ModelProto:
    """Return an FP16 copy of the fp32 model `proto`, rescaled to its activation ranges on `image_paths`."""
    model, _ = rescale_model(proto, create_calibration_dataset(proto, image_paths), equalize=False, cache=StepCache())
    return convert_to_fp16(finalize_model(model))

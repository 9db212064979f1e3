import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import compute_rms, create_detector, modify_initializers

from edgekit import InputError
from edgekit.calibration.fp16 import quantize_fp16
from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16, emulate_fp16_rounding


def run_emulated_fp16(model, image):
    return create_detector(emulate_fp16_rounding(model), "onnxruntime-literal")(image)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The reference Sigmoid overflows in a branch that it discards.
def test_quantize_fp16_avoids_overflow_of_plain_cast(fp32_model, calibration_paths):
    amplified_model = modify_initializers(fp32_model, "block1_1.conv1.weight", lambda weights: weights * 2**15)
    amplified_model = modify_initializers(amplified_model, "block1_1.conv2.weight", lambda weights: weights / 2**15)
    image = np.repeat(np.uint8(np.indices((40, 40)).sum(axis=0) // 4 % 2 * 255)[..., None], 3, axis=2)
    expected, fp16_model = create_detector(fp32_model)(image), quantize_fp16(amplified_model, calibration_paths)
    with pytest.raises(InputError, match="NaN"):
        run_emulated_fp16(convert_to_fp16(amplified_model), image)
    assert compute_rms(run_emulated_fp16(fp16_model, image), expected) < 0.01
    # ONNX's reference evaluator computes in NumPy's float16, so it checks the result without emulation.
    assert compute_rms(ReferenceEvaluator(fp16_model).run(None, {"image": image[None]})[0][0, 0], expected) < 0.01

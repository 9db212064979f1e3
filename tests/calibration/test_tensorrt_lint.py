import numpy as np
import onnx
import pytest
from support import modify_initializers

from edgekit.calibration.tensorrt_lint import lint_model
from edgekit.core.optional_imports import import_optional


@pytest.mark.parametrize(
    "initializer_name, modify_array, expected_message",
    [
        ("block1_1.zero", lambda zero_point: zero_point + 3, "zero point"),
        ("block1_1.scale", lambda scale: scale * 0, "positive"),
        ("block1_1.scale", lambda scale: np.repeat(scale, 16), "one scale"),
        ("block2_1.pool.scale", lambda scale: scale * 2, "scales of a MaxPool"),
    ],
)
def test_lint_model_reports_violation(int8_model, initializer_name, modify_array, expected_message):
    violations = lint_model(modify_initializers(int8_model, initializer_name, modify_array))
    assert any(expected_message in violation for violation in violations)


def test_lint_model_rejects_default_onnxruntime_quantization(fp32_model, synthetic_image, tmp_path):
    quantization, feeds = import_optional("onnxruntime.quantization"), iter([{"image": synthetic_image[None]}])

    class SingleImageReader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(fp32_model, tmp_path / "quantized.onnx", SingleImageReader())
    violations = " ".join(lint_model(onnx.load(tmp_path / "quantized.onnx")))
    assert "bias must be float" in violations
    assert "zero point" in violations

from pathlib import Path

import pytest

from edgekit.core.model_kind import get_model_kind


@pytest.mark.parametrize(
    "name, expected_kind",
    [
        ("model.int8.onnx", "onnx"),
        ("MODEL.ONNX", "onnx"),
        ("model.plan", "engine"),
        ("model.engine", "engine"),
        ("model.onnx.trt", "engine"),
        ("model.pth", "checkpoint"),
        ("models.onnx/pidinet", "checkpoint"),
    ],
)
def test_get_model_kind_uses_last_suffix(name, expected_kind):
    assert get_model_kind(name) == get_model_kind(Path(name)) == expected_kind

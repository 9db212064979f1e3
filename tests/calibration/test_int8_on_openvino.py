import numpy as np
import pytest
from support import compute_rms, create_detector

from edgekit.core.optional_imports import import_optional
from edgekit.deploy.runtimes.openvino_rewrites import adapt_for_openvino


def test_adapt_for_openvino_preserves_int8_output(int8_model, synthetic_image):
    adapted_model = adapt_for_openvino(int8_model)
    assert {"Clip", "Squeeze", "Max", "MaxPool"} <= {node.op_type for node in adapted_model.graph.node}
    assert not any(node.name == "block3_1.pool.q" for node in adapted_model.graph.node)
    actual, expected = (
        create_detector(model, "onnxruntime-literal")(synthetic_image) for model in (adapted_model, int8_model)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("height, width", [(90, 110), (43, 57), (8, 9)])
def test_sliced_max_pool_matches_native_max_pool(int8_model, synthetic_image, monkeypatch, height, width):
    image = synthetic_image[:height, :width]
    actual = create_detector(int8_model, "openvino")(image)
    monkeypatch.setattr("edgekit.deploy.runtimes.openvino_rewrites.POOL_LANES", 1)
    assert compute_rms(actual, create_detector(int8_model, "openvino")(image)) < 0.002


def test_openvino_runs_quantized_layers_on_integer_kernels(int8_model):
    core = import_optional("openvino").Core()
    model = core.read_model(adapt_for_openvino(int8_model).SerializeToString())
    model.reshape([1, 64, 64, 3])
    runtime_infos = [node.get_rt_info() for node in core.compile_model(model, "CPU").get_runtime_model().get_ops()]
    conv_precisions = [
        info["runtimePrecision"].astype(str)
        for info in runtime_infos
        if ".copy" not in info["originalLayersNames"].astype(str) and info["layerType"].astype(str) == "Convolution"
    ]
    quantized_count = sum(node.op_type == "Conv" and node.input[1].endswith(".dq") for node in int8_model.graph.node)
    assert sum(precision in ("u8", "i8") for precision in conv_precisions) == quantized_count > 50

import onnx
from support import compute_rms, create_detector

from edgekit.calibration.int8 import quantize_int8
from edgekit.calibration.tensorrt_lint import lint_model
from edgekit.calibration.transforms.fp16_conversion import convert_to_fp16, emulate_fp16_rounding


def get_conv_names(model, is_quantized):
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    return [node.name for node in convolutions if node.input[1].endswith(".dq") == is_quantized]


def test_int8_model_matches_fp32_on_cpu_runtimes(fp32_model, int8_model, synthetic_image):
    expected = create_detector(fp32_model)(synthetic_image)
    for runtime in ("openvino", "onnxruntime", "onnxruntime-literal"):
        assert 0 < compute_rms(create_detector(int8_model, runtime)(synthetic_image), expected) < 0.02
    assert int8_model.opset_import[0].version == 13  # The highest opset that TensorRT 8.2 supports.
    mixed_precision_model = convert_to_fp16(int8_model)
    assert lint_model(int8_model) == lint_model(mixed_precision_model) == []
    detect = create_detector(emulate_fp16_rounding(mixed_precision_model), "onnxruntime-literal")
    assert compute_rms(detect(synthetic_image), expected) < 0.02


def test_quantize_int8_supports_other_architectures(run_cli, hed_model, calibration_paths, synthetic_image):
    onnx.save(hed_model, "hed.onnx")
    run_cli("quantize", "hed.onnx", "--int8", "--no-check", "--calibration", calibration_paths[0].parent)
    model = onnx.load("model.int8.onnx")
    assert len(get_conv_names(model, is_quantized=True)) == 4
    actual = create_detector(model, "openvino")(synthetic_image)
    assert compute_rms(actual, create_detector(hed_model)(synthetic_image)) < 0.01


def test_quantize_int8_minimizes_float_fallback(fp32_model, calibration_paths):
    def meets_budget(model):
        return sum(name.startswith("block") for name in get_conv_names(model, is_quantized=False)) >= 4

    result = quantize_int8(fp32_model, calibration_paths, "max", ["block4_4.conv2"], meets_budget)
    assert result.float_layers[0] == "block4_4.conv2"
    # A float pointwise layer also makes its depthwise layer float, so the count can exceed the minimum by one.
    assert sum(name.startswith("block") for name in result.float_layers) in (4, 5)
    assert list(result.sensitivity.values()) == sorted(result.sensitivity.values(), reverse=True)
    assert lint_model(result.model) == []


def test_quantize_int8_keeps_depthwise_producer_of_float_layer_in_float(fp32_model, calibration_paths):
    result = quantize_int8(fp32_model, calibration_paths, "max", ["block2_2.conv2"])
    actual = [name for name in get_conv_names(result.model, is_quantized=False) if "block2" in name]
    assert actual == sorted(result.float_layers) == ["block2_2.conv1", "block2_2.conv2"]

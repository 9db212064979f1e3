"""The low-rank switch, the fallback and resuming, on a chain of convolutions with one compressible bottleneck."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgekit.calibration import calibrated_graph, int8, preparation
from edgekit.calibration.int8 import quantize_int8

LAYER_COUNT = 9


@pytest.fixture
def quantize(calibration_paths, monkeypatch):
    monkeypatch.setattr("edgekit.calibration.analysis.observers.CROP_SIZE", 24)
    monkeypatch.setattr("edgekit.calibration.int8.SEARCH_PIXELS", 600)
    hidden_layers = "\n".join(
        f"[c{index}] c{index} = Conv (r{index - 1}, w{index}) r{index} = Relu (c{index})"
        for index in range(2, LAYER_COUNT)
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        chain (uint8[n, h, w, 3] pixels) => (float[n, 1, h, w] edge_map) {{
            floats = Cast <to = 1> (pixels)
            x = Transpose <perm = [0, 3, 1, 2]> (floats)
            [c0] c0 = Conv (x, w0)
            [c1] c1 = Conv (c0, w1)
            r1 = Relu (c1)
            {hidden_layers}
            [head] edge_map = Conv (r{LAYER_COUNT - 1}, w{LAYER_COUNT})
        }}""")
    rng = np.random.default_rng(0)
    for index, shape in enumerate([(16, 3), *[(16, 16)] * (LAYER_COUNT - 1), (1, 16)]):
        weights = rng.normal(size=(*shape, 1, 1)) / (3 if index else 255)
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), f"w{index}"))
    return lambda **options: quantize_int8(model, calibration_paths[:2], **options)


def is_compressed(model):
    return next(tensor for tensor in model.graph.initializer if tensor.name == "w0").dims[0] < 16


def count_int8_layers(model):
    return sum(node.op_type == "Conv" and node.input[1].endswith(".dq") for node in model.graph.node)


@pytest.mark.parametrize(
    "low_rank, is_compression_accepted, min_float_count, expected_float_count, expected_score_count",
    [
        (True, True, 0, 0, 1),
        (False, True, 0, 0, 1),
        (True, False, 0, 0, 2),
        (True, False, 1, 1, 5),
        (False, True, 3, 3, 4),
        (False, True, 4, 4, 4),
        (True, True, 5, 0, 3),  # More than half of the nine INT8 layers.
    ],
)
def test_fallback_undoes_compression_then_adds_float_layers(
    quantize, low_rank, is_compression_accepted, min_float_count, expected_float_count, expected_score_count
):
    scored_models = []

    def meets_budget(model):
        scored_models.append(model.SerializeToString())
        has_enough_float_layers = LAYER_COUNT - count_int8_layers(model) >= min_float_count
        return has_enough_float_layers and (is_compression_accepted or not is_compressed(model))

    result = quantize(method="max", meets_budget=meets_budget, low_rank=low_rank)
    expects_compression = low_rank and is_compression_accepted and not min_float_count
    assert is_compressed(result.model) == (result.low_rank.mac_fraction < 1) == expects_compression
    assert result.low_rank.widths == ({"c0": 8} if expects_compression else {})
    assert len(result.float_layers) == LAYER_COUNT - count_int8_layers(result.model) == expected_float_count
    assert len(scored_models) == len(set(scored_models)) == expected_score_count
    assert result.model.SerializeToString() in scored_models


def test_interrupted_calibration_resumes_and_recomputes_corrupt_entries(quantize, tmp_path, monkeypatch):
    completed_steps, interrupt_index = [], None

    def record_calls(module, name):
        function = getattr(module, name)

        def run_step(*arguments):
            if len(completed_steps) == interrupt_index:
                raise KeyboardInterrupt
            completed_steps.append(name)
            return function(*arguments)

        monkeypatch.setattr(module, name, run_step)

    record_calls(int8, "compress_low_rank")
    record_calls(preparation, "collect_channel_amax")
    record_calls(calibrated_graph, "collect_histograms")
    record_calls(calibrated_graph, "search_clip_value")
    options = {"meets_budget": lambda model: not is_compressed(model)}  # Both graphs are calibrated.
    expected, expected_steps = quantize(**options), completed_steps.copy()

    completed_steps.clear()
    for interrupt_index in (1, 2, 5, len(expected_steps) - 2):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            quantize(**options, cache_directory=tmp_path)
    interrupt_index = None
    resumed = quantize(**options, cache_directory=tmp_path)
    assert resumed.model.SerializeToString() == expected.model.SerializeToString()
    assert (resumed, completed_steps) == (expected, expected_steps)

    completed_steps.clear()
    paths = sorted(path for path in tmp_path.rglob("*") if path.is_file())[::2]
    for index, path in enumerate(paths):
        content = path.read_bytes()
        path.write_bytes([b"", content[:-1], content[:65] + content[65:].replace(b"0", b"1")][index % 3])
    assert quantize(**options, cache_directory=tmp_path) == expected
    assert len(completed_steps) == len(paths)

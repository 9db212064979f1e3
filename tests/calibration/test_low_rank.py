import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import create_detector

from edgekit.calibration.transforms.low_rank import compress_low_rank


@pytest.mark.parametrize(
    "rank, excluded_layers, expected_widths", [(8, [], [8]), (12, [], [16]), (24, [], []), (8, ["c2"], [])]
)
def test_compress_low_rank_reduces_width_to_aligned_rank(rank, excluded_layers, expected_widths, synthetic_image):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        bottleneck (uint8[n, h, w, 3] pixels) => (float[n, 1, h, w] edge_map) {
            floats = Cast <to = 1> (pixels)
            x = Transpose <perm = [0, 3, 1, 2]> (floats)
            [c1] c1 = Conv <pads = [2, 2, 2, 2]> (x, w1, b1)
            [c2] c2 = Conv <pads = [1, 1, 1, 1]> (c1, w2)
            r2 = Relu (c2)
            [c3] edge_map = Conv (r2, w3)
        }""")
    rng = np.random.default_rng(rank)
    low_rank_matrix = rng.normal(size=(24, rank)) @ rng.normal(size=(rank, 76)) / 5000
    initializers = {
        "w1": low_rank_matrix[:, 1:].reshape(24, 3, 5, 5),
        "b1": low_rank_matrix[:, 0],
        "w2": rng.normal(size=(24, 24, 3, 3)),
        "w3": np.full((1, 24, 1, 1), 0.02),
    }
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    crops = [rng.integers(256, size=(1, 32, 32, 3), dtype=np.uint8)]
    compressed_model, result = compress_low_rank(model, crops, excluded_layers)
    assert list(result.widths.values()) == expected_widths
    assert result.mac_fraction == pytest.approx(min(expected_widths, default=24) / 24, abs=0.01)
    # The output is not a probability, so the runners are called directly.
    actual, expected = (create_detector(each).runner.run(synthetic_image[None]) for each in (compressed_model, model))
    np.testing.assert_allclose(actual, expected, atol=1e-2, rtol=1e-3)

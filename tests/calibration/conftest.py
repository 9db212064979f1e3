import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgekit.datasets.synthetic import make_synthetic_sample


@pytest.fixture(scope="session")
def synthetic_image():
    return make_synthetic_sample(7, 90, 110)[0]


@pytest.fixture
def calibration_paths(synthetic_dataset, monkeypatch):
    """The paths of the training images. The crop counts are reduced for speed."""
    monkeypatch.setattr("edgekit.calibration.int8.SEARCH_PIXELS", 60_000)
    monkeypatch.setattr("edgekit.calibration.analysis.observers.MIN_CROPS", 1)
    return sorted((synthetic_dataset / "images/train").iterdir())


@pytest.fixture
def hed_model():
    """A HED-like model with side outputs, unaligned channel counts, an all-zero channel and a subnormal channel."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        hed (uint8[n, h, w, 3] pixels) => (float[n, 1, h, w] edge_map) {
            floats = Cast <to = 1> (pixels)
            x = Transpose <perm = [0, 3, 1, 2]> (floats)
            c1 = Conv <pads = [1, 1, 1, 1]> (x, w1)
            r1 = Relu (c1)
            c2 = Conv <pads = [1, 1, 1, 1]> (r1, w2, b2)
            r2 = Relu (c2)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r2)
            c3 = Conv <pads = [1, 1, 1, 1]> (pooled, w3)
            r3 = Relu (c3)
            side1 = Conv (r2, side1_weight)
            side2 = Conv (r3, side2_weight)
            sizes = Shape (side1)
            upsampled = Resize <mode = "linear"> (side2, , , sizes)
            side_outputs = Concat <axis = 1> (side1, upsampled)
            logits = Conv (side_outputs, fusion_weight, fusion_bias)
            edge_map = Sigmoid (logits)
        }""")
    rng = np.random.default_rng(0)
    stem_weights = rng.normal(size=(20, 3, 3, 3)) / 150
    stem_weights -= stem_weights.mean(axis=(2, 3), keepdims=True)
    hidden_weights = (rng.random((20, 20, 3, 3)) - 0.3) / 25
    hidden_weights[0], hidden_weights[1] = 0, 1e-40
    initializers = {
        "w1": stem_weights,
        "w2": hidden_weights,
        "b2": np.zeros(20),
        "w3": hidden_weights,
        "fusion_weight": np.ones((1, 2, 1, 1)),
        "side1_weight": np.full((1, 20, 1, 1), 0.4),
        "side2_weight": np.full((1, 20, 1, 1), 0.4),
        "fusion_bias": np.full(1, -3),
    }
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    return model

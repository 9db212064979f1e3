import numpy as np
import pytest
from fakes.fake_runner import FakeRunner
from hypothesis import given
from hypothesis import strategies as st

from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.deploy import EdgeDetector
from edgekit.deploy.tiling import run_tiled


@given(st.integers(1, 700), st.integers(1, 40), st.integers(8, 300))
def test_run_tiled_reconstructs_image_from_tiles_of_one_size(height, width, max_side):
    image, tile_shapes = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8), set()

    def get_red_channel(tile):
        tile_shapes.add(tile.shape)
        return tile[..., 0] / np.float32(255)

    np.testing.assert_allclose(run_tiled(get_red_channel, image, (max_side, max_side)), image[..., 0] / 255, atol=1e-5)
    assert len(tile_shapes) == 1 and max(tile_shapes.pop()[:2]) <= max_side


def test_tiled_inference_approximates_untiled(quantized_workspace):
    image, detector = make_synthetic_sample(1, 400, 1280)[0], EdgeDetector(quantized_workspace / "model.onnx")
    untiled_edges = detector(image)
    detector.runner.tile_size = 600
    assert 0 < np.abs(detector(image) - untiled_edges).max() < 0.05


@pytest.mark.parametrize("shape", [(1, 5000), (5000, 1), (3, 1500), (400, 1, 1), (90, 90)])
def test_inference_size_follows_tile_size_for_any_shape(shape):
    images, runner = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), FakeRunner()
    runner.tile_size = 64
    np.testing.assert_allclose(EdgeDetector(runner)(images), images[..., 0] / 255, atol=1e-5)
    assert max(map(np.prod, runner.input_shapes)) <= 1.35 * 64**2


@pytest.mark.parametrize("model_shape", [(None, 32, None), (None, None, 32)])
def test_model_with_one_fixed_side_is_tiled(model_shape):
    runner = FakeRunner(shape=model_shape)
    assert EdgeDetector(runner)(np.zeros((50, 50, 3), np.uint8)).shape == (50, 50)
    assert {shape[model_shape.index(32)] for shape in runner.input_shapes} == {32}

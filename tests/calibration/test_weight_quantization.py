import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgekit.calibration.transforms.weight_quantization import clip_weights, quantize_weights


@given(st.integers(0, 1000), st.integers(1, 9), st.booleans())
def test_quantize_weights_preserves_zero_kernel_sums(seed, input_channels, limit_pair_sums):
    weights = np.random.default_rng(seed).normal(size=(4, input_channels, 3, 3))
    weights -= weights.mean(axis=(2, 3), keepdims=True)
    weights[0] *= 1e-40
    quantized_weights, scales = quantize_weights(weights, limit_pair_sums)
    levels = np.rint(quantized_weights / scales[:, None, None, None])
    assert np.abs(levels).max() <= 127
    assert not levels.sum(axis=(2, 3)).any()
    assert (np.abs(quantized_weights - weights) <= scales[:, None, None, None]).all()
    assert np.array_equal(scales, scales.astype(np.float16))
    if limit_pair_sums:
        assert 255 * np.abs(np.add.reduceat(levels, range(0, input_channels, 2), axis=1)).max() <= 2**15 - 1


def test_clip_weights_clips_outlier_only_on_low_amax_input():
    weights = np.random.default_rng(0).normal(size=(3, 20, 1, 1))
    weights[:, 0] = 500
    input_amax = np.ones((1, 20, 1, 1))
    assert clip_weights(weights, input_amax).max() == 500
    input_amax[0, 0] = 1e-6
    quantized_weights, _ = quantize_weights(clip_weights(weights, input_amax), limit_pair_sums=False)
    assert np.abs(quantized_weights - weights)[:, 1:].max() < 0.05

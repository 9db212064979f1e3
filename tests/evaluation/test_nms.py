import numpy as np

from edgekit.evaluation.nms import apply_nms


def test_apply_nms_keeps_maxima_and_fades_border():
    rows, columns = np.indices((60, 60))
    distance = np.abs(rows - 0.4 * columns - 15)
    maxima = apply_nms(np.exp(-(distance**2) / 8).astype(np.float32))
    assert distance[maxima > 10].max() < 1
    assert maxima[:, 5:-5].max(axis=0).min() > 200
    assert not maxima[:, [0, -1]].any()


def test_apply_nms_without_benchmark_conventions_thins_axis_aligned_edges_up_to_border():
    ridge = np.tile(np.exp(-((np.arange(30, dtype=np.float32)[:, None] - 12) ** 2) / 8), 40)
    for maxima in (apply_nms(ridge, match_benchmark=False), apply_nms(ridge.T.copy(), match_benchmark=False).T):
        assert set(np.nonzero(maxima > 10)[0]) == {12} and maxima[12].min() == maxima.max() > 200
    assert np.flatnonzero(apply_nms(ridge[:, :1].copy(), match_benchmark=False) > 10).tolist() == [12]

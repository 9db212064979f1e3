import numpy as np

from edgekit.calibration.analysis.calibrators import CALIBRATORS
from edgekit.calibration.analysis.observers import BIN_COUNT, Histogram


def test_calibrators_except_max_clip_outlier():
    magnitudes = np.append(np.abs(np.random.default_rng(0).normal(size=1_000_000)), 40)
    histogram = Histogram(40, np.histogram(magnitudes, BIN_COUNT, (0, 40))[0])
    clip_values = {method: calibrate(histogram) for method, calibrate in CALIBRATORS.items()}
    assert clip_values.pop("max") == 40
    assert all(3 < clip_value < 10 for clip_value in clip_values.values()), clip_values

"""End-to-end latency: from a uint8 image in host memory to its edge map in host memory."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.core.constants import BSDS_SIZE
from edgekit.core.limits import check_image_size
from edgekit.core.progress import show_progress
from edgekit.core.types import UInt8Array
from edgekit.deploy.detector import EdgeDetector

WARM_UP_SECONDS = 0.2
ROUND_COUNT = 10  # Each round runs every call at least once.


@dataclass(frozen=True)
class Latency:
    """Percentiles in milliseconds. Each is a measured value, never an interpolated one."""

    median: float
    p90: float
    p99: float
    runs: int

    @classmethod
    def from_seconds(cls, durations: Sequence[float]) -> "Latency":
        median, p90, p99 = (1000 * np.quantile(durations, [0.5, 0.9, 0.99], method="inverted_cdf")).tolist()
        return cls(median, p90, p99, len(durations))


def make_random_input(detector: EdgeDetector, size: tuple[int, int] | None = None, batch_size: int = 1) -> UInt8Array:
    """Return a seeded N×H×W×3 batch. `size` defaults to `BSDS_SIZE`, clamped to the model's shape range."""
    limits = zip(detector.runner.min_shape[1:], BSDS_SIZE, detector.runner.max_shape[1:], strict=True)
    height, width = size or (
        min(max(minimum or 0, default), maximum or default) for minimum, default, maximum in limits
    )
    check_image_size(batch_size * height, width, "The image" if batch_size == 1 else "The vertically stacked batch")
    return np.random.default_rng(0).integers(256, size=(batch_size, height, width, 3), dtype=np.uint8)


def time_calls(calls: Sequence[Callable[[], object]], seconds: float) -> list[Latency]:
    """Time each call for about `seconds`. They are interleaved, so drift in machine speed affects all equally."""
    for call in calls:
        call()
        _measure_durations(call, WARM_UP_SECONDS)
    durations: list[list[float]] = [[] for _ in calls]
    with show_progress("Benchmarking", ROUND_COUNT) as report_progress:
        for round_index in range(ROUND_COUNT):
            for call, call_durations in zip(calls, durations, strict=True):
                call_durations += _measure_durations(call, seconds / ROUND_COUNT)
            report_progress(round_index + 1)
    return [Latency.from_seconds(call_durations) for call_durations in durations]


def _measure_durations(call: Callable[[], object], seconds: float) -> list[float]:
    """Repeat `call` for `seconds`, at least once, and return the duration of each repetition in seconds."""
    timestamps = [time.perf_counter()]
    while len(timestamps) == 1 or timestamps[-1] - timestamps[0] < seconds:
        call()
        timestamps.append(time.perf_counter())
    durations: list[float] = np.diff(timestamps).tolist()
    return durations

"""Interleaved benchmarks of several models, with per-layer profiles and warnings about the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgekit.core.types import UInt8Array
from edgekit.deploy.benchmark.sensors import SensorReading, monitor_sensors
from edgekit.deploy.benchmark.timing import Latency, make_random_input, time_calls
from edgekit.deploy.detector import EdgeDetector
from edgekit.deploy.runtimes.base import DeviceTimes, LayerTiming

PROFILE_RUN_COUNT = 10
MAX_COMPUTE_VARIATION = 0.025  # trtexec's limit on the coefficient of variation of the compute time
MAX_P90_RATIO = 1.15  # Relative to the median. It applies to runtimes without device times.
MIN_INT8_SPEEDUP = 1.03  # Relative to FP16


@dataclass(frozen=True)
class BenchmarkResult:
    """The measurements of one model at one input shape. The field names are the keys of the JSON output."""

    model: str
    runtime: str
    precision: str | None
    shape: tuple[int, ...]
    latency_ms: Latency
    """From host memory to host memory, measured on the host."""
    fps: float
    compute_ms: Latency | None
    """trtexec's GPU Compute Time."""
    device_latency_ms: Latency | None
    """trtexec's Latency: the host-to-device copy, the compute time and the device-to-host copy."""
    device_memory_mb: float | None
    conditions: SensorReading | None
    energy_mj: float | None
    """Per image."""
    noisy: bool
    layers: list[LayerTiming]

    def compute_time_fraction(self, predicate: Callable[[LayerTiming], bool]) -> float:
        """Return the fraction of the profiled time that is spent in layers that satisfy `predicate`."""
        total_ms = sum(layer.ms for layer in self.layers)
        return sum(layer.ms for layer in self.layers if predicate(layer)) / (total_ms or 1)

    @property
    def reformat_fraction(self) -> float:
        return self.compute_time_fraction(lambda layer: layer.is_reformat)


def run_benchmark(
    detectors: Sequence[tuple[str, EdgeDetector]],
    size: tuple[int, int] | None = None,
    batch_sizes: Sequence[int] = (1,),
    seconds: float = 3,
    profile_layers: bool = False,
) -> list[BenchmarkResult]:
    """Return a result for each batch size and named detector, each timed for about `seconds`.

    An INT8 model that is no faster than an FP16 model is profiled even without `profile_layers`.
    """
    cases = [
        (name, detector, make_random_input(detector, size, batch_size))
        for batch_size in batch_sizes
        for name, detector in detectors
    ]
    device_times: list[list[DeviceTimes]] = [[] for _ in cases]

    def run_case(index: int) -> None:
        _, detector, images = cases[index]
        sensor_log.active_case = index
        detector(images)
        if times := detector.runner.get_device_times():
            device_times[index].append(times)

    with monitor_sensors() as sensor_log:
        latencies = time_calls([partial(run_case, index) for index in range(len(cases))], seconds)

    results = [
        _create_result(*case, latencies[index], device_times[index], sensor_log.summarize_case(index))
        for index, case in enumerate(cases)
    ]
    for result, (_, detector, images) in zip(results, cases, strict=True):
        if profile_layers or _find_faster_fp16(result, results):
            result.layers.extend(_profile_detector(detector, images))
    return results


def collect_warnings(results: Sequence[BenchmarkResult]) -> Iterator[str]:
    """Yield a message for noisy timings, for throttling, and for an INT8 model that is no faster than FP16."""
    for result in results:
        label = f"{result.model} at batch size {result.shape[0]}"
        if result.noisy:
            yield (
                f"The timings of {label} are noisy. "
                "Stop other processes; on a Jetson, lock the clocks with `jetson_clocks`."
            )
        if result.conditions and result.conditions.throttled:
            yield f"The GPU was throttled by a thermal or power limit while {label} ran, which increases its latency."
        if fp16_result := _find_faster_fp16(result, results):
            float_fraction = result.compute_time_fraction(
                lambda layer: not layer.is_reformat and layer.precision != "int8"
            )
            slowest_layers = ", ".join(layer.name for layer in sorted(result.layers, key=lambda layer: -layer.ms)[:3])
            yield (
                f"{label} is no faster than the FP16 {fp16_result.model}, so prefer FP16 on this device. It spends "
                f"{result.reformat_fraction:.0%} of its time on reformats and {float_fraction:.0%} in float layers. "
                f"The slowest layers are {slowest_layers}."
            )


def _create_result(
    name: str,
    detector: EdgeDetector,
    images: UInt8Array,
    latency: Latency,
    device_times: Sequence[DeviceTimes],
    reading: SensorReading | None,
) -> BenchmarkResult:
    runner = detector.runner
    # The first entries are from the warm-up. For a tiled or split input, each covers only the last inference.
    timed_runs = device_times[-latency.runs :] if detector.accepts_shape(images.shape) else []
    device_seconds = np.array(timed_runs).reshape(-1, 3) / 1000
    compute_seconds, fps = device_seconds[:, 1], 1000 * len(images) / latency.median
    if timed_runs:
        is_noisy = compute_seconds.std() > MAX_COMPUTE_VARIATION * compute_seconds.mean()
    else:
        is_noisy = latency.p90 > MAX_P90_RATIO * latency.median
    return BenchmarkResult(
        model=name,
        runtime=runner.name,
        precision=runner.precision,
        shape=images.shape[:3],
        latency_ms=latency,
        fps=fps,
        compute_ms=Latency.from_seconds(compute_seconds.tolist()) if timed_runs else None,
        device_latency_ms=Latency.from_seconds(device_seconds.sum(axis=1).tolist()) if timed_runs else None,
        device_memory_mb=runner.device_memory_bytes and runner.device_memory_bytes / 1e6,
        conditions=reading,
        energy_mj=1000 * reading.power_w / fps if reading and reading.power_w else None,
        noisy=bool(is_noisy),
        layers=[],
    )


def _profile_detector(detector: EdgeDetector, images: UInt8Array) -> list[LayerTiming]:
    """Return the layer timings for `images`, or for the default input if `images` would be tiled or padded."""
    if not detector.accepts_shape(images.shape):
        images = make_random_input(detector, batch_size=detector.runner.min_shape[0] or 1)
    return detector.runner.profile_layers(images, PROFILE_RUN_COUNT)


def _find_faster_fp16(result: BenchmarkResult, results: Sequence[BenchmarkResult]) -> BenchmarkResult | None:
    """Return a comparable FP16 result over which the INT8 `result` has less than `MIN_INT8_SPEEDUP`, if any."""

    def get_speed(entry: BenchmarkResult) -> float:
        return 1 / (entry.compute_ms or entry.latency_ms).median

    if result.precision != "int8":
        return None
    expected_key = ("fp16", result.shape, result.runtime)
    for candidate in results:
        is_comparable = (candidate.precision, candidate.shape, candidate.runtime) == expected_key
        if is_comparable and get_speed(result) < MIN_INT8_SPEEDUP * get_speed(candidate):
            return candidate
    return None

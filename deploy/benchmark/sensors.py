"""Power, temperature and clock sampling during a benchmark, from a Jetson's sysfs or from NVML."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from edgekit.core.optional_imports import import_optional, is_installed
from edgekit.deploy.hardware import jetson
from edgekit.deploy.hardware.gpu import find_gpu

SAMPLE_INTERVAL_SECONDS = 0.05
JETSON_THROTTLE_CELSIUS = 95.0
# NVML's throttle reasons: power cap, hardware slowdown, software and hardware thermal slowdown, and power brake.
_THROTTLE_REASON_MASK = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


@dataclass(frozen=True)
class SensorReading:
    """One sample, or the aggregate of several. The field names are the keys of the JSON output."""

    power_w: float | None
    temperature_c: float | None
    clock_mhz: float | None
    max_clock_mhz: float | None
    throttled: bool

    @classmethod
    def from_readings(cls, readings: Sequence["SensorReading"]) -> "SensorReading":
        """Return the mean power and clock, and the maximum of the other fields."""

        def reduce_field(name: str, reduction: Callable[[list[float]], float]) -> float | None:
            values = [value for reading in readings if (value := getattr(reading, name)) is not None]
            return reduction(values) if values else None

        return cls(
            reduce_field("power_w", fmean),
            reduce_field("temperature_c", max),
            reduce_field("clock_mhz", fmean),
            reduce_field("max_clock_mhz", max),
            any(reading.throttled for reading in readings),
        )


@dataclass
class SensorLog:
    """Readings, grouped by the index of the benchmark case that was active when each was sampled."""

    active_case: int | None = None
    readings: dict[int | None, list[SensorReading]] = field(default_factory=lambda: defaultdict(list))

    def summarize_case(self, index: int) -> SensorReading | None:
        return SensorReading.from_readings(self.readings[index]) if self.readings[index] else None


@contextmanager
def monitor_sensors() -> Iterator[SensorLog]:
    """Yield a log that a background thread appends to. It stays empty on a machine without sensors."""
    sensor_log, stop_event = SensorLog(), threading.Event()

    def poll_sensors(read_sensors: Callable[[], SensorReading]) -> None:
        while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            sensor_log.readings[sensor_log.active_case].append(read_sensors())

    with open_sensors() as read_sensors:
        thread = threading.Thread(target=poll_sensors, args=(read_sensors,), daemon=True)
        if read_sensors:
            thread.start()
        try:
            yield sensor_log
        finally:
            stop_event.set()
            if read_sensors:
                thread.join()


@contextmanager
def open_sensors() -> Iterator[Callable[[], SensorReading] | None]:
    """Yield a function that returns one reading, or None if no sensors are available."""
    if jetson.find_board():  # NVML initializes on an Orin, but supports none of these queries.
        yield _read_jetson_sensors
        return
    gpu = find_gpu()
    if gpu is None or not is_installed("pynvml"):
        yield None
        return
    nvml = import_optional("pynvml")
    with ExitStack() as stack:
        read_sensors = None
        with suppress(nvml.NVMLError):
            nvml.nvmlInit()
            stack.callback(nvml.nvmlShutdown)
            # NVML's device indices differ from CUDA's, so the PCI bus ID identifies the device.
            read_sensors = partial(_read_nvml_sensors, nvml, nvml.nvmlDeviceGetHandleByPciBusId(gpu.pci_bus_id))
        yield read_sensors


def _read_jetson_sensors() -> SensorReading:
    temperature = jetson.read_temperature_celsius()
    is_throttled = temperature is not None and temperature >= JETSON_THROTTLE_CELSIUS
    return SensorReading(jetson.read_power_watts(), temperature, *jetson.read_gpu_clocks_mhz(), is_throttled)


def _read_nvml_sensors(nvml: Any, device: Any) -> SensorReading:
    def query_device(metric: str, *arguments: int) -> Any:
        try:
            return getattr(nvml, f"nvmlDeviceGet{metric}")(device, *arguments)
        except nvml.NVMLError:
            return None

    milliwatts = query_device("PowerUsage")
    return SensorReading(
        milliwatts and milliwatts / 1000,
        query_device("Temperature", nvml.NVML_TEMPERATURE_GPU),
        query_device("ClockInfo", nvml.NVML_CLOCK_SM),
        query_device("MaxClockInfo", nvml.NVML_CLOCK_SM),
        bool((query_device("CurrentClocksThrottleReasons") or 0) & _THROTTLE_REASON_MASK),
    )

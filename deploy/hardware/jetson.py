"""Jetson identification and sensors, from sysfs. Access is read-only: writing to a power monitor can damage a board."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

FILESYSTEM_ROOT = Path("/")
_JETPACK_BY_L4T_MAJOR = {32: "4", 34: "5", 35: "5", 36: "6", 38: "7", 39: "7"}
# Most boards measure their total input power on one rail. On AGX boards, it is the sum of all non-excluded rails.
_TOTAL_POWER_RAILS = ("VIN", "VDD_IN", "POM_5V_IN")
_EXCLUDED_RAILS = ("NC", "VDDQ_VDD2_1V8AO")


@dataclass(frozen=True)
class Board:
    model: str
    l4t: str
    jetpack: str | None


def find_board() -> Board | None:
    """Return None if this machine is not a Jetson."""
    release = re.search(r"R(\d+).*?REVISION: *([\d.]+)", _read_text(FILESYSTEM_ROOT / "etc/nv_tegra_release"))
    if not release:
        return None
    model = _read_text(FILESYSTEM_ROOT / "proc/device-tree/model") or "Jetson"
    return Board(model, f"{release[1]}.{release[2]}", _JETPACK_BY_L4T_MAJOR.get(int(release[1])))


def read_power_watts() -> float | None:
    """Return the board's total input power, or None if no power monitor is readable."""
    rail_watts = {}
    for label_path in FILESYSTEM_ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):
        millivolts, milliamperes = (
            _read_number(label_path.with_name(f"{prefix}{label_path.name[2]}_input")) for prefix in ("in", "curr")
        )
        if millivolts is not None and milliamperes is not None:
            rail_watts[_read_text(label_path)] = millivolts * milliamperes / 1e6
    for label_path in FILESYSTEM_ROOT.glob("sys/bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_[012]"):
        if (milliwatts := _read_number(label_path.with_name(f"in_power{label_path.name[-1]}_input"))) is not None:
            rail_watts[_read_text(label_path)] = milliwatts / 1e3
    for path in FILESYSTEM_ROOT.glob("sys/bus/i2c/drivers/ina238/*/hwmon/hwmon*/power1_input"):
        if (microwatts := _read_number(path)) is not None:
            rail_watts["VIN"] = microwatts / 1e6
    for name in _TOTAL_POWER_RAILS:
        if name in rail_watts:
            return rail_watts[name]
    component_watts = [watts for name, watts in rail_watts.items() if name not in _EXCLUDED_RAILS]
    return sum(component_watts) if component_watts else None


def read_temperature_celsius() -> float | None:
    """Return the maximum over the thermal zones, or None if none is readable."""
    # The PMIC zone always reports 50 or 100 °C. A powered-off zone is unreadable, or reports -256 °C.
    zones = FILESYSTEM_ROOT.glob("sys/class/thermal/thermal_zone*")
    millidegrees = [_read_number(zone / "temp") for zone in zones if "PMIC" not in _read_text(zone / "type")]
    return max((value / 1000 for value in millidegrees if value is not None and value > -200_000), default=None)


def read_gpu_clocks_mhz() -> tuple[float | None, float | None]:
    """Return the current GPU clock and the maximum that the power mode allows."""
    for device in FILESYSTEM_ROOT.glob("sys/class/devfreq/*"):
        # Thor's compute clock is gpu-gpc-0. Its gpu-nvd-0 is the clock of the video engines.
        if re.search(r"gpu$|gpu-gpc|g[apv]1[01]b", device.name):
            current_hz, max_hz = (_read_number(device / name) for name in ("cur_freq", "max_freq"))
            return current_hz and current_hz / 1e6, max_hz and max_hz / 1e6
    return None, None


def has_offline_cores() -> bool:
    """Return whether this is a Jetson whose power mode has CPU cores switched off."""
    online, present = (_read_text(FILESYSTEM_ROOT / "sys/devices/system/cpu" / name) for name in ("online", "present"))
    return find_board() is not None and online != present


def find_csi_sensor_id(camera_index: int) -> int | None:
    """Return the Argus sensor-id of /dev/video`camera_index`, or None if it is not a CSI camera."""
    name_paths = FILESYSTEM_ROOT.glob("sys/class/video4linux/video*/name")
    csi_indices = sorted(int(path.parent.name[5:]) for path in name_paths if _read_text(path).startswith("vi-output"))
    return csi_indices.index(camera_index) if camera_index in csi_indices else None


def get_power_mode() -> str | None:
    """Return the name of the nvpmodel mode. Its number is ambiguous: mode 0 is not the fastest on every board."""
    if not (executable := shutil.which("nvpmodel")):
        return None
    match = re.search(r"Power Mode: *(\S+)", subprocess.run([executable, "-q"], capture_output=True, text=True).stdout)
    return match[1] if match else None


def _read_text(path: Path) -> str:
    try:
        return path.read_text("ascii", "replace").strip("\0\n ")
    except (OSError, TypeError):  # A suspended sensor returns EAGAIN, which Python raises as either type.
        return ""


def _read_number(path: Path) -> float | None:
    text = _read_text(path)
    return float(text) if re.fullmatch(r"-?\d+", text) else None

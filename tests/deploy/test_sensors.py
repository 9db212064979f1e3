"""Sensor readings from a fake sysfs tree for each Jetson family, and from a fake NVML."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from fakes.fake_cuda import FakeDevice, install_fake_libcuda

from edgekit.deploy.benchmark.sensors import SensorReading, open_sensors
from edgekit.deploy.hardware import jetson
from edgekit.deploy.hardware.gpu import Gpu


def make_ina3221_files(address, rails):
    directory, files = f"sys/bus/i2c/drivers/ina3221/{address}/hwmon/hwmon3", {}
    for index, (name, milliamperes) in {**dict(enumerate(rails.items(), 1)), 7: ("sum of shunt voltages", 9)}.items():
        files |= {f"{directory}/in{index}_label": name, f"{directory}/in{index}_input": 5000}
        files[f"{directory}/curr{index}_input"] = milliamperes
    return files


INA3221X_DIRECTORY = "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0"
# The L4T release, JetPack version, GPU devfreq name, expected power in watts and sysfs files of each board.
BOARDS = {
    "Nano": (
        32,
        "4",
        "57000000.gpu",
        4.2,
        {
            f"{INA3221X_DIRECTORY}/rail_name_0": "POM_5V_IN",
            f"{INA3221X_DIRECTORY}/in_power0_input": 4200,
            f"{INA3221X_DIRECTORY}/rail_name_1": "POM_5V_GPU",
            f"{INA3221X_DIRECTORY}/in_power1_input": 900,
        },
    ),
    "Xavier NX": (35, "5", "17000000.gv11b", 6, make_ina3221_files("7-0040", {"VDD_IN": 1200, "VDD_CPU_GPU_CV": 300})),
    "Orin Nano": (
        36,
        "6",
        "17000000.gpu",
        7,
        make_ina3221_files("1-0040", {"VDD_IN": 1400, "VDD_CPU_GPU_CV": 500, "VDD_SOC": 200}),
    ),
    "AGX Orin": (
        35,
        "5",
        "17000000.ga10b",
        20,
        make_ina3221_files("1-0040", {"VDD_GPU_SOC": 2000, "VDD_CPU_CV": 1000, "VIN_SYS_5V0": 1000})
        | make_ina3221_files("1-0041", {"NC": 50, "VDDQ_VDD2_1V8AO": 300}),
    ),
    "Thor": (
        38,
        "7",
        "gpu-gpc-0",
        41,
        make_ina3221_files("2-0040", {"VDD_GPU": 900})
        | {"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/power1_input": 41_000_000}
        | {f"sys/class/devfreq/gpu-nvd-0/{name}": 1_692_000_000 for name in ("cur_freq", "max_freq")},
    ),
}


@pytest.fixture(params=BOARDS)
def board(request, tmp_path, monkeypatch):
    """Install a board's sysfs tree. Return the expected `Board` and power in watts."""
    release, jetpack, gpu_name, watts, files = BOARDS[request.param]
    files = files | {
        "etc/nv_tegra_release": f"# R{release} (release), REVISION: 4.3, GCID: 1, BOARD: generic",
        "proc/device-tree/model": f"NVIDIA Jetson {request.param}\0",
        f"sys/class/devfreq/{gpu_name}/cur_freq": 612_000_000,
        f"sys/class/devfreq/{gpu_name}/max_freq": 918_000_000,
        "sys/class/devfreq/15340000.vic/cur_freq": 1,
    }
    for index, (zone_type, millidegrees) in enumerate(
        {"cpu": 51_500, "cv0": -256_000, "cv1": "", "PMIC-Die": 100_000}.items()
    ):
        files |= {
            f"sys/class/thermal/thermal_zone{index}/{name}": text
            for name, text in (("type", zone_type), ("temp", millidegrees))
        }
    for name, content in files.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(f"{content}\n")
    monkeypatch.setattr(jetson, "FILESYSTEM_ROOT", tmp_path / "root")
    return jetson.Board(f"NVIDIA Jetson {request.param}", f"{release}.4.3", jetpack), watts


@pytest.mark.parametrize("is_reversed", [False, True])
def test_jetson_board_is_identified_and_sensors_are_read(board, is_reversed, monkeypatch):
    original_glob = Path.glob  # The order of a sysfs directory is arbitrary.
    monkeypatch.setattr(Path, "glob", lambda path, pattern: sorted(original_glob(path, pattern), reverse=is_reversed))
    expected_board, expected_watts = board
    assert jetson.find_board() == expected_board
    with open_sensors() as read_sensors:
        assert read_sensors() == SensorReading(pytest.approx(expected_watts), 51.5, 612, 918, False)


@pytest.mark.parametrize("board", ["Orin Nano"], indirect=True)
def test_bench_reports_energy_and_thermal_throttling(run_cli, quantized_workspace, board):
    (jetson.FILESYSTEM_ROOT / "sys/class/thermal/thermal_zone0/temp").write_text("99000")
    result = run_cli("bench", quantized_workspace / "model.onnx", "--size", "64x64", "--seconds", 0.2, "--json").json
    assert result["energy_mj"] == pytest.approx(7 * result["latency_ms"]["median"])
    assert result["conditions"]["throttled"] and any("throttled" in warning for warning in result["remarks"])
    assert "JetPack 6" in run_cli("doctor").stdout


def test_open_sensors_queries_cuda_device_and_shuts_down_nvml(monkeypatch):
    class UnsupportedError(Exception):
        pass

    def raise_unsupported(*_):
        raise UnsupportedError

    calls = []
    nvml = SimpleNamespace(
        NVMLError=UnsupportedError,
        NVML_TEMPERATURE_GPU=0,
        NVML_CLOCK_SM=1,
        nvmlInit=lambda: calls.append("init"),
        nvmlShutdown=lambda: calls.append("shutdown"),
        nvmlDeviceGetHandleByPciBusId=calls.append,
        nvmlDeviceGetPowerUsage=lambda device: 250_000,
        nvmlDeviceGetTemperature=lambda device, sensor: 80,
        nvmlDeviceGetClockInfo=lambda device, clock: 1500,
        nvmlDeviceGetMaxClockInfo=raise_unsupported,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda device: 0x20,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    install_fake_libcuda(monkeypatch, Gpu("Titan RTX", 75, "0000:65:00.0"), FakeDevice())
    with open_sensors() as read_sensors:
        assert read_sensors() == SensorReading(250, 80, 1500, None, True)
    assert calls == ["init", "0000:65:00.0", "shutdown"]

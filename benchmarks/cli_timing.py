"""Wall time and peak memory of an edgekit command in a subprocess."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil


def measure_command(working_directory: Path, *arguments: object) -> tuple[str, str]:
    """Return two table cells: the wall time in seconds, including process startup, and the peak RSS in MB."""
    start_time, peak_rss = time.perf_counter(), 0
    command = [sys.executable, "-m", "edgekit", *map(str, arguments)]
    environment = {**os.environ, "EDGEKIT_CACHE": str(working_directory / "cache")}
    process = psutil.Popen(command, cwd=working_directory, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_rss = max(peak_rss, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return f"{time.perf_counter() - start_time:.2f}", f"{peak_rss / 1e6:.0f}"

"""This machine's hardware and packages."""

import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from edgekit.core.parallel import get_core_count
from edgekit.core.version import __version__
from edgekit.deploy.hardware.gpu import find_gpu
from edgekit.deploy.hardware.jetson import find_board

# Each import name, and the distributions that may provide it.
PACKAGES = {
    "torch": ("torch",),
    "onnx": ("onnx",),
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime"),
    "openvino": ("openvino",),
    "tensorrt": ("tensorrt",),
    "tensorrt_rtx": ("tensorrt-rtx",),
    "pycuda": ("pycuda",),
    "cuda.bindings": ("cuda-bindings",),
    "pynvml": ("nvidia-ml-py",),
}


def get_package_version(name: str) -> str | None:
    """Return the installed version for an import name, without importing it."""
    distributions = (entry for provider in PACKAGES[name] for entry in metadata.distributions(name=provider))
    return next((entry.version for entry in distributions), None)


@cache
def describe_machine() -> dict[str, str]:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo_path.read_text()) if cpuinfo_path.is_file() else None
    board, gpu = find_board(), find_gpu()
    description = {
        "cpu": f"{match[1] if match else platform.processor() or platform.machine()}, {get_core_count()} cores",
        "gpu": gpu and str(gpu),
        "board": board and f"{board.model}, L4T {board.l4t}",
        "python": platform.python_version(),
        "edgekit": __version__,
        **{name: get_package_version(name) for name in PACKAGES},
    }
    return {key: value for key, value in description.items() if value}

"""Imports of optional packages, with their telemetry disabled."""

import importlib
import importlib.util
import os
import sys
from typing import Any

from edgekit.core.errors import MissingError

# Each of these packages sends telemetry on import unless its environment variable is already set.
TELEMETRY_OPT_OUT = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}


def is_installed(name: str) -> bool:
    return sys.modules.get(name) is not None or importlib.util.find_spec(name) is not None


def import_optional(name: str, hint: str = "") -> Any:
    """Return the module `name`, or raise `MissingError` with `hint`, which defaults to a pip command."""
    os.environ.update(TELEMETRY_OPT_OUT)
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingError(
            f"{name} is required and cannot be imported ({error}).", hint or f"Install it with `pip install {name}`."
        ) from error

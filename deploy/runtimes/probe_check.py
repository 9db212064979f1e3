"""Verification of a loaded engine against the probes in its metadata."""

from collections.abc import Iterable

import numpy as np

from edgekit.core.errors import GateError
from edgekit.deploy.engine.probes import Probe
from edgekit.deploy.hardware.gpu import Gpu
from edgekit.deploy.runtimes.base import Runner

PROBE_TOLERANCE = 0.05
"""Maximum RMS error from the source graph's edge map. Rounding makes two correct INT8 runtimes differ by up to 0.02."""


def verify_probes(runner: Runner, probes: Iterable[Probe], gpu: Gpu, build_call: str) -> None:
    """An engine can build without errors and still output zeros, NaN or the result of an incorrect fusion."""
    for probe in probes:
        images, expected = probe.to_arrays()
        rms_error = float(np.sqrt(np.mean((runner.run(images) - expected) ** 2)))
        if not rms_error <= PROBE_TOLERANCE:  # Unlike `>`, this rejects NaN.
            raise GateError(
                f"On the {gpu}, the engine's output for a probe image differs from its source graph's by "
                f"{rms_error:.3f} RMS, but at most {PROBE_TOLERANCE} is expected.",
                f"Rebuild it with {build_call}, or try another precision.",
            )

"""Detection of each layer's PDC kind. The official checkpoints do not store it, and all kinds have the same shape.

1. A weight that multiplies a pixel minus itself gets no gradient, so weight decay reduces it to zero.
   Such zero taps exclude some orders, and imply that θ is 1.
2. The remaining orders are run on a synthetic image with known boundaries. A wrong order yields a blank or saturated
   edge map.
3. θ is continuous, so these runs can only suggest a value. Unless it is 1, the user must specify it.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from edgekit.core.errors import InputError
from edgekit.core.option_names import format_option
from edgekit.evaluation.sanity_check import MIN_CONTRAST, measure_edge_contrast
from edgekit.models.pidinet.config import PDC_LAYERS, VANILLA_KINDS, PiDiNetConfig
from edgekit.models.pidinet.network import PiDiNet

MIN_CONTRAST_RATIO = 0.8  # An order that reaches this fraction of the best contrast cannot be excluded.
CANDIDATE_THETAS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.3)
NAMED_ORDERS = {
    "carv4": "carv" * 4,
    "baseline": "v" * 16,
    **{f"{kind}-v15": kind + "v" * 15 for kind in "car"},
    **{f"{kind}vvv4": (kind + "vvv") * 4 for kind in "car"},
    **{f"{kind * 3}v4": (kind * 3 + "v") * 4 for kind in "car"},
    **{f"{kind}16": kind * 16 for kind in "car"},
}
_KIND_PATTERN = f"[{''.join(VANILLA_KINDS)}]"


def parse_pdc_config(text: str) -> PiDiNetConfig:
    """Return the config for `text`, which is ORDER or ORDER:THETA."""
    name, _, theta = (part.strip() for part in text.lower().replace(",", ".").partition(":"))
    order = NAMED_ORDERS.get(name) or (name[:4] * 4 if re.fullmatch(_KIND_PATTERN * 4 + "4", name) else name)
    if not re.fullmatch(_KIND_PATTERN * 16, order) or not re.fullmatch(r"(1(\.0*)?|0?\.0*[1-9]\d*)?", theta):
        raise InputError(
            f"{format_option('pdc', text)} is not a PDC order. Expected 16 letters from {', '.join(VANILLA_KINDS)}; "
            f"four such letters followed by 4; or one of {', '.join(NAMED_ORDERS)}.",
            "A θ in (0, 1] may follow, as in carv4:0.7.",
        )
    return PiDiNetConfig(order, float(theta or 1))


def detect_pdc_config(state_dict: Mapping[str, Tensor], path: Path) -> PiDiNetConfig:
    """Return the only config under which the weights detect edges, or raise `InputError` that names `path`."""
    kernels = [state_dict[f"{name}.weight"] for name in PDC_LAYERS]
    if any(kernel.shape[-1] == 5 for kernel in kernels):
        return PiDiNetConfig("".join("w" if kernel.shape[-1] == 5 else "v" for kernel in kernels))

    possible_kinds = [_get_possible_kinds(kernel) for kernel in kernels]
    order_names = [name for name, order in NAMED_ORDERS.items() if all(map(str.__contains__, possible_kinds, order))]
    contrasts: dict[str, float] = {}

    def rank_candidates(candidates: list[str]) -> list[str]:
        """Add `candidates` to `contrasts`, and return all entries with sufficient contrast, the highest first."""
        for name in candidates:
            contrasts[name] = measure_edge_contrast(PiDiNet.from_state_dict(state_dict, parse_pdc_config(name)).detect)
        threshold = max(MIN_CONTRAST, MIN_CONTRAST_RATIO * max(contrasts.values(), default=0))
        return sorted((name for name in contrasts if contrasts[name] >= threshold), key=lambda name: -contrasts[name])

    matches = rank_candidates(order_names)
    if all(len(kinds) > 2 for kinds in possible_kinds):  # No tap is zero, so θ may be below 1.
        matches = rank_candidates(
            [f"{name}:{theta}" for name in matches or order_names if name != "baseline" for theta in CANDIDATE_THETAS]
        )
    if len(matches) == 1 and matches[0] in NAMED_ORDERS:
        return parse_pdc_config(matches[0])
    cause = (
        f"has an ambiguous PDC order: the candidates are {', '.join(matches[:8])}"
        if matches
        else "finds no edges under any known PDC order"
    )
    raise InputError(
        f"{path} {cause}.", f"Set {format_option('pdc')} to the order used in training, as ORDER or ORDER:THETA."
    )


def _get_possible_kinds(kernel: Tensor) -> str:
    """Return the kinds that are consistent with the zero taps of an O×I×3×3 `kernel`."""
    tap_amax = kernel.abs().amax(dim=(0, 1)).flatten().numpy()
    zero_taps = np.flatnonzero(tap_amax < 1e-6 * tap_amax.max()).tolist()
    return "r" if zero_taps == [0] else "ca" if zero_taps == [4] else "carv"

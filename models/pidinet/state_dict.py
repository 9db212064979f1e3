"""Extraction of PiDiNet's state dict from the nested, prefixed and additional keys that training tools save."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from edgekit.core.errors import InputError
from edgekit.models.pidinet.config import PDC_LAYERS

_STEM_KEY = f"{PDC_LAYERS[0]}.weight"
_WRAPPER_PATTERN = r"module|_orig_mod|_\w+_module"
"""The attributes of DataParallel, DDP, `torch.compile`, FSDP, activation checkpointing and Lightning's wrappers."""
_STEM_PATTERN = re.compile(rf"(.*){PDC_LAYERS[0]}\.(?:(?:{_WRAPPER_PATTERN})\.)*weight(?:_orig)?")
_MODEL_KEY_PATTERN = re.compile(r"init_block|block\d|dilations|excit|attent|conv_red|classifier")
_COMMON_PREFIX_PATTERN = re.compile(rf"((state_dict|model|model_state_dict|net|params|{_WRAPPER_PATTERN})\.)*")
_COUNTER_NAMES = ("total_ops", "total_params", "n_averaged", "initted")
"""The buffers that thop and weight averaging add to a module."""
_TRAINING_KEY_PATTERN = re.compile(
    r"(^|[._])(optim(izer)?|scheduler|scaler|loss|criterion|metric|teacher|discriminator|ema|epoch|step|rng|best)"
    r"(e?s)?([._]|$)"
)
"""Names of training state, which does not affect inference."""
_UNSUPPORTED_KEYS = {
    r"flat_param(_\d+)?$": ("a flattened FSDP parameter", "Save it with `StateDictType.FULL_STATE_DICT`."),
    r"\.parametrizations\.": (
        "a weight parametrization",
        "Call `torch.nn.utils.parametrize.remove_parametrizations` on the layer, and save the model again.",
    ),
    r"\.weight_u$": ("spectral normalization", "Call `torch.nn.utils.remove_spectral_norm`, and save the model again."),
    r"\.weight_g$": ("weight normalization", "Call `torch.nn.utils.remove_weight_norm`, and save the model again."),
}
"""By key pattern, what the key belongs to and a hint. The tensors alone do not determine such a layer's weights."""


def extract_state_dict(content: Mapping[str, Any], path: Path) -> dict[str, Tensor]:
    """Return PiDiNet's tensors in fp32, with pruning masks applied and without wrappers' names in the keys.

    Raise `InputError`, which names `path`, if a tensor in the same state dict is neither PiDiNet's nor training state.
    """
    entries = {parent + key: (parent, tensor) for parent, key, tensor in _flatten_tensors(content)}
    parents = {match[1]: parent for key, (parent, _) in entries.items() if (match := _STEM_PATTERN.fullmatch(key))}
    prefix = _select_prefix(list(parents), list(entries), path)
    other_prefixes = tuple(other for other in parents if not prefix.startswith(other))
    state_dict, source_keys, unknown_keys = {}, [], []
    for key, (parent, tensor) in entries.items():
        parts = [part for part in key.removeprefix(prefix).split(".") if not re.fullmatch(_WRAPPER_PATTERN, part)]
        name = ".".join(parts)
        if key.startswith(other_prefixes) or name.endswith(_COUNTER_NAMES):
            continue
        if key.startswith(prefix) and _MODEL_KEY_PATTERN.match(name):
            if not tensor.isfinite().all():
                raise InputError(
                    f"{path} contains NaN or infinity in {key}.", "Use a checkpoint from before training diverged."
                )
            # Weight decay leaves values near 1e-40, and arithmetic on such denormals is many times slower.
            state_dict[name] = tensor.float().where(tensor.float().abs() > 1e-20, 0)
            source_keys.append(key)
        elif parent == parents[prefix] and not _TRAINING_KEY_PATTERN.search(name.removeprefix(parent)):
            unknown_keys.append(key)
    _reject_unsupported_keys(source_keys, path)
    if unknown_keys:
        raise InputError(
            f"{path} has {len(unknown_keys)} tensor(s) that PiDiNet has no layer for: {', '.join(unknown_keys[:5])}.",
            "If inference does not use them, delete those keys. Otherwise, export the model to ONNX with its own code.",
        )
    return _apply_pruning_masks(state_dict)


def _select_prefix(prefixes: list[str], keys: list[str], path: Path) -> str:
    """Return the only one of the networks' `prefixes`, or the only one that matches `_COMMON_PREFIX_PATTERN`."""
    if not prefixes:
        _reject_unsupported_keys(keys, path)
        contents = f"its first keys are {', '.join(keys[:3])}" if keys else "it contains no tensors"
        raise InputError(f"{path} is not a PiDiNet checkpoint: {contents}. Expected a key that ends in {_STEM_KEY}.")
    common_prefixes = list(filter(_COMMON_PREFIX_PATTERN.fullmatch, prefixes))
    if len(prefixes) > 1 and len(common_prefixes) != 1:
        raise InputError(
            f"{path} contains several networks, with the key prefixes {', '.join(prefixes)}. Expected one.",
            "Save the network to use in a separate file.",
        )
    return (common_prefixes or prefixes)[0]


def _reject_unsupported_keys(keys: list[str], path: Path) -> None:
    for pattern, (description, hint) in _UNSUPPORTED_KEYS.items():
        if key := next(filter(re.compile(pattern).search, keys), None):
            raise InputError(f"{path} contains {description} in {key}. Expected plain weights.", hint)


def _apply_pruning_masks(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replace, in place, each NAME_orig and NAME_mask of `torch.nn.utils.prune` by their product as NAME."""
    for name in [key.removesuffix("_mask") for key in state_dict if key.endswith("_mask")]:
        original, mask = state_dict.get(f"{name}_orig"), state_dict[f"{name}_mask"]
        if original is not None and original.shape == mask.shape:
            state_dict[name] = state_dict.pop(f"{name}_orig") * state_dict.pop(f"{name}_mask")
    return state_dict


def _flatten_tensors(
    content: Mapping[str, Any], parent: str = "", max_depth: int = 4
) -> Iterator[tuple[str, str, Tensor]]:
    """Yield, for each tensor, the dotted path of its mapping, its key in that mapping, and the tensor."""
    for key, value in content.items():
        if isinstance(value, Tensor):
            yield parent, str(key), value
        elif isinstance(value, Mapping) and max_depth:
            yield from _flatten_tensors(value, f"{parent}{key}.", max_depth - 1)

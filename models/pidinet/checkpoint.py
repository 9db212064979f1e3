"""Loading and serialization of PiDiNet checkpoints. edgekit's format adds a header with the `PiDiNetConfig`."""

from dataclasses import asdict, replace
from pathlib import Path

from edgekit.core.constants import MIN_RESOLUTION
from edgekit.core.errors import InputError
from edgekit.evaluation.sanity_check import SampleProvider, require_edges
from edgekit.models.checkpoint_io import load_tensors, serialize_tensors
from edgekit.models.pidinet.config import PiDiNetConfig
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.pdc_detection import detect_pdc_config, parse_pdc_config
from edgekit.models.pidinet.state_dict import extract_state_dict
from edgekit.options.checkpoint import CheckpointOverrides

FORMAT_VERSION = 1


def load_checkpoint(
    path: Path, overrides: CheckpointOverrides | None = None, get_samples: SampleProvider | None = None
) -> PiDiNet:
    """Return the model in `path`, in evaluation mode.

    The model must pass `require_edges` if `get_samples` or `overrides.pdc` is given, or the header has no config.
    """
    content, overrides = load_tensors(path), overrides or CheckpointOverrides()
    header = dict(content.get("edgekit", {"format": FORMAT_VERSION}))
    if (version := header.pop("format", None)) != FORMAT_VERSION:
        raise InputError(f"{path} has checkpoint format {version}. Expected {FORMAT_VERSION}.", "Upgrade edgekit.")
    state_dict = extract_state_dict(content, path)
    try:
        config = PiDiNetConfig(**header) if header else None
        if overrides.pdc:
            pdc_config = parse_pdc_config(overrides.pdc)
            config = replace(config or pdc_config, order=pdc_config.order, theta=pdc_config.theta)
        config = config or detect_pdc_config(state_dict, path)
        if config.resolution not in range(MIN_RESOLUTION, 101):
            raise TypeError(f"resolution is {config.resolution!r}, not a percentage from {MIN_RESOLUTION} to 100")
        config = replace(config, preprocess=overrides.preprocess or config.preprocess)
        model = PiDiNet.from_state_dict(state_dict, config)
    except (KeyError, IndexError, RuntimeError, TypeError) as error:
        cause = f"key {error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} does not match the PiDiNet architecture: {cause}.", "Use a complete PiDiNet checkpoint."
        ) from error
    if get_samples or overrides.pdc or not header:
        require_edges(model.detect, f"{path}, loaded with the PDC order {config.order},", get_samples or tuple)
    return model


def serialize_checkpoint(model: PiDiNet, curve: list[list[float]] | None = None) -> bytes:
    """Return the bytes of a checkpoint file. `curve` is the validation history, as in `TrainingResult.curve`."""
    state_dict = {key: tensor.cpu().contiguous() for key, tensor in model.state_dict().items()}
    header = {"format": FORMAT_VERSION, **asdict(model.config)}
    return serialize_tensors({"edgekit": header, "state_dict": state_dict, **({"curve": curve} if curve else {})})

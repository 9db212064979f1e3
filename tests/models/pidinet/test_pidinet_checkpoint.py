import numpy as np
import pytest
import safetensors.torch
import torch
from support import CHECKPOINT
from torch.nn.utils import parametrizations, prune

from edgekit.core.errors import InputError
from edgekit.datasets.synthetic import make_synthetic_sample
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.config import PiDiNetConfig
from edgekit.models.pidinet.reparameterization import reparameterize_model
from edgekit.options.checkpoint import CheckpointOverrides

IMAGE = make_synthetic_sample(0, 40, 40)[0]


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def wrap_submodules(state, wrapper):
    """Insert `wrapper` at every depth of each key."""
    return {f".{key}".replace(".", f".{wrapper}.")[1:]: value for key, value in state.items()}


def add_thop_counters(state):
    return state | {key.rpartition(".")[0] + ".total_ops": torch.zeros(1) for key in state}


LAYOUTS = {
    "compiled_submodules": lambda state: wrap_submodules(state, "_orig_mod"),
    "ddp_submodules": lambda state: wrap_submodules(state, "module"),
    "fsdp": lambda state: wrap_submodules(state, "_fsdp_wrapped_module._checkpoint_wrapped_module"),
    "averaged": lambda state: {"n_averaged": torch.tensor(3), **add_prefix("module.", state)},
    "thop": lambda state: add_thop_counters(state) | {"total_params": torch.zeros(1)},
    "training_state": lambda state: {**state, "best_ods": torch.ones(()), "history": {"train": torch.ones(3)}},
    "flat_ema": lambda state: state | {f"shadow.{key}": 0 * value for key, value in state.items()},
    "unwrapped": lambda state: state,
    "compiled": lambda state: add_prefix("model._orig_mod.", state),
    "official": lambda state: {"epoch": 3, "state_dict": add_prefix("module.", state), "optimizer": {"state": {0: {}}}},
    "lightning": lambda state: {"state_dict": {**add_prefix("net.", state), "loss.weight": torch.ones(1)}},
    "nested": lambda state: {"checkpoint": {"generator": state}},
    "with_ema": lambda state: {"model": state, "ema": {key: 0 * value for key, value in state.items()}},
    "fp16": lambda state: {key: value.half() for key, value in state.items()},
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "safetensors"])
def test_load_checkpoint_accepts_layout(tmp_path, layout):
    model, path = load_checkpoint(CHECKPOINT), tmp_path / "ckpt.tar"
    state_dict = reparameterize_model(model).state_dict()
    if layout == "safetensors":
        safetensors.torch.save_file(state_dict, path)
    else:
        torch.save(LAYOUTS[layout](state_dict), path)
    tolerance = 0.02 if layout == "fp16" else 1e-4
    np.testing.assert_allclose(load_checkpoint(path).detect(IMAGE), model.detect(IMAGE), atol=tolerance)


def test_load_checkpoint_rejects_multiple_networks(tmp_path):
    state_dict = load_checkpoint(CHECKPOINT).state_dict()
    torch.save({"student": state_dict, "teacher": state_dict}, tmp_path / "ckpt.pth")
    with pytest.raises(InputError, match="several networks"):
        load_checkpoint(tmp_path / "ckpt.pth")


def test_load_checkpoint_requires_override_for_ambiguous_theta(tmp_path):
    path = tmp_path / "no_header.pth"
    torch.save(load_checkpoint(CHECKPOINT).state_dict(), path)
    with pytest.raises(InputError, match=r"carv4:0\.9.*`pdc`"):
        load_checkpoint(path)
    assert load_checkpoint(path, CheckpointOverrides(pdc=" CARV4 : 0,9")).config == PiDiNetConfig("carv" * 4, 0.9)


@pytest.mark.parametrize("resolution", [0, 101, 0.75, "75"])
def test_load_checkpoint_rejects_invalid_resolution(tmp_path, resolution):
    content = torch.load(CHECKPOINT)
    content["edgekit"]["resolution"] = resolution
    torch.save(content, tmp_path / "invalid.pth")
    with pytest.raises(InputError, match="percentage from 50 to 100"):
        load_checkpoint(tmp_path / "invalid.pth")


@pytest.mark.parametrize("pdc", [None, "carv4"])
def test_load_checkpoint_rejects_constant_output(tmp_path, monkeypatch, pdc):
    monkeypatch.setattr("edgekit.models.pidinet.pdc_detection.CANDIDATE_THETAS", (0.9,))
    state_dict = load_checkpoint(CHECKPOINT).state_dict()
    state_dict["classifier.weight"] *= 0
    torch.save(state_dict, tmp_path / "blank.pth")
    with pytest.raises(InputError, match="no edges"):
        load_checkpoint(tmp_path / "blank.pth", CheckpointOverrides(pdc=pdc))


def test_load_checkpoint_applies_pruning_masks(tmp_path):
    model = reparameterize_model(load_checkpoint(CHECKPOINT))
    for layer in (model.init_block, model.block2_1.conv1, model.block2_1.conv2):
        prune.l1_unstructured(layer, "weight", 0.2)
    torch.save(model.state_dict(), tmp_path / "masked.pth")
    np.testing.assert_allclose(load_checkpoint(tmp_path / "masked.pth").detect(IMAGE), model.detect(IMAGE), atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("layer_name", ["init_block", "block2_1.conv2"])
@pytest.mark.parametrize(
    "parametrize_layer, cause",
    [
        (parametrizations.weight_norm, "weight parametrization"),
        (torch.nn.utils.weight_norm, "weight normalization"),
        (torch.nn.utils.spectral_norm, "spectral normalization"),
    ],
)
def test_load_checkpoint_names_parametrized_layer(tmp_path, layer_name, parametrize_layer, cause):
    model = reparameterize_model(load_checkpoint(CHECKPOINT))
    parametrize_layer(model.get_submodule(layer_name))
    torch.save(model.state_dict(), tmp_path / "ckpt.pth")
    with pytest.raises(InputError, match=f"{cause} in {layer_name}"):
        load_checkpoint(tmp_path / "ckpt.pth")


@pytest.mark.parametrize(
    "key", ["net.refine.weight", "net.alpha", "net.block2_1.gate.weight", "net.block5_1.conv1.weight", "head.weight"]
)
def test_load_checkpoint_names_unknown_layer(tmp_path, key):
    state_dict = add_prefix("net.", load_checkpoint(CHECKPOINT).state_dict()) | {key: torch.ones(1)}
    torch.save({"best_model": state_dict}, tmp_path / "ckpt.pth")
    with pytest.raises(InputError, match=key.removeprefix("net.")):
        load_checkpoint(tmp_path / "ckpt.pth")

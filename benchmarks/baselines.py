"""The baselines: OpenVINO's default and NNCF's default INT8, on a plain export of the reparameterized checkpoint."""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch

from edgekit.core.images import ImageSource, read_image
from edgekit.core.optional_imports import import_optional
from edgekit.core.types import Float32Array, UInt8Array
from edgekit.datasets.discovery import open_dataset
from edgekit.models.pidinet.checkpoint import load_checkpoint
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.reparameterization import reparameterize_model

DATA_DIRECTORY = Path(os.environ["EDGEKIT_TEST_DATA"])
BSDS = open_dataset(DATA_DIRECTORY / "BSDS500")


class ReferenceNetwork(torch.nn.Module):
    """The reparameterized network as published, with attention on all channels and the side outputs concatenated."""

    def __init__(self, model: PiDiNet) -> None:
        super().__init__()
        self.model = reparameterize_model(model)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return N×1×H×W edge probabilities for N×H×W×3 uint8 `images`."""
        model, side_outputs = self.model, []
        for stage, features in enumerate(model.forward_stages(images.float())):
            features = model.dilations[stage](features)
            logits = model.conv_reduces[stage](features * model.attentions[stage](features), None)
            side_outputs.append(torch.nn.functional.interpolate(logits, images.shape[1:3], mode="bilinear"))
        return torch.sigmoid(model.classifier(torch.cat(side_outputs, dim=1)))


def get_pretrained_path(name: str) -> Path:
    return DATA_DIRECTORY / f"checkpoints/table5_{name}.pth"


def load_pretrained(name: str) -> PiDiNet:
    return load_checkpoint(get_pretrained_path(name))


def export_reference_onnx(model: PiDiNet) -> onnx.ModelProto:
    """Return the `torch.onnx.export` of `ReferenceNetwork`, with dynamic N, H and W."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path, example_input = Path(directory, "plain.onnx"), torch.zeros(1, 321, 481, 3, dtype=torch.uint8)
        dynamic_axes = {"image": {0: "batch", 1: "height", 2: "width"}}
        network = ReferenceNetwork(model)
        torch.onnx.export(
            network, (example_input,), path, input_names=["image"], dynamic_axes=dynamic_axes, dynamo=False
        )
        return onnx.load(path)


def create_openvino_baselines(model: PiDiNet, calibration_paths: Sequence[ImageSource]) -> dict[str, Any]:
    """Return the float and the INT8 `openvino.Model`, keyed by their table labels."""
    nncf, core = import_optional("nncf"), import_optional("openvino").Core()
    read_model = partial(core.read_model, export_reference_onnx(model).SerializeToString())
    int8_model = nncf.quantize(read_model(), nncf.Dataset(calibration_paths, lambda path: read_image(path)[None]))
    return {"OpenVINO's default": read_model(), "NNCF's default INT8": int8_model}


def create_openvino_detector(model: Any) -> Callable[[UInt8Array], Float32Array]:
    """Return a detector with default settings. It compiles `model` for each input shape, OpenVINO's fastest mode."""
    core = import_optional("openvino").Core()
    requests_by_shape: dict[tuple[int, ...], Any] = {}

    def detect_edges(images: UInt8Array) -> Float32Array:
        batch = images if images.ndim == 4 else images[None]
        if batch.shape not in requests_by_shape:
            static_model = model.clone()
            static_model.reshape(list(batch.shape))
            requests_by_shape[batch.shape] = core.compile_model(static_model, "CPU").create_infer_request()
        edge_maps: Float32Array = requests_by_shape[batch.shape].infer([batch])[0]
        return edge_maps.reshape(images.shape[:-1])

    return detect_edges

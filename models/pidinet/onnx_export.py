"""Export of a PiDiNet to ONNX, with the preprocessing in the graph.

The graph is built node by node. torch's exporter requires opset 18 or later, which TensorRT 8 cannot parse.
Building it directly also allows cheaper heads with the same output:

- attention is one value per pixel, so it multiplies the one-channel reduction, not the features;
- the fusion weights are folded into the reductions, and the reduction and fusion biases into one constant;
- the side outputs are added, not concatenated, and one that already has the image's size is not resized.
"""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from edgekit.core.constants import INPUT_NAME, OUTPUT_NAME
from edgekit.models.pidinet.config import get_block_names, get_branch_names, get_side_output_stages
from edgekit.models.pidinet.network import PiDiNet
from edgekit.models.pidinet.reparameterization import reparameterize_model

OPSET = 13
IR_VERSION = 7


def export_onnx(model: PiDiNet) -> onnx.ModelProto:
    """Return a graph from N×H×W×3 RGB uint8 to N×1×H×W fp32 edge probabilities, with dynamic N, H and W."""
    builder = _GraphBuilder(reparameterize_model(model))
    image = ir.val(INPUT_NAME, ir.DataType.UINT8, ["batch", "height", "width", 3])
    inputs = builder.add_normalization(image)
    shape, is_downscaled = builder.add_node("Shape", "shape", inputs), model.config.resolution < 100
    features = builder.add_conv("init_block", builder.add_downscaling(inputs, shape) if is_downscaled else inputs)
    channel_divisor = builder.add_initializer("one_channel", torch.tensor([1, 3, 1, 1]))
    output_shape = builder.add_node("Div", "sizes", shape, channel_divisor)

    side_outputs = []
    for stage in range(4):
        for name in get_block_names(model.config, stage):
            features = builder.add_block(name, features)
        if stage in get_side_output_stages(model.config):
            side_output = builder.add_head(stage, features)
            if stage or is_downscaled:
                side_output = builder.add_resize(f"side{stage}.resized", side_output, output_shape)
            side_outputs.append(side_output)
    logits = side_outputs[0]
    for index, side_output in enumerate(side_outputs[1:], 1):
        logits = builder.add_node("Add", f"sides.sum{index}", logits, side_output)
    logits = builder.add_node("Add", "logits", logits, builder.add_fused_bias())

    edges = builder.add_node("Sigmoid", OUTPUT_NAME, logits)
    edges.dtype, edges.shape = ir.DataType.FLOAT, ir.Shape(["batch", 1, "height", "width"])
    tape = builder.tape
    graph = ir.Graph(
        [image], [edges], nodes=tape.nodes, initializers=tape.initializers, opset_imports={"": OPSET}, name="pidinet"
    )
    proto: onnx.ModelProto = ir.to_proto(ir.Model(graph, ir_version=IR_VERSION))
    return proto


class _GraphBuilder:
    """Records the nodes of a reparameterized model. A node and its output have the same name.

    Names are part of the public interface, because `keep_float` accepts them.
    """

    def __init__(self, model: PiDiNet) -> None:
        self.model = model
        self.tape = ir.tape.Tape()
        self.fusion_weights = model.classifier.weight.flatten()
        if model.is_bgr:
            stem_weight = model.get_parameter("init_block.weight").detach()
            stem_weight.copy_(stem_weight.flip(1))

    def add_normalization(self, image: ir.Value) -> ir.Value:
        # TensorRT accepts uint8 only as a Cast's input. The mean cannot be folded into the stem, which pads with zeros.
        value = self.add_node("Cast", "pixels", image, to=int(ir.DataType.FLOAT))
        value = self.add_node("Transpose", "planes", value, perm=[0, 3, 1, 2])
        value = self.add_node("Sub", "centred", value, self.add_initializer("mean", self.model.mean.view(1, 3, 1, 1)))
        inverse_std = self.add_initializer("gain", 1 / self.model.std.view(1, 3, 1, 1))
        return self.add_node("Mul", "normalized", value, inverse_std)

    def add_downscaling(self, inputs: ir.Value, shape: ir.Value) -> ir.Value:
        """Resize `inputs` to their N×C×H×W `shape`, with `PiDiNetConfig.scaling_operations` applied to H and W."""
        for index, (op_type, operand) in enumerate(self.model.config.scaling_operations):
            identity = 0 if op_type == "Add" else 1
            operands = self.add_initializer(f"shrunk.step{index}", torch.tensor([identity, identity, operand, operand]))
            shape = self.add_node(op_type, f"shrunk.shape{index}", shape, operands)
        return self.add_resize("shrunk", inputs, shape)

    def add_resize(self, name: str, features: ir.Value, output_shape: ir.Value) -> ir.Value:
        return self.add_node("Resize", name, features, None, None, output_shape, mode="linear")

    def add_block(self, name: str, features: ir.Value) -> ir.Value:
        skip = features
        if self.model.get_submodule(name).shortcut is not None:
            features = self.add_node("MaxPool", f"{name}.pool", features, kernel_shape=[2, 2], strides=[2, 2])
            skip = self.add_conv(f"{name}.shortcut", features)
        hidden = self.add_node("Relu", f"{name}.hidden", self.add_conv(f"{name}.conv1", features))
        return self.add_node("Add", name, self.add_conv(f"{name}.conv2", hidden), skip)

    def add_head(self, stage: int, features: ir.Value) -> ir.Value:
        """Return the stage's N×1×h×w term of the fused logits, without its bias."""
        if self.model.dilations:
            name = f"dilations.{stage}"
            hidden = self.add_conv(f"{name}.conv1", self.add_node("Relu", f"{name}.relu", features))
            first_branch, *other_branches = get_branch_names(self.model.config, stage)
            features = self.add_conv(first_branch, hidden)
            for branch in other_branches:
                features = self.add_node("Add", f"{name}.sum{branch[-1]}", self.add_conv(branch, hidden), features)
        if self.model.excitations:
            name = f"excitations.{stage}"
            hidden = self.add_conv(f"{name}.conv1", self.add_node("GlobalAveragePool", f"{name}.mean", features))
            logits = self.add_conv(f"{name}.conv2", self.add_node("Relu", f"{name}.relu", hidden))
            features = self.add_node("Mul", name, features, self.add_node("Sigmoid", f"{name}.weights", logits))
        name = f"conv_reduces.{stage}.conv"
        weight = self.model.get_parameter(f"{name}.weight") * self.fusion_weights[stage]
        initializer = self.add_initializer(f"{name}.weight", weight)
        side_output = self.add_node("Conv", name, features, initializer, kernel_shape=[1, 1])
        if self.model.attentions:
            name = f"attentions.{stage}"
            hidden = self.add_conv(f"{name}.conv1", self.add_node("Relu", f"{name}.relu", features))
            attention = self.add_node("Sigmoid", name, self.add_conv(f"{name}.conv2", hidden))
            side_output = self.add_node("Mul", f"side{stage}", side_output, attention)
        return side_output

    def add_fused_bias(self) -> ir.Value:
        bias: Tensor = self.model.get_parameter("classifier.bias")
        for stage in get_side_output_stages(self.model.config):
            bias = bias + self.fusion_weights[stage] * self.model.get_parameter(f"conv_reduces.{stage}.conv.bias")
        return self.add_initializer("bias", bias.view(1, 1, 1, 1))

    def add_conv(self, name: str, features: ir.Value) -> ir.Value:
        layer = self.model.get_submodule(name)
        assert isinstance(layer, nn.Conv2d)
        initializers = [self.add_initializer(f"{name}.{key}", tensor) for key, tensor in layer.named_parameters()]
        attributes = {"kernel_shape": layer.kernel_size, "pads": layer.padding * 2, "dilations": layer.dilation}
        return self.add_node("Conv", name, features, *initializers, group=layer.groups, **attributes)

    def add_node(self, op_type: str, name: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.tape.op(op_type, inputs, attributes, name=name, output=ir.Value(name=name))

    def add_initializer(self, name: str, tensor: Tensor) -> ir.Value:
        return self.tape.initializer(ir.tensor(np.ascontiguousarray(tensor.detach().cpu().numpy()), name=name))

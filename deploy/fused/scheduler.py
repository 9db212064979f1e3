"""Translation of a network to kernel launches, buffers and one block of weights. It does not depend on the GPU."""

from dataclasses import dataclass, field

import numpy as np

from edgekit.core.types import Array
from edgekit.deploy.fused import packing
from edgekit.deploy.fused.layout import CHANNEL_GROUP, BufferLayout, ElementType, Level, round_up, round_up_channels
from edgekit.deploy.fused.network import Block, Convolution, Head, Network
from edgekit.deploy.fused.packing import pack_matrices, pad_array
from edgekit.deploy.fused.program import INPUT_BUFFER, OUTPUT_BUFFER, Argument, KernelSource, Launch

WEIGHT_ALIGNMENT = 128
_ELEMENT_TYPES: dict[str, ElementType] = {"float16": "fp16", "float32": "fp32", "int32": "i32"}


@dataclass
class _PendingLaunch:
    name: str
    function: str
    level: Level
    macs_per_pixel: int = 0
    buffers: dict[str, int] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)

    def add_scale(self, name: str, scale: float | None) -> None:
        if scale is not None:
            self.weights[name] = packing.pack_scalar(scale)


class Scheduler:
    """Schedules `network` on construction. Launches that need the same specialization share a kernel source.

    With `int8_activations`, a feature map is stored as INT8 if the next depthwise convolution reads it through a Q/DQ
    pair. Any other input of a convolution saturates as its Q/DQ pair does, but is not rounded. Without the saturation,
    the output for an image outside the calibrated range would differ from the graph's by more than a probe allows.
    """

    def __init__(self, network: Network, int8_activations: bool) -> None:
        self.buffers = [
            BufferLayout(level="image", channel_count=3, element_type="u8", has_halo=False),
            BufferLayout(level="image", channel_count=1, element_type="fp32", has_halo=False),
        ]
        self.sources: list[KernelSource] = []
        self.launches: list[Launch] = []
        self.weights = bytearray()
        self._network, self._int8_activations = network, int8_activations
        self._fusion = _PendingLaunch("fusion", "run_fusion", "image", buffers={"output": OUTPUT_BUFFER})

        launch, channel_count = self._create_stem(), len(network.stem.bias)
        for level, blocks in enumerate(network.stages):
            for block in blocks:
                source = self._finish_layer(launch, channel_count, block)
                launch, channel_count = self._create_block(block, level, source), len(block.pointwise.bias)
        self._finish_layer(launch, channel_count, None)
        self._fusion.weights["bias"] = packing.pack_scalar(network.bias)
        self._add_launch(self._fusion, has_image_size=True)

    def _create_stem(self) -> _PendingLaunch:
        network, image = self._network, INPUT_BUFFER
        if network.scaling_operations:
            image = self._add_buffer(BufferLayout(level=0, channel_count=3, element_type="fp16", has_halo=False))
            resize = _PendingLaunch("resize", "run_resize", 0, buffers={"image": INPUT_BUFFER, "output": image})
            self._add_launch(resize, has_image_size=True)
        stem, length = network.stem, round_up_channels(len(network.stem.bias))
        matrix = packing.pack_window(stem, stem.radius, pack_matrices(stem, 3, length)).reshape(-1, length)
        depth = round_up(len(matrix), 32)
        weights = {
            "normalization": np.concatenate([network.mean, network.gain]),
            "weight": pad_array(matrix, depth, length),
            "bias": pad_array(stem.bias, length),
        }
        constants = {"SIDE": 2 * stem.radius + 1, "DEPTH": depth}
        return _PendingLaunch(stem.name, "run_stem", 0, stem.weight_count, {"image": image}, weights, constants)

    def _create_block(self, block: Block, level: int, source: int) -> _PendingLaunch:
        source_channels, length = self.buffers[source].channel_count, round_up_channels(len(block.pointwise.bias))
        weights = packing.pack_depthwise(block.depthwise, source_channels, self._get_input_scale(block))
        weights["pointwise"] = pack_matrices(block.pointwise, source_channels, length)
        mac_count, bias = block.depthwise.weight_count + block.pointwise.weight_count, block.pointwise.bias
        if block.shortcut:
            weights["shortcut"] = pack_matrices(block.shortcut, source_channels, length)
            mac_count, bias = mac_count + block.shortcut.weight_count, bias + block.shortcut.bias
        if bias.any():
            weights["bias"] = pad_array(bias, length)
        tap_mask = sum(1 << index for index in packing.list_tap_indices(block.depthwise, 2))
        constants = {"TAP_MASK": tap_mask, "SOURCE_CHANNELS": source_channels}
        launch = _PendingLaunch(block.name, "run_block", level, mac_count, {"source": source}, weights, constants)
        launch.add_scale("hidden_scale", block.pointwise.input_scale)
        return launch

    def _finish_layer(self, launch: _PendingLaunch, channel_count: int, next_block: Block | None) -> int:
        """Add the stem or a block with its epilogue, and the head if it ends a stage. Return `next_block`'s input."""
        level, length = int(launch.level), round_up_channels(channel_count)
        # A multiple of 32 halves the next block's iterations. Above 128 channels, it adds at most 11% of traffic.
        stored_channels = round_up(channel_count, 2 * CHANNEL_GROUP if channel_count > 128 else CHANNEL_GROUP)
        is_pooled = next_block is not None and next_block.shortcut is not None
        launch.constants |= {"CHANNELS": stored_channels, "LENGTH": length, "IS_POOLED": int(is_pooled)}
        if next_block:
            launch.add_scale("output_scale", next_block.depthwise.input_scale or next_block.skip_scale)
            element_type: ElementType = "fp16" if self._get_input_scale(next_block) is None else "i8"
            layout = BufferLayout(level=level + is_pooled, channel_count=stored_channels, element_type=element_type)
            launch.buffers["output"] = self._reuse_buffer(layout, launch.buffers.get("source"))
        head = self._network.heads.get(level) if is_pooled or next_block is None else None
        if head is None:
            self._add_launch(launch)
        elif head.dilation:
            self._add_side_output(head, level, self._add_dilated_head(launch, head, *head.dilation))
        else:
            planes = self._add_planes(launch, head, "head_output", "head_weight", "HEAD_CHANNELS")
            self._add_side_output(head, level, planes)
        return launch.buffers.get("output", OUTPUT_BUFFER)

    def _add_dilated_head(self, layer: _PendingLaunch, head: Head, pointwise: Convolution, dilated: Convolution) -> int:
        """Add `layer` with `pointwise` in its epilogue, then the head's own launch. Return the buffer of the planes."""
        level, hidden_channels = int(layer.level), round_up_channels(len(pointwise.bias))
        hidden = self._add_buffer(BufferLayout(level=level, channel_count=hidden_channels, element_type="fp16"))
        layer.buffers["head_output"], layer.constants["HEAD_CHANNELS"] = hidden, hidden_channels
        layer.weights["head_weight"] = pack_matrices(pointwise, layer.constants["LENGTH"], hidden_channels)
        layer.weights["head_bias"] = pad_array(pointwise.bias, hidden_channels)
        layer.macs_per_pixel += pointwise.weight_count
        layer.add_scale("head_scale", pointwise.input_scale)
        layer.add_scale("head_output_scale", dilated.input_scale)
        self._add_launch(layer)

        length = round_up_channels(len(dilated.bias))
        weights = {
            "taps": np.array(list(dilated.taps), np.int32),
            "weight": pack_matrices(dilated, hidden_channels, length),
            "bias": pad_array(dilated.bias, length),
        }
        constants = {"TAP_COUNT": len(dilated.taps), "SOURCE_CHANNELS": hidden_channels, "LENGTH": length}
        name, buffers = f"head{level + 1}", {"source": hidden}
        launch = _PendingLaunch(name, "run_head", level, dilated.weight_count, buffers, weights, constants)
        return self._add_planes(launch, head, "planes", "projection", "PLANES")

    def _add_planes(
        self, launch: _PendingLaunch, head: Head, buffer_name: str, weight_name: str, count_name: str
    ) -> int:
        """Add `launch` with `store_planes` as its epilogue, under the given parameter names. Return that buffer."""
        plane_count = 1 + (len(head.attention[0].bias) if head.attention else 0)
        planes = self._add_buffer(BufferLayout(level=launch.level, channel_count=plane_count, element_type="fp32"))
        launch.buffers[buffer_name], launch.constants[count_name] = planes, plane_count
        launch.weights[weight_name] = packing.pack_projection(head, launch.constants["LENGTH"])
        launch.add_scale("head_scale", head.reduction.input_scale)
        launch.macs_per_pixel += plane_count * head.reduction.weight_count
        self._add_launch(launch)
        return planes

    def _add_side_output(self, head: Head, level: int, planes: int) -> None:
        """Connect a head's `planes` to the fusion kernel, through the attention if there is one."""
        if head.attention is None:
            self._fusion.buffers[f"side{level}"] = planes
            return
        is_resized = level > 0 or bool(self._network.scaling_operations)
        launch = _PendingLaunch(f"attention{level + 1}", "run_attention", level) if is_resized else self._fusion
        launch.buffers["planes"], launch.constants["PLANES"] = planes, self.buffers[planes].channel_count
        launch.weights["attention"] = packing.pack_attention(head.attention[1])
        launch.macs_per_pixel += head.attention[1].weight_count
        if is_resized:
            side = self._add_buffer(BufferLayout(level=level, channel_count=1, element_type="fp32"))
            launch.buffers["output"] = self._fusion.buffers[f"side{level}"] = side
            self._add_launch(launch)

    def _get_input_scale(self, block: Block) -> float | None:
        """Return the scale of the block's input if it is stored as INT8. A float shortcut keeps it in FP16."""
        scale = block.depthwise.input_scale
        return scale if self._int8_activations and block.skip_scale == scale else None

    def _add_buffer(self, layout: BufferLayout) -> int:
        self.buffers.append(layout)
        return len(self.buffers) - 1

    def _reuse_buffer(self, layout: BufferLayout, source: int | None) -> int:
        """Return a buffer other than `source` for a feature map. Only equal layouts have the same halo."""
        feature_maps = [launch.arguments["output"].value for launch in self.launches if "output" in launch.arguments]
        indices = [int(index) for index in feature_maps if index != source and self.buffers[int(index)] == layout]
        return indices[0] if indices else self._add_buffer(layout)

    def _add_launch(self, launch: _PendingLaunch, has_image_size: bool = False) -> None:
        arguments = {name: Argument(kind="buffer", value=index) for name, index in launch.buffers.items()}
        types = {name: f"*{self.buffers[index].element_type}" for name, index in launch.buffers.items()}
        for name, array in launch.weights.items():
            self.weights += bytes(-len(self.weights) % WEIGHT_ALIGNMENT)
            arguments[name] = Argument(kind="weights", value=len(self.weights))
            types[name] = f"*{_ELEMENT_TYPES[array.dtype.name]}"
            self.weights += array.tobytes()
        levels: dict[str, Level] = {"": 0, "image_": "image"} if has_image_size else {"": launch.level}
        for prefix, level in levels.items():
            for axis in ("height", "width"):
                arguments[prefix + axis], types[prefix + axis] = Argument(kind=axis, value=level), "i32"
        source = KernelSource(function=launch.function, parameter_types=types, constants=launch.constants)
        if source not in self.sources:
            self.sources.append(source)
        self.launches.append(
            Launch(
                name=launch.name,
                kernel_index=self.sources.index(source),
                level=launch.level,
                arguments=arguments,
                weight_bytes=sum(array.nbytes for array in launch.weights.values()),
                macs_per_pixel=launch.macs_per_pixel,
            )
        )

"""The Triton kernels. Lowercase parameters are run-time arguments, and an optional pointer is None at compile time.

Matrix products run on tensor cores with FP16 operands and fp32 accumulation. Weights are zero-padded to the register
tiles, whose channel count LENGTH is the power of two at or above the stored channel count.
A parameter named `*_scale`, other than `depthwise_scale`, is the scale of that tensor's Q/DQ pair in an INT8 graph.
"""

# Triton has no type information, and its compiler interprets annotations.
# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from edgekit.deploy.fused.primitives import (
    GROUP,
    HALO,
    compute_side_output,
    get_coordinates,
    get_feature_pointers,
    get_pixel_mask,
    get_row_pointer,
    get_stride,
    get_tile_pointers,
    interpolate_bilinear,
    load_matrix,
    make_operand,
    saturate_values,
    store_layer_outputs,
    store_planes,
)


@triton.jit
def run_resize(image, output, image_height, image_width, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Resize the image for a model with a lowered resolution. This commutes with the stem's normalization."""
    y, x = get_coordinates(ROWS, COLUMNS)
    image += tl.program_id(2).to(tl.int64) * (image_height * image_width * 3)
    output += tl.program_id(2).to(tl.int64) * (height * width * 3)
    for color in tl.static_range(3):
        values = interpolate_bilinear(image + color, y, x, height, width, image_height, image_width, image_width * 3, 3)
        tl.store(output + ((y * width + x) * 3 + color), values.to(tl.float16), (y < height) & (x < width))


@triton.jit
def run_stem(
    image, normalization, weight, bias, output, output_scale, head_output, head_weight, head_bias, head_scale,
    head_output_scale, height, width, SIDE: tl.constexpr, DEPTH: tl.constexpr, CHANNELS: tl.constexpr,
    LENGTH: tl.constexpr, IS_POOLED: tl.constexpr, HEAD_CHANNELS: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    """Normalization and a SIDE × SIDE convolution, as a matrix product over DEPTH (tap, color) pairs, 32 at a time."""
    y, x = get_coordinates(ROWS, COLUMNS)
    image += tl.program_id(2).to(tl.int64) * (height * width * 3)
    result = tl.zeros((ROWS * COLUMNS, LENGTH), tl.float32)
    for start in range(0, DEPTH, 32):
        index = start + tl.arange(0, 32)[None, :]
        tap_y, tap_x = y[:, None] + (index // 3 // SIDE - SIDE // 2), x[:, None] + (index // 3 % SIDE - SIDE // 2)
        mask = (tap_y >= 0) & (tap_y < height) & (tap_x >= 0) & (tap_x < width)
        pixels = tl.load(image + ((tap_y * width + tap_x) * 3 + index % 3), mask, 0).to(tl.float32)
        values = (pixels - tl.load(normalization + index % 3)) * tl.load(normalization + 3 + index % 3)
        result = tl.dot(
            make_operand(tl.where(mask, values, 0.0)), load_matrix(weight + start * LENGTH, 32, LENGTH), result
        )
    store_layer_outputs(
        (result + load_matrix(bias, 1, LENGTH)).to(tl.float16), height, width, output, output_scale, head_output,
        head_weight, head_bias, head_scale, head_output_scale, CHANNELS, IS_POOLED, HEAD_CHANNELS, ROWS, COLUMNS,
    )  # fmt: skip


@triton.jit
def run_block(
    source, source_scale, depthwise, depthwise_scale, depthwise_bias, hidden_scale, pointwise, shortcut, bias, output,
    output_scale, head_output, head_weight, head_bias, head_scale, head_output_scale, height, width,
    TAP_MASK: tl.constexpr, SOURCE_CHANNELS: tl.constexpr, CHANNELS: tl.constexpr, LENGTH: tl.constexpr,
    IS_POOLED: tl.constexpr, HEAD_CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    CHUNK: tl.constexpr,
):  # fmt: skip
    """Depthwise convolution, ReLU, 1×1 convolution and skip connection, over CHUNK input channels at a time.

    TAP_MASK has a bit for each nonzero tap of the 5×5 window. For an INT8 `source`, the depthwise weights are integers,
    which avoids a conversion to float for each tap.
    """
    stride = get_stride(width)
    tile = get_feature_pointers(source, height, width, SOURCE_CHANNELS, CHUNK, ROWS, COLUMNS)
    result = tl.zeros((ROWS * COLUMNS, LENGTH), tl.float32)
    for start in range(0, SOURCE_CHANNELS, CHUNK):
        center = tile + start * stride
        sums = tl.zeros((ROWS * COLUMNS, CHUNK), depthwise.dtype.element_ty)
        for tap in tl.static_range(25):
            if (TAP_MASK >> tap) & 1:
                values = tl.load(center + (tap // 5 - 2) * SOURCE_CHANNELS * stride + (tap % 5 - 2) * GROUP)
                sums += values.to(sums.dtype) * load_matrix(depthwise + tap * SOURCE_CHANNELS + start, 1, CHUNK)
        hidden = sums.to(tl.float32)
        if depthwise_scale is not None:
            hidden *= load_matrix(depthwise_scale + start, 1, CHUNK)
        if depthwise_bias is not None:
            hidden += load_matrix(depthwise_bias + start, 1, CHUNK)
        if hidden_scale is not None:
            hidden = tl.minimum(hidden, 127 * tl.load(hidden_scale))
        weights = load_matrix(pointwise + start * LENGTH, CHUNK, LENGTH)
        result = tl.dot(make_operand(tl.maximum(hidden, 0.0)), weights, result)
        if shortcut is not None:
            inputs = tl.load(center)
            if source_scale is not None:
                inputs = inputs.to(tl.float32) * tl.load(source_scale)
            result = tl.dot(make_operand(inputs), load_matrix(shortcut + start * LENGTH, CHUNK, LENGTH), result)
    if bias is not None:
        result += load_matrix(bias, 1, LENGTH)
    features = result.to(tl.float16)
    if shortcut is None:
        pointers = get_feature_pointers(source, height, width, CHANNELS, LENGTH, ROWS, COLUMNS)
        skip = tl.load(pointers, (tl.arange(0, LENGTH) < CHANNELS)[None, :], 0)
        if source_scale is not None:
            skip = skip.to(tl.float32) * tl.load(source_scale)
        features += skip.to(tl.float16)
    store_layer_outputs(
        features, height, width, output, output_scale, head_output, head_weight, head_bias, head_scale,
        head_output_scale, CHANNELS, IS_POOLED, HEAD_CHANNELS, ROWS, COLUMNS,
    )  # fmt: skip


@triton.jit
def run_head(
    source, taps, weight, bias, head_scale, projection, planes, height, width, TAP_COUNT: tl.constexpr,
    SOURCE_CHANNELS: tl.constexpr, LENGTH: tl.constexpr, PLANES: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    """The dilated branches as one sum over their `taps`, which are (row, column) offsets, and the 1×1 convolutions."""
    center = get_feature_pointers(source, height, width, SOURCE_CHANNELS, SOURCE_CHANNELS, ROWS, COLUMNS)
    row_stride = get_stride(width) * SOURCE_CHANNELS
    result = tl.zeros((ROWS * COLUMNS, LENGTH), tl.float32)
    for tap in range(TAP_COUNT):
        values = tl.load(center + (tl.load(taps + 2 * tap) * row_stride + tl.load(taps + 2 * tap + 1) * GROUP))
        result = tl.dot(values, load_matrix(weight + tap * SOURCE_CHANNELS * LENGTH, SOURCE_CHANNELS, LENGTH), result)
    features = saturate_values(result + load_matrix(bias, 1, LENGTH), head_scale)
    store_planes(planes, projection, features, height, width, PLANES, ROWS, COLUMNS)


@triton.jit
def run_attention(
    planes, attention, output, height, width, PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    side = compute_side_output(planes, attention, height, width, PLANES, ROWS, COLUMNS)
    pointers = get_tile_pointers(output, height, width, 1, 1, ROWS, COLUMNS)
    tl.store(pointers, side, get_pixel_mask(height, width, ROWS, COLUMNS))


@triton.jit
def add_side_output(logits, side, y, x, image_height, image_width, height, width):
    """Return `logits` plus the `height` × `width` plane `side`, if given, resized to the image."""
    if side is not None:
        origin = get_row_pointer(side, 0, height, width, 1) + HALO
        logits += interpolate_bilinear(origin, y, x, image_height, image_width, height, width, get_stride(width), 1)
    return logits


@triton.jit
def run_fusion(
    planes, attention, side0, side1, side2, side3, bias, output, image_height, image_width, height, width,
    PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The sigmoid of the sum of the side outputs. `planes` replaces `side0` for an attention at the image's size."""
    y, x = get_coordinates(ROWS, COLUMNS)
    logits = tl.zeros((ROWS * COLUMNS,), tl.float32) + tl.load(bias)
    if planes is not None:
        logits += compute_side_output(planes, attention, height, width, PLANES, ROWS, COLUMNS)
    logits = add_side_output(logits, side0, y, x, image_height, image_width, height, width)
    logits = add_side_output(logits, side1, y, x, image_height, image_width, height // 2, width // 2)
    logits = add_side_output(logits, side2, y, x, image_height, image_width, height // 4, width // 4)
    logits = add_side_output(logits, side3, y, x, image_height, image_width, height // 8, width // 8)
    output += tl.program_id(2).to(tl.int64) * (image_height * image_width)
    tl.store(output + (y * image_width + x), tl.sigmoid(logits), (y < image_height) & (x < image_width))

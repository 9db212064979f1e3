"""Triton device functions that the kernels share: addressing (see `layout`), interpolation and the epilogues.

A program computes a ROWS × COLUMNS tile of one image. A tile's values are (pixels, channels), in row-major pixel order.
"""

# Triton has no type information, and its compiler interprets annotations.
# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from edgekit.deploy.fused import layout

HALO = tl.constexpr(layout.HALO)
GROUP = tl.constexpr(layout.CHANNEL_GROUP)
ROUNDING_OFFSET = tl.constexpr(1.5 * 2**23)
"""An fp32 sum with this constant has the other operand, rounded to the nearest even integer, in its low bits."""


@triton.jit
def get_coordinates(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    index = tl.arange(0, ROWS * COLUMNS)
    return tl.program_id(1) * ROWS + index // COLUMNS, tl.program_id(0) * COLUMNS + index % COLUMNS


@triton.jit
def get_pixel_mask(height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    y, x = get_coordinates(ROWS, COLUMNS)
    return (y < height) & (x < width)


@triton.jit
def get_stride(width):
    """Return the pixel count of a row with its halo."""
    return (width + 2 * HALO - 1) // HALO * HALO


@triton.jit
def get_row_pointer(buffer, y, height, width, CHANNELS: tl.constexpr):
    """Return the start of row `y` of this program's image, before the left halo."""
    row = tl.program_id(2) * (height + HALO) + HALO + y
    return buffer + row.to(tl.int64) * (get_stride(width) * CHANNELS)


@triton.jit
def get_tile_pointers(
    buffer, height, width, CHANNELS: tl.constexpr, GROUP_SIZE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Return a pointer to the first channel of each pixel of the tile."""
    origin = get_row_pointer(buffer, tl.program_id(1) * ROWS, height, width, CHANNELS)
    origin += (HALO + tl.program_id(0) * COLUMNS) * GROUP_SIZE
    index = tl.arange(0, ROWS * COLUMNS)
    return origin + (index // COLUMNS * (get_stride(width) * CHANNELS) + index % COLUMNS * GROUP_SIZE)


@triton.jit
def get_feature_pointers(
    buffer, height, width, CHANNELS: tl.constexpr, LENGTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Return pointers to the first LENGTH channels of the tile, in a feature map with CHANNELS channels."""
    channels = tl.arange(0, LENGTH)
    offsets = channels // GROUP * (get_stride(width) * GROUP) + channels % GROUP
    return get_tile_pointers(buffer, height, width, CHANNELS, GROUP, ROWS, COLUMNS)[:, None] + offsets[None, :]


@triton.jit
def load_matrix(matrix, ROW_COUNT: tl.constexpr, COLUMN_COUNT: tl.constexpr):
    return tl.load(matrix + tl.arange(0, ROW_COUNT)[:, None] * COLUMN_COUNT + tl.arange(0, COLUMN_COUNT)[None, :])


@triton.jit
def make_operand(values):
    """Return an opaque FP16 copy. Without it, Triton converts each tap to the matrix operand layout, and spills."""
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [values.to(tl.float16)], tl.float16, False, 2)


@triton.jit
def saturate_values(values, scale):
    """Return `values` clipped to the INT8 range of `scale`, if it is given, but not rounded."""
    if scale is not None:
        step = tl.load(scale)
        values = tl.minimum(tl.maximum(values, (-128 * step).to(values.dtype)), (127 * step).to(values.dtype))
    return values


@triton.jit
def find_neighbors(index, length, source_length):
    """Return the two source indices and the second one's weight, for a linear resize with half-pixel centers."""
    position = tl.minimum(tl.maximum((index + 0.5) * (source_length / length) - 0.5, 0.0), source_length - 1.0)
    lower = position.to(tl.int32)
    return lower, tl.minimum(lower + 1, source_length - 1), position - lower


@triton.jit
def interpolate_bilinear(source, y, x, height, width, source_height, source_width, row_stride, column_stride):
    top, bottom, row_weight = find_neighbors(y, height, source_height)
    left, right, column_weight = find_neighbors(x, width, source_width)
    upper = tl.load(source + (top * row_stride + left * column_stride)).to(tl.float32)
    upper += (tl.load(source + (top * row_stride + right * column_stride)).to(tl.float32) - upper) * column_weight
    lower = tl.load(source + (bottom * row_stride + left * column_stride)).to(tl.float32)
    lower += (tl.load(source + (bottom * row_stride + right * column_stride)).to(tl.float32) - lower) * column_weight
    return upper + (lower - upper) * row_weight


@triton.jit
def store_features(
    output, scale, features, height, width, CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Store the first CHANNELS channels of `features`: quantized by `scale` for INT8, and saturated for FP16."""
    LENGTH: tl.constexpr = features.shape[1]
    if output.dtype.element_ty == tl.int8:
        levels = tl.minimum(tl.maximum(features.to(tl.float32) * (1.0 / tl.load(scale)), -128.0), 127.0)
        features = (levels + ROUNDING_OFFSET).to(tl.int32, bitcast=True)
    else:
        features = saturate_values(features, scale)
    mask = get_pixel_mask(height, width, ROWS, COLUMNS)[:, None] & (tl.arange(0, LENGTH) < CHANNELS)[None, :]
    pointers = get_feature_pointers(output, height, width, CHANNELS, LENGTH, ROWS, COLUMNS)
    tl.store(pointers, features.to(output.dtype.element_ty), mask)


@triton.jit
def store_planes(
    planes, projection, features, height, width, PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Store the reduction of `features` in plane 0, and the attention's 1×1 convolution in the other planes.

    `projection` has a row of weights for each plane, followed by the biases.
    """
    LENGTH: tl.constexpr = features.shape[1]
    pointers = get_tile_pointers(planes, height, width, PLANES, 1, ROWS, COLUMNS)
    mask = get_pixel_mask(height, width, ROWS, COLUMNS)
    values = features.to(tl.float32)
    for plane in tl.static_range(PLANES):
        if plane == 1:
            values = tl.maximum(values, 0.0)
        result = tl.sum(values * load_matrix(projection + plane * LENGTH, 1, LENGTH), 1)
        tl.store(pointers + plane * get_stride(width), result + tl.load(projection + PLANES * LENGTH + plane), mask)


@triton.jit
def store_layer_outputs(
    features, height, width, output, output_scale, head_output, head_weight, head_bias, head_scale, head_output_scale,
    CHANNELS: tl.constexpr, IS_POOLED: tl.constexpr, HEAD_CHANNELS: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    """The epilogue of the stem and the blocks. The unpooled output of a stage's last layer is never stored.

    `head_output` is the input of the dilated branches if `head_bias` is given, and otherwise the head's planes.
    """
    LENGTH: tl.constexpr = features.shape[1]
    if IS_POOLED:
        windows = tl.reshape(features, (ROWS // 2, 2, COLUMNS // 2, 2, LENGTH))
        pooled = tl.reshape(tl.max(tl.max(windows, 3), 1), (ROWS * COLUMNS // 4, LENGTH))
        store_features(output, output_scale, pooled, height // 2, width // 2, CHANNELS, ROWS // 2, COLUMNS // 2)
    elif output is not None:
        store_features(output, output_scale, features, height, width, CHANNELS, ROWS, COLUMNS)
    features = saturate_values(features, head_scale)
    if head_bias is not None:
        hidden = tl.dot(make_operand(tl.maximum(features, 0.0)), load_matrix(head_weight, LENGTH, HEAD_CHANNELS))
        hidden += load_matrix(head_bias, 1, HEAD_CHANNELS)
        store_features(head_output, head_output_scale, hidden, height, width, HEAD_CHANNELS, ROWS, COLUMNS)
    elif head_output is not None:
        store_planes(head_output, head_weight, features, height, width, HEAD_CHANNELS, ROWS, COLUMNS)


@triton.jit
def compute_side_output(
    planes, attention, height, width, PLANES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Return plane 0 times the attention. `attention` has a 3×3 kernel for each other plane, followed by the bias."""
    pointers, stride = get_tile_pointers(planes, height, width, PLANES, 1, ROWS, COLUMNS), get_stride(width)
    logits = tl.zeros((ROWS * COLUMNS,), tl.float32) + tl.load(attention + 9 * (PLANES - 1))
    for index in tl.static_range(9 * (PLANES - 1)):
        offset = ((index // 3 % 3 - 1) * PLANES + index // 9 + 1) * stride + index % 3 - 1
        logits += tl.load(pointers + offset) * tl.load(attention + index)
    return tl.load(pointers) * tl.sigmoid(logits)

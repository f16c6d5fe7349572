"""MediaPipe's custom operators. Their options are the bytes of LiteRT's C structs."""

from __future__ import annotations

import struct

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.file import ENUMS
from opweave.frontends.tflite.operators.conventions import clamped, require_rank, sliding
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, INT64
from opweave.ir.graph import Value
from opweave.ops import placement, transposed_convolution, windows

_PADDINGS = {1: "SAME", 2: "VALID"}  # The C enumeration starts with "unknown".


def _window_options(node: NodeContext, count: int) -> tuple[str, tuple[int, int], list[int]]:
    """The padding, the strides with the height's first, and the `count` fields that follow."""
    if len(node.custom_options) < (size := 4 * (3 + count)):
        raise InvalidModelError(f"its options have {len(node.custom_options)} bytes, but need at least {size}.")
    padding, stride_w, stride_h, *rest = struct.unpack_from(f"<{3 + count}i", node.custom_options)
    if padding not in _PADDINGS:
        raise InvalidModelError(f"its padding is {padding}, but it must be 1 (SAME) or 2 (VALID).")
    if min(stride_h, stride_w) < 1:
        raise InvalidModelError(f"its strides are {[stride_h, stride_w]}, but they must be at least 1.")
    return _PADDINGS[padding], (stride_h, stride_w), rest


def _pool_options(node: NodeContext) -> tuple[str, tuple[int, int], tuple[int, int], str]:
    """The padding, the strides, the window and the activation."""
    padding, strides, (width, height, activation) = _window_options(node, 3)
    if min(height, width) < 1:
        raise InvalidModelError(f"its window is {[height, width]}, but its sizes must be at least 1.")
    names = dict(enumerate(ENUMS["fused_activation_function"]))
    return padding, strides, (height, width), names.get(activation, "NONE")


def _corners(pooled: Value, axis: int, stride: int, before: dims.Dim) -> Value:
    """Where each element's window starts on an axis."""
    return ops.positions_along(pooled, axis) * stride - before


@tflite_op("Convolution2DTransposeBias", domain="custom", raw_options=True)
def conv_transpose_with_bias(x: Value, weights: Value, bias: Value, *, node: NodeContext) -> Value:
    """With SAME, MediaPipe's kernel cuts off what a convolution of the input would pad.

    That leaves too little if a size is no multiple of its stride. Where the file declares a result of stride times the
    input's size, that is given, as by the XNNPACK delegate.
    """
    padding, strides, _ = _window_options(node, 0)
    require_rank(x, 4, "the input")
    require_rank(weights, 4, "the filter")
    given, declared = (each.example_shape[1:3] if each else () for each in (node.inputs[0], node.output))
    is_multiplied = declared == tuple(size * stride for size, stride in zip(given, strides))
    cuts = sliding(strides if is_multiplied else x.shape[1:3], weights.shape[1:3], padding, strides)
    sums = transposed_convolution.conv_transpose(x, ops.transpose(weights, (1, 2, 3, 0)), cuts)
    return sums + ops.require_shape(bias, weights.shape[:1], "the bias")


@tflite_op("MaxPoolingWithArgmax2D", domain="custom", raw_options=True)
def max_pool_with_taps(x: Value, *, node: NodeContext) -> list[Value]:
    """Each maximum, and its row-major place in its window plus 0.1, as a float."""
    padding, strides, window, activation = _pool_options(node)
    require_rank(x, 4, "the input")
    moves = sliding(x.shape[1:3], window, padding, strides)
    offsets = windows.max_pool_positions(x, window, moves)
    rows = offsets / dims.maximum(x.shape[2], 1)
    down = rows - _corners(offsets, 1, strides[0], moves.before[0])
    across = offsets - rows * x.shape[2] - _corners(offsets, 2, strides[1], moves.before[1])
    maxima = clamped(windows.pool(x, "maximum", window, moves), activation)
    return [maxima, ops.cast(down * window[1] + across, FLOAT32) + 0.1]


@tflite_op("MaxUnpooling2D", domain="custom", raw_options=True)
def max_unpool(x: Value, places: Value, *, node: NodeContext) -> Value:
    """Float places are those of MaxPoolingWithArgmax2D, and what they put outside the result is dropped.

    LiteRT has an operator of the same name, whose places are integers: offsets in an image, as of MaxPoolWithArgmax.
    """
    padding, strides, window, _ = _pool_options(node)
    require_rank(x, 4, "the input")
    places, (batch, *space, channels) = ops.require_shape(places, x.shape, "the indices"), x.shape
    if places.dtype != FLOAT32:
        axes = zip(space, strides, strides if padding == "SAME" else window)
        height, width = (dims.maximum((size - 1) * stride + last, 0) for size, stride, last in axes)
        offsets = ops.cast(places, INT64) + ops.positions_along(x, 0) * (height * width * channels)
        return placement.unpool(x, offsets, (batch, height, width, channels))

    taps = ops.cast(places, INT64)
    within, indices, inside = (taps / window[1], ops.remainder(taps, window[1])), [], x.graph.constant(True)
    height, width = (size * extent for size, extent in zip(space, window))
    for axis, (size, stride, extent) in enumerate(zip(space, strides, window)):
        before = dims.maximum((size - 1) * (stride - extent), 0) // 2
        indices.append(_corners(x, axis + 1, stride, before) + within[axis])
        inside = inside & (indices[-1] >= 0) & (indices[-1] < size * extent)
    pixels = ops.where(inside, indices[0] * width + indices[1], height * width)  # A spare one takes what is dropped.
    blank = ops.full_like(x, 0, (batch, height * width + 1, channels))
    placed = ops.scatter(blank, [ops.positions_along(x, 0), pixels, ops.positions_along(x, 3)], x)
    return ops.reshape(ops.narrow(placed, 1, 0, height * width), (batch, height, width, channels))

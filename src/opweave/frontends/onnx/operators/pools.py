"""Pools, and LRN, which pools across channels."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.windows import (
    WINDOW_TOO_LARGE,
    channels_first,
    channels_last,
    checked_list,
    padded_sizes,
    sliding,
    spatial_shape,
)
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import windows
from opweave.ops.windows import Sliding


def pool_sliding(
    x: Value, window: Ints, auto_pad: str, ceil_mode: bool, dilations: Ints, pads: Ints, strides: Ints
) -> Sliding:
    space = spatial_shape(x)
    if not window:
        raise InvalidModelError(f"kernel_shape is empty, but for this input it must have {len(space)} entries.")
    moving = sliding(space, checked_list("kernel_shape", window, len(space), 1), auto_pad, pads, strides, dilations)
    if auto_pad.startswith("SAME"):
        return moving
    spans, padded = windows.extents(window, moving.dilations), padded_sizes(space, moving)
    moving = windows.with_partial_windows(moving, window) if ceil_mode else moving
    for size, span, room, stride in zip(space, spans, padded_sizes(space, moving), moving.strides):
        # The formula for the result's size may give 0, but no less.
        fits = dims.either(dims.at_most(span, room + stride), dims.equal(size, 0))
        x.graph.require(fits, WINDOW_TOO_LARGE, spans, padded)
    return moving


def _column_major(offset: Value, space: Shape) -> Value:
    result = ops.full_like(offset, 0, ())
    for size in reversed(space):
        outer = offset / dims.maximum(size, 1)
        result, offset = result * size + (offset - outer * size), outer
    return result


@onnx_op("MaxPool", since=1)
def max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    node: NodeContext,
) -> Sequence[Value]:
    if storage_order not in (0, 1):
        raise InvalidModelError(f"storage_order is {storage_order}, but it must be 0 or 1.")
    moving = pool_sliding(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    maxima = channels_first(windows.pool(channels_last(x), "maximum", kernel_shape, moving))
    if node.output_count < 2:
        return [maxima]
    offsets = channels_first(windows.max_pool_positions(channels_last(x), kernel_shape, moving))
    offsets = _column_major(offsets, spatial_shape(x)) if storage_order else offsets
    planes = ops.reshape(ops.iota(x.graph, x.shape[0] * x.shape[1]), (*x.shape[:2], *(1,) * (x.rank - 2)))
    return [maxima, offsets + planes * dims.product(spatial_shape(x))]


@onnx_op("AveragePool", since=1)
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    common_dtype("AveragePool", x.tensor, allowed=FLOATS)
    moving = pool_sliding(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    # What a window overhangs in ceil mode is not padding, and is never counted.
    counted = sliding(spatial_shape(x), kernel_shape, auto_pad, pads, strides, dilations) if count_include_pad else None
    return channels_first(windows.average_pool(channels_last(x), kernel_shape, moving, counted))


def _check_norm(x: Value, p: float) -> None:
    common_dtype("a norm", x.tensor, allowed=FLOATS)
    if not p > 0:
        raise InvalidModelError(f"p is {p}, but it must be positive.")


@onnx_op("LpPool", since=1)
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_norm(x, p)
    moving = pool_sliding(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    return channels_first(windows.lp_pool(channels_last(x), p, kernel_shape, moving))


@onnx_op("GlobalAveragePool", since=1)
def global_average_pool(x: Value) -> Value:
    return ops.reduce_mean(x, range(2, x.rank), keepdims=True)


@onnx_op("GlobalMaxPool", since=1)
def global_max_pool(x: Value) -> Value:
    return ops.reduce_max(x, range(2, x.rank), keepdims=True)


@onnx_op("GlobalLpPool", since=1)
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    _check_norm(x, p)
    return windows.global_lp_pool(x, p, range(2, x.rank))


@onnx_op("LRN", since=1)
def lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    common_dtype("LRN", x.tensor, allowed=FLOATS)
    if size < 1:
        raise InvalidModelError(f"size is {size}, but it must be at least 1.")
    before, after = (size - 1) // 2, size // 2
    result = windows.local_response_norm(channels_last(x), before, after, bias=bias, scale=alpha / size, exponent=beta)
    return channels_first(result)

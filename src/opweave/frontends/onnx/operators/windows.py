"""Convolution and pooling. ONNX puts channels before space; the transposes made here cancel between layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import Ints, NodeContext, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOATS, INT8, INT32, UINT8
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import quantization, windows
from opweave.ops.windows import Sliding

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
WINDOW_TOO_LARGE = "the window spans {}, but it must fit in the padded input, whose spatial sizes are {}."


def spatial_shape(x: Value) -> Shape:
    if x.rank < 3:
        raise InvalidModelError(f"the input is {x.type}, but it needs batch, channel and spatial axes.")
    return x.shape[2:]


def channels_last(x: Value) -> Value:
    return ops.move_axis(x, 1, len(spatial_shape(x)) + 1)


def channels_first(x: Value) -> Value:
    return ops.move_axis(x, -1, 1)


def checked_list(name: str, values: Ints, count: int, least: int) -> Ints:
    """An attribute with `count` entries, each of which is `least` by default."""
    if values and len(values) != count:
        raise InvalidModelError(f"{name} is {list(values)}, but for this input it must have {count} entries.")
    if any(value < least for value in values):
        raise InvalidModelError(f"{name} is {list(values)}, but each entry must be at least {least}.")
    return values or (least,) * count


def _halves(totals: Sequence[Dim], auto_pad: str) -> tuple[Shape, Shape]:
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def explicit_sliding(rank: int, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Sliding:
    is_explicit = one_of("auto_pad", auto_pad or "NOTSET", AUTO_PADS) == "NOTSET"
    pads = checked_list("pads", pads if is_explicit else (), 2 * rank, 0)
    strides, dilations = checked_list("strides", strides, rank, 1), checked_list("dilations", dilations, rank, 1)
    return Sliding(strides, dilations, pads[:rank], pads[rank:])


def sliding(space: Shape, window: Shape, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Sliding:
    moving = explicit_sliding(len(space), auto_pad, pads, strides, dilations)
    if not auto_pad.startswith("SAME"):
        return moving
    totals = windows.same_padding(space, window, moving.strides, moving.dilations)
    return Sliding(moving.strides, moving.dilations, *_halves(totals, auto_pad))


def _padded(space: Shape, moving: Sliding) -> Shape:
    return tuple(before + size + after for before, size, after in zip(moving.before, space, moving.after))


def window_of(x: Value, weights: Value, kernel_shape: Ints, group: int) -> Shape:
    rank = len(spatial_shape(x))
    if weights.rank != x.rank:
        raise InvalidModelError(f"the weights are {weights.type}, but they must have {x.rank} axes, as the input has.")
    if group < 1:
        raise InvalidModelError(f"group is {group}, but it must be at least 1.")
    window = weights.shape[2:]
    for size in window:
        x.graph.require(dims.less(0, size), "the weights have a window of {}, but sizes must be at least 1.", window)
    for size, declared in zip(window, kernel_shape and checked_list("kernel_shape", kernel_shape, rank, 1)):
        message = "kernel_shape is {}, but it must equal the window of the weights, which is {}."
        x.graph.require(dims.equal(size, declared), message, kernel_shape, window)
    return window


def _convolve(
    x: Value, weights: Value, auto_pad: str, dilations: Ints, group: int, kernel_shape: Ints, pads: Ints, strides: Ints
) -> Value:
    """The result has its channels last."""
    window, space = window_of(x, weights, kernel_shape, group), spatial_shape(x)
    moving = sliding(space, window, auto_pad, pads, strides, dilations)
    if not auto_pad.startswith("SAME"):
        spans, padded = windows.extents(window, moving.dilations), _padded(space, moving)
        for size, span, room in zip(space, spans, padded):
            x.graph.require(dims.either(dims.at_most(span, room), dims.equal(size, 0)), WINDOW_TOO_LARGE, spans, padded)
    filters = ops.transpose(weights, (*range(2, weights.rank), 1, 0))
    return windows.conv(channels_last(x), filters, moving, groups=group)


def with_bias(result: Value, bias: Value | None) -> Value:
    if bias is None:
        return result
    message = "the bias has shape {}, but it must have one element for each of the {} filters."
    result.graph.require(dims.equal(bias.size, result.shape[-1]), message, bias.shape, result.shape[-1])
    return result + ops.reshape(bias, result.shape[-1:])


@onnx_op("Conv", since=1)
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    result = _convolve(x, weights, auto_pad, dilations, group, kernel_shape, pads, strides)
    return channels_first(with_bias(result, bias))


def _centred(x: Value, zero_point: Value | None, *, per_filter: bool) -> Value:
    if x.dtype not in (INT8, UINT8):
        raise InvalidModelError(f"an operand is {x.type}, but it must be int8 or uint8.")
    if zero_point is None:
        return quantization.centred(x, None, INT32)
    common_dtype("subtracting a zero point", x.tensor, zero_point.tensor)
    fits = dims.either(dims.equal(zero_point.size, 1), dims.equal(zero_point.size, x.shape[0]) if per_filter else 0)
    allowed = "one element, or one for each filter" if per_filter else "one element"
    x.graph.require(fits, f"a zero point has shape {{}}, but it must have {allowed}.", zero_point.shape)
    offset = ops.along_axis(zero_point, 0, x.rank) if per_filter else ops.reshape(zero_point, ())
    return quantization.centred(x, ops.stretch_to(offset, x.shape), INT32)


@onnx_op("ConvInteger", since=10)
def conv_integer(
    x: Value,
    weights: Value,
    x_zero_point: Value | None = None,
    weights_zero_point: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window_of(x, weights, kernel_shape, group)
    x, weights = _centred(x, x_zero_point, per_filter=False), _centred(weights, weights_zero_point, per_filter=True)
    return channels_first(_convolve(x, weights, auto_pad, dilations, group, kernel_shape, pads, strides))


@onnx_op("ConvTranspose", since=1)
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window, space, rank = window_of(x, weights, kernel_shape, group), spatial_shape(x), x.rank - 2
    moving = explicit_sliding(rank, auto_pad, pads, strides, dilations)
    extra = checked_list("output_padding", output_padding, rank, 0)
    if any(added >= max(steps) for added, *steps in zip(extra, moving.strides, moving.dilations)):
        raise InvalidModelError(f"output_padding is {list(extra)}, but each must be less than its stride or dilation.")
    if output_shape or auto_pad.startswith("SAME"):
        # Some exporters list the batch and the channels too.
        given = checked_list("output_shape", output_shape[2:] if len(output_shape) == x.rank else output_shape, rank, 0)
        wanted = given if output_shape else [size * stride for size, stride in zip(space, moving.strides)]
        axes = zip(space, moving.strides, windows.extents(window, moving.dilations), wanted)
        surplus = [(size - 1) * stride + span - target for size, stride, span, target in axes]
        before, _ = _halves([dims.maximum(cut + added, 0) for cut, added in zip(surplus, extra)], auto_pad)
        moving = replace(moving, before=before, after=tuple(cut - first for cut, first in zip(surplus, before)))
    else:
        moving = replace(moving, after=tuple(cut - added for cut, added in zip(moving.after, extra)))

    channels, per_group = weights.shape[:2]
    message = "the input has {} channels, but the weights need {}."
    x.graph.require(dims.equal(x.shape[1], channels), message, x.shape[1], channels)
    x.graph.require(dims.equal(channels % group, 0), "{} channels cannot be split into {} groups.", channels, group)
    grouped = ops.reshape(weights, (group, channels // group, per_group, *window))
    filters = ops.transpose(grouped, (*range(3, grouped.rank), 1, 0, 2))
    filters = ops.reshape(filters, (*window, channels // group, group * per_group))
    return channels_first(with_bias(windows.conv_transpose(channels_last(x), filters, moving, groups=group), bias))


def pool_sliding(
    x: Value, window: Ints, auto_pad: str, ceil_mode: bool, dilations: Ints, pads: Ints, strides: Ints
) -> Sliding:
    space = spatial_shape(x)
    if not window:
        raise InvalidModelError(f"kernel_shape is empty, but for this input it must have {len(space)} entries.")
    moving = sliding(space, checked_list("kernel_shape", window, len(space), 1), auto_pad, pads, strides, dilations)
    if auto_pad.startswith("SAME"):
        return moving
    spans, padded = windows.extents(window, moving.dilations), _padded(space, moving)
    moving = windows.with_partial_windows(moving, window) if ceil_mode else moving
    for size, span, room, stride in zip(space, spans, _padded(space, moving), moving.strides):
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

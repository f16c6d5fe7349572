"""Convolutions."""

from __future__ import annotations

from dataclasses import replace

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.windows import (
    WINDOW_TOO_LARGE,
    channels_first,
    channels_last,
    checked_list,
    explicit_sliding,
    halves,
    padded_sizes,
    sliding,
    spatial_shape,
)
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import INT8, INT32, UINT8
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import quantization, transposed_convolution, windows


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
        spans, padded = windows.extents(window, moving.dilations), padded_sizes(space, moving)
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
        before, _ = halves([dims.maximum(cut + added, 0) for cut, added in zip(surplus, extra)], auto_pad)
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
    sums = transposed_convolution.conv_transpose(channels_last(x), filters, moving, groups=group)
    return channels_first(with_bias(sums, bias))

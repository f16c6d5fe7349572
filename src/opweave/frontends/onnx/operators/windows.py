"""Convolution and pooling. ONNX puts channels before space; the transposes made here cancel between layers."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import Ints, one_of, onnx_op
from opweave.ir.dims import Shape
from opweave.ir.graph import Value
from opweave.ops import windows
from opweave.ops.windows import Sliding


def channels_last(x: Value) -> Value:
    if x.rank < 3:
        raise InvalidModelError(f"the input is {x.type}, but it needs batch, channel and spatial axes.")
    return ops.move_axis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return ops.move_axis(x, -1, 1)


def sliding(space: Shape, window: Shape, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Sliding:
    rank = len(space)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if one_of("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")).startswith("SAME"):
        totals = windows.same_padding(space, window, strides, dilations)
        less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        return Sliding(strides, dilations, *((less, more) if auto_pad == "SAME_UPPER" else (more, less)))
    pads = pads if pads and auto_pad != "VALID" else (0,) * 2 * rank
    return Sliding(strides, dilations, pads[:rank], pads[rank:])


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
    moving = sliding(x.shape[2:], weights.shape[2:], auto_pad, pads, strides, dilations)
    filters = ops.transpose(weights, (*range(2, weights.rank), 1, 0))
    result = windows.conv(channels_last(x), filters, moving, groups=group)
    return channels_first(result if bias is None else result + ops.reshape(bias, result.shape[-1:]))


@onnx_op("MaxPool", since=1)
def max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Value:
    moving = sliding(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    return channels_first(windows.pool(channels_last(x), "maximum", kernel_shape, moving))


@onnx_op("GlobalAveragePool", since=1)
def global_average_pool(x: Value) -> Value:
    return ops.reduce_mean(x, range(2, x.rank), keepdims=True)

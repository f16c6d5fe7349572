"""DeformConv and MaxRoiPool."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.convolutions import window_of, with_bias
from opweave.frontends.onnx.operators.windows import (
    WINDOW_TOO_LARGE,
    channels_first,
    channels_last,
    explicit_sliding,
    padded_sizes,
    spatial_shape,
)
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOATS, INT64
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import regions, windows


@onnx_op("DeformConv", since=19)
def deform_conv(
    x: Value,
    weights: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    common_dtype("DeformConv", *(each.tensor for each in (x, weights, offset, bias, mask) if each), allowed=FLOATS)
    if offset_group < 1:
        raise InvalidModelError(f"offset_group is {offset_group}, but it must be at least 1.")
    window, space, rank = window_of(x, weights, kernel_shape, group), spatial_shape(x), x.rank - 2
    (batch, channels), (filters, depth), require = x.shape[:2], weights.shape[:2], x.graph.require
    message = "the input has {} channels, but the weights need {}."
    require(dims.equal(channels, depth * group), message, channels, depth * group)
    require(dims.equal(filters % group, 0), "{} filters cannot be split into {} groups.", filters, group)
    message = "{} channels cannot be split into {} offset groups."
    require(dims.equal(channels % offset_group, 0), message, channels, offset_group)

    moving = explicit_sliding(rank, "NOTSET", pads, strides, dilations)
    spans = windows.extents(window, moving.dilations)
    padded = padded_sizes(space, moving)
    for span, room in zip(spans, padded):
        require(dims.at_most(span, room), WINDOW_TOO_LARGE, spans, padded)
    positions = [dims.maximum(room - span, 0) // step + 1 for room, span, step in zip(padded, spans, moving.strides)]
    rows, points = offset_group * dims.product(window), (batch, offset_group, *window, *positions)
    offset = ops.require_shape(offset, (batch, rows * rank, *positions), "offset")
    by_axis = ops.split(ops.reshape(offset, (batch, rows, rank, *positions)), 2, (1,) * rank)
    result = regions.deformable_conv(
        channels_last(ops.widen(x)),
        ops.transpose(weights, (*range(2, weights.rank), 1, 0)),
        [ops.reshape(each, points) for each in by_axis],
        mask and ops.reshape(ops.require_shape(mask, (batch, rows, *positions), "mask"), points),
        moving,
        groups=group,
    )
    return channels_first(ops.cast(with_bias(result, bias and ops.widen(bias)), x.dtype))


@onnx_op("MaxRoiPool", since=1)
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1) -> Value:
    common_dtype("MaxRoiPool", x.tensor, rois.tensor, allowed=FLOATS)
    if (x.rank, rois.rank) != (4, 2):
        raise InvalidModelError(f"the input is {x.type} and rois is {rois.type}, but they must have 4 and 2 axes.")
    if len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise InvalidModelError(f"pooled_shape is {list(pooled_shape)}, but it must be two sizes of at least 1.")
    rois = ops.widen(ops.require_shape(rois, (rois.shape[0], 5), "rois"))
    images = ops.cast(ops.take(rois, x.graph.constant(0, INT64), 1), INT64)
    # A region lists x before y. The specification leaves the rounding open, so it is ONNX Runtime's.
    corners = ops.round_half_away(ops.take(rois, x.graph.constant([2, 1, 4, 3], INT64), 1) * spatial_scale)
    bins = pooled_shape[0], pooled_shape[1]
    return channels_first(regions.max_pool_regions(channels_last(x), corners, images, bins))

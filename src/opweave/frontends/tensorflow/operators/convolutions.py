"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.sliding import Layout, Movement
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.ops import windows
from opweave.ops.checks import require_rank


def count_groups(x: Value, channels: Dim, filter_shape: Shape) -> int:
    """A filter with fewer channels than the input makes a convolution grouped."""
    per_group = filter_shape[-2]
    divisor = dims.maximum(per_group, 1)
    groups = dims.floor_div(channels, divisor)
    message = "the input has {} channels, but that must be a positive multiple of the filter's {}."
    is_multiple = dims.less(0, groups) * dims.equal(groups * per_group, channels)
    x.graph.require(is_multiple, message, channels, per_group)
    return max(ops.decide(x.graph, groups), 1)


def depthwise_groups(x: Value, channels: Dim, filter_shape: Shape) -> int:
    message = "the input has {} channels, but the filter has {}: they must be equal."
    x.graph.require(dims.equal(channels, filter_shape[2]), message, channels, filter_shape[2])
    return ops.decide(x.graph, channels if isinstance(channels, int) else filter_shape[2])


def convolve(x: Value, weights: Value, movement: Movement) -> Value:
    """`x` and the result have their channels last."""
    require_rank(weights, x.rank, "the filter")
    groups = count_groups(x, x.shape[-1], weights.shape)
    return windows.conv(x, weights, movement.over(x, x.shape[1:-1], weights.shape[:-2]), groups=groups)


def convolve_depthwise(x: Value, weights: Value, movement: Movement) -> Value:
    height, width, _, multiplier = require_rank(weights, 4, "the filter").shape
    groups = depthwise_groups(x, x.shape[-1], weights.shape)
    weights = ops.reshape(weights, (height, width, min(groups, 1), groups * multiplier))
    return windows.conv(x, weights, movement.over(x, x.shape[1:-1], (height, width)), groups=max(groups, 1))


@tf_op("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(
    x: Value,
    weights: Value,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
    node: NodeContext,
) -> Value:
    layout = Layout.of(data_format)
    movement = Movement(layout, strides, padding, explicit_paddings, dilations)
    apply = convolve_depthwise if node.definition.op == "DepthwiseConv2dNative" else convolve
    return layout.outward(apply(layout.inward(x), weights, movement))


@tf_op("Conv")
def conv_of_any_rank(
    x: Value,
    weights: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    data_format: str,
    dilations: Sequence[int],
    batch_dims: int,
) -> Value:
    """The shapes decide the groups here too, whatever the attribute says."""
    if batch_dims < 0 or x.rank - batch_dims - 1 not in (2, 3):
        raise InvalidModelError(f"the input is {x.type}, but after {batch_dims} batch axes it must have 3 or 4 more.")
    batch, image = x.shape[:batch_dims], x.shape[batch_dims:]
    layout = Layout(len(image) + 1, data_format == "CHANNELS_FIRST")
    images = layout.inward(ops.reshape(x, (dims.product(batch), *image)))
    result = layout.outward(convolve(images, weights, Movement(layout, strides, padding, explicit_paddings, dilations)))
    return ops.reshape(result, (*batch, *result.shape[1:]))

"""The operators on blocks of channels that ONNX Runtime's optimiser writes.

Standard operators between them see the blocks too, so each of these leaves the blocks and enters them again, and
the passes cancel those steps. The reader adds the attribute `block_size`.
"""

from __future__ import annotations

from collections.abc import Callable

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import NCHWC
from opweave.frontends.onnx.inputs import check_floats, check_rank
from opweave.frontends.onnx.operators import pools, windows
from opweave.frontends.onnx.operators.microsoft_layers import fused_conv
from opweave.frontends.onnx.operators.resize import resize_
from opweave.frontends.onnx.operators.windows import channels_first, checked_list
from opweave.frontends.onnx.signatures import Floats, Ints, NodeContext, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Value
from opweave.ops import channel_blocks


def _check_image(x: Value, block: int) -> None:
    check_floats(x)
    check_rank(x, "an input", 4)
    if block < 1:
        raise InvalidModelError(f"block_size is {block}, but it must be at least 1.")


def _plain(x: Value, block: int) -> Value:
    _check_image(x, block)
    return channels_first(channel_blocks.from_blocks(x, block))


def _blocked(x: Value, block: int) -> Value:
    return channel_blocks.to_blocks(windows.channels_last(x), block)


@onnx_op("ReorderInput", since=1, domain=NCHWC)
def reorder_input(x: Value, *, block_size: int, channels_last: int = 0) -> Value:
    _check_image(x, block_size)
    x = x if channels_last else windows.channels_last(x)
    missing = dims.ceil_div(x.shape[3], block_size) * block_size - x.shape[3]
    return channel_blocks.to_blocks(ops.pad(x, (0,) * 4, (0, 0, 0, missing)), block_size)


@onnx_op("ReorderOutput", since=1, domain=NCHWC)
def reorder_output(x: Value, *, block_size: int, channels: int, channels_last: int = 0) -> Value:
    result = ops.narrow(_plain(x, block_size), 1, 0, channels)
    return windows.channels_last(result) if channels_last else result


@onnx_op("Conv", since=1, domain=NCHWC)
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    block_size: int,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_image(weights, block_size)
    # An input with fewer channels than a block is not in blocks, and neither are the channels of its filters.
    is_narrow = ops.decide(x.graph, dims.less(weights.shape[1], block_size))
    result = fused_conv(
        x if is_narrow and group == 1 else _plain(x, block_size),
        channel_blocks.filters_from_blocks(weights, block_size, inputs_too=not is_narrow),
        bias,
        residual and _plain(residual, block_size),
        activation=activation,
        activation_params=activation_params,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _blocked(result, block_size)


@onnx_op("MaxPool", since=1, domain=NCHWC)
def max_pool(
    x: Value,
    *,
    block_size: int,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    node: NodeContext,
) -> Value:
    maxima, *_ = pools.max_pool(
        _plain(x, block_size),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
        node=node,
    )
    return _blocked(maxima, block_size)


@onnx_op("AveragePool", since=1, domain=NCHWC)
def average_pool(
    x: Value,
    *,
    block_size: int,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    means = pools.average_pool(
        _plain(x, block_size),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    return _blocked(means, block_size)


def _in_blocks(function: Callable[[Value], Value]) -> Callable[..., Value]:
    def translation(x: Value, *, block_size: int) -> Value:
        return _blocked(function(_plain(x, block_size)), block_size)

    return translation


onnx_op("GlobalAveragePool", since=1, domain=NCHWC)(_in_blocks(pools.global_average_pool))
onnx_op("GlobalMaxPool", since=1, domain=NCHWC)(_in_blocks(pools.global_max_pool))


@onnx_op("Upsample", since=1, domain=NCHWC)
def upsample(
    x: Value,
    *,
    block_size: int,
    scales: Ints,
    coordinate_transformation_mode: str = "asymmetric",
    mode: str = "nearest",
) -> Value:
    if checked_list("scales", scales, 4, 1)[:2] != (1, 1):
        raise InvalidModelError(f"scales is {list(scales)}, but those of the batch and the channels must be 1.")
    is_linear = one_of("mode", mode, ("nearest", "linear")) == "linear"
    allowed = ("asymmetric", "align_corners", "half_pixel") if is_linear else ("asymmetric",)
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, allowed)
    result = resize_(
        _plain(x, block_size),
        scales=x.graph.constant(scales, FLOAT32),
        coordinate_transformation_mode=coordinate_transformation_mode,
        mode=mode,
        nearest_mode="floor",
    )
    return _blocked(result, block_size)

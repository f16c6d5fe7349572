"""Convolutions and matrix products, of floats, of integers, and of floats by integers ("dynamic range")."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators.conventions import activated, require_rank, sliding
from opweave.frontends.tflite.signatures import NodeContext, integer_form, tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT64, FLOATS, INT16, INT32, INT64, INTEGERS, UINT8, Array
from opweave.ir.graph import Value
from opweave.ops import fixed_point, windows

Product = Callable[[Value, Value], Value]


def with_bias(sums: Value, bias: Value | None) -> Value:
    if bias is None:
        return sums
    if (bias.dtype in FLOATS) != (sums.dtype in FLOATS):
        raise InvalidModelError(
            f"the bias is {bias.type}, but it must be {'floats' if sums.dtype in FLOATS else 'integers'}."
        )
    return sums + ops.cast(ops.require_shape(ops.reshape(bias, [bias.size]), sums.shape[-1:], "the bias"), sums.dtype)


def of_floats(product: Product, x: Value, weights: Value, bias: Value | None, activation: str) -> Value:
    if x.dtype not in FLOATS or weights.dtype not in FLOATS:
        raise InvalidModelError(f"its operands are {x.type} and {weights.type}, but integers need a scale.")
    return ops.cast(activated(with_bias(product(ops.widen(x), ops.widen(weights)), bias), activation), x.dtype)


def integer_sums(product: Product, x: Operand, weights: Operand, bias: Operand | None) -> Value:
    """16-bit activations are summed in int64, unless the bias is int32."""
    if weights.dtype not in INTEGERS or weights.dtype.itemsize > 2 or x.dtype.itemsize > 2:
        raise InvalidModelError(f"its operands are {x.value.type} and {weights.value.type}, but need at most 16 bits.")
    wide = INT64 if x.dtype == INT16 and (bias is None or bias.dtype == INT64) else INT32
    return with_bias(product(x.centred(wide), weights.centred(wide)), bias and bias.value)


def factors(x: Operand, weights: Operand, axis: int, node: NodeContext) -> Array:
    """From a step of the sums to a step of the result, for each filter."""
    scales = weights.encoding.along(axis)
    # For uint8, LiteRT multiplies the two scales in float32.
    step = (np.float32(x.scale) * scales).astype(FLOAT64) if x.dtype == UINT8 else x.scale * scales.astype(FLOAT64)
    return step / node.result.scale


def requantized(sums: Value, factor: Array, activation: str, node: NodeContext) -> Value:
    clamps_at_zero = node.result.limits(activation)[0] >= node.result.zero_point
    return node.result.from_steps(fixed_point.scale(sums, factor, positive_only=clamps_at_zero), activation)


def _convolution(
    product: Product, x: Operand, weights: Operand, bias: Operand | None, axis: int, activation: str, node: NodeContext
) -> Value | None:
    if x.dtype in FLOATS:
        return None
    return requantized(integer_sums(product, x, weights, bias), factors(x, weights, axis, node), activation, node)


def _conv(padding: str, strides: tuple[int, ...], dilations: tuple[int, ...], *, is_depthwise: bool = False) -> Product:
    def product(x: Value, weights: Value) -> Value:
        require_rank(x, 4, "the input")
        require_rank(weights, 4, "the filter")
        if is_depthwise:
            weights = ops.require_shape(weights, (1, *weights.shape[1:]), "the filter")
        kernel = ops.transpose(weights, (1, 2, 0, 3) if is_depthwise else (1, 2, 3, 0))
        # Open channels are taken to be those of an ordinary convolution, or of a multiplier of 1.
        channels = x.shape[3] if isinstance(x.shape[3], int) else kernel.shape[3 if is_depthwise else 2]
        groups = ops.decide(x.graph, dims.maximum(dims.floor_div(channels, kernel.shape[2]), 1))
        return windows.conv(
            x, kernel, sliding(x.shape[1:3], kernel.shape[:2], padding, strides, dilations), groups=groups
        )

    return product


def _register_conv(name: str, *, is_depthwise: bool) -> None:
    @tflite_op(name)
    def plain(
        x: Value,
        weights: Value,
        bias: Value | None = None,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        dilation_h_factor: int,
        dilation_w_factor: int,
        fused_activation_function: str,
    ) -> Value:
        product = _conv(
            padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), is_depthwise=is_depthwise
        )
        return of_floats(product, x, weights, bias, fused_activation_function)

    @integer_form(name)
    def integer(
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        dilation_h_factor: int,
        dilation_w_factor: int,
        fused_activation_function: str,
        node: NodeContext,
    ) -> Value | None:
        product = _conv(
            padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), is_depthwise=is_depthwise
        )
        return _convolution(product, x, weights, bias, 3 if is_depthwise else 0, fused_activation_function, node)


_register_conv("CONV_2D", is_depthwise=False)
_register_conv("DEPTHWISE_CONV_2D", is_depthwise=True)


def _dense(*, keep_num_dims: bool, weights_format: int) -> Product:
    if weights_format:
        raise UnsupportedError("its weights are shuffled for one kernel. Convert the model without that.")

    def product(x: Value, weights: Value) -> Value:
        require_rank(weights, 2, "the weights")
        rows = x if keep_num_dims else ops.reshape_inferring(x, (-1, weights.shape[1]))
        return ops.matmul(rows, ops.matrix_transpose(weights))

    return product


@tflite_op("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    fused_activation_function: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: int = 0,
) -> Value:
    product = _dense(keep_num_dims=keep_num_dims, weights_format=weights_format)
    return of_floats(product, x, weights, bias, fused_activation_function)


@integer_form("FULLY_CONNECTED")
def integer_fully_connected(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    fused_activation_function: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: int = 0,
    node: NodeContext,
) -> Value | None:
    if x.dtype in FLOATS:
        return None
    sums = integer_sums(_dense(keep_num_dims=keep_num_dims, weights_format=weights_format), x, weights, bias)
    # Unlike its convolutions, this reference kernel scales in float64.
    factor = x.scale * weights.encoding.along(0).astype(FLOAT64) / node.result.scale
    steps = ops.round_half_away(ops.cast(sums, FLOAT64) * sums.graph.constant(factor))
    return node.result.from_steps(ops.cast(steps, INT32), fused_activation_function)

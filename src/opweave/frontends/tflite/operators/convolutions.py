"""Convolutions and their transposes, in two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators import products
from opweave.frontends.tflite.operators.conventions import clamped, require_rank, sliding
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOATS, UINT8
from opweave.ir.graph import Value
from opweave.ops import transposed_convolution, windows


@dataclass(frozen=True)
class _Layer:
    x: Operand
    weights: Operand
    bias: Operand | None
    order: tuple[int, ...]  # Of the weights' axes, to make [*window, channels, filters].
    activation: str
    node: NodeContext
    bias_type: int = 0

    def __post_init__(self) -> None:
        require_rank(self.x.value, len(self.order), "the input")
        require_rank(self.weights.value, len(self.order), "the filter")

    def result(self, convolve: products.Product, *, asymmetric: bool = True) -> Value:
        x, weights, bias, axis = self.x, self.weights, self.bias, self.order[-1]

        def product(images: Value, filters: Value) -> Value:
            return convolve(images, ops.transpose(filters, self.order))

        if x.dtype in FLOATS:
            image = range(1, x.value.rank)
            sums = products.real_sums(product, x.value, weights, axis, over=image, asymmetric=asymmetric)
            return ops.cast(clamped(products.with_bias(sums, bias), self.activation), x.dtype)
        sums = products.integer_sums(product, x, weights, bias, products.sum_dtype(x, bias, self.bias_type))
        if x.dtype == UINT8:
            products.check_bias_scale(x, weights, bias, self.node)
        factors = products.factors(x, weights, axis, self.node)
        return products.requantized(sums, factors, self.activation, self.node)


def _conv(padding: str, strides: Sequence[int], dilations: Sequence[int], groups: int = 1) -> products.Product:
    return lambda x, kernel: windows.conv(
        x, kernel, sliding(x.shape[1:-1], kernel.shape[:-2], padding, strides, dilations), groups=groups
    )


def _groups(x: Value, weights: Value, node: NodeContext) -> int:
    """Where channels are open, the file's example sizes tell."""
    channels, per_group = (
        value.shape[3] if isinstance(value.shape[3], int) or not tensor else (1, *tensor.example_shape)[-1]
        for value, tensor in zip((x, weights), node.inputs)
    )
    is_told = isinstance(weights.shape[3], int) or per_group != 1
    return ops.decide(x.graph, dims.maximum(dims.floor_div(channels, per_group), 1)) if is_told and per_group else 1


@tflite_op("CONV_2D", on_operands=True)
def conv_2d(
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
    quantized_bias_type: int = 0,
    node: NodeContext,
) -> Value:
    layer = _Layer(x, weights, bias, (1, 2, 3, 0), fused_activation_function, node, quantized_bias_type)
    groups = _groups(x.value, weights.value, node)
    # For float inputs, LiteRT keeps its older, symmetric kernel for ungrouped weights whose scales are all equal.
    scales = set(weights.encoding.scales.flat) if weights.maybe_encoding else set()
    convolve = _conv(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), groups)
    return layer.result(convolve, asymmetric=groups > 1 or len(scales) > 1)


@tflite_op("DEPTHWISE_CONV_2D", on_operands=True)
def depthwise_conv_2d(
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
    depth_multiplier: int = 1,
    node: NodeContext,
) -> Value:
    layer = _Layer(x, weights, bias, (1, 2, 0, 3), fused_activation_function, node)
    filters = ops.require_shape(weights.value, (1, *weights.value.shape[1:]), "the filter")
    # The option may be out of date, so it counts only where the channels are open.
    channels = x.value.shape[3]
    channels = channels if isinstance(channels, int) else filters.shape[3] // max(depth_multiplier, 1)
    groups = max(ops.decide(node.graph, channels), 1)
    convolve = _conv(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), groups)
    return replace(layer, weights=replace(weights, value=filters)).result(convolve)


@tflite_op("CONV_3D", on_operands=True)
def conv_3d(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    node: NodeContext,
) -> Value:
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    layer = _Layer(x, weights, bias, (0, 1, 2, 3, 4), fused_activation_function, node)
    return layer.result(_conv(padding, strides, dilations))


def _conv_transpose(shape: Value, padding: str, strides: Sequence[int], dilations: Sequence[int]) -> products.Product:
    """The start is padded as for the convolution from `shape` back to the input. The end is cut or extended to fit."""

    def convolve(x: Value, kernel: Value) -> Value:
        if shape.rank != 1:
            raise InvalidModelError(f"the output shape is {shape.type}, but it must be a vector.")
        sizes = ops.to_dims(ops.require_shape(shape, (x.rank,), "the output shape"))
        message = "the output shape is {}, but it must start with the batch size, {}, and end with the {} filters."
        for size, wanted in ((sizes[0], x.shape[0]), (sizes[-1], kernel.shape[-1])):
            x.graph.require(dims.equal(size, wanted), message, sizes, x.shape[0], kernel.shape[-1])
        forward = sliding(sizes[1:-1], kernel.shape[:-2], padding, strides, dilations)
        after, message = [], "the output shape is {}, but convolving that does not give the input's shape, {}."
        spans = windows.extents(kernel.shape[:-2], dilations)
        for size, stride, span, before, wanted in zip(x.shape[1:-1], strides, spans, forward.before, sizes[1:-1]):
            starts = wanted if padding == "SAME" else wanted - span + 1
            x.graph.require(dims.equal(dims.ceil_div(starts, stride), size), message, sizes, x.shape)
            after.append((size - 1) * stride + span - before - wanted)
        return transposed_convolution.conv_transpose(x, kernel, replace(forward, after=tuple(after)))

    return convolve


@tflite_op("TRANSPOSE_CONV", on_operands=True)
def transpose_conv(
    shape: Operand,
    weights: Operand,
    x: Operand,
    bias: Operand | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str,
    quantized_bias_type: int = 0,
    node: NodeContext,
) -> Value:
    layer = _Layer(x, weights, bias, (1, 2, 3, 0), fused_activation_function, node, quantized_bias_type)
    return layer.result(_conv_transpose(shape.value, padding, (stride_h, stride_w), (1, 1)))


@tflite_op("CONV_3D_TRANSPOSE", on_operands=True)
def conv_3d_transpose(
    shape: Operand,
    weights: Operand,
    x: Operand,
    bias: Operand | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    node: NodeContext,
) -> Value:
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    layer = _Layer(x, weights, bias, (0, 1, 2, 4, 3), fused_activation_function, node)
    return layer.result(_conv_transpose(shape.value, padding, strides, dilations))

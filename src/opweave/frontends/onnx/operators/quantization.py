"""Linear quantisation."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.casts import SUB_BYTE, float_dtype
from opweave.frontends.onnx.operators.convolutions import conv_integer
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT8, INT32, INTEGERS, TINY_FLOATS, UINT8, dtype_name
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, quantization


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point for the whole tensor, for each slice or for each block, made to broadcast against `x`."""
    if block_size < 0:
        raise InvalidModelError(f"block_size is {block_size}, but it may not be negative.")
    # The default axis is 1 even for a tensor that has no such axis.
    if parameter.size == 1 or (parameter.rank == 1 and not block_size and x.rank == 0):
        return ops.reshape(parameter, ())
    if parameter.rank == 1 and not block_size:
        axis = 0 if x.rank == 1 else ops.normalize_axis(axis, x.rank)
        return ops.stretch_to(ops.along_axis(parameter, axis, x.rank), x.shape)
    if not block_size:
        raise InvalidModelError(
            f"a scale or zero point is {parameter.type}, but without block_size it may have 1 axis."
        )
    axis = 0 if x.rank == 1 else ops.normalize_axis(axis, x.rank)
    blocks = (*x.shape[:axis], dims.ceil_div(x.shape[axis], block_size), *x.shape[axis + 1 :])
    repeated = ops.repeat_each(ops.require_shape(parameter, blocks, "a scale or zero point"), axis, block_size)
    return ops.narrow(repeated, axis, 0, x.shape[axis])


@onnx_op("QuantizeLinear", since=10)
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = onnx_dtype(output_dtype) if output_dtype else zero_point.dtype if zero_point else UINT8
    if zero_point and zero_point.dtype != dtype:
        raise InvalidModelError(f"output_dtype is {dtype_name(dtype)}, but it must be that of {zero_point.type}.")
    if dtype not in INTEGERS | TINY_FLOATS or dtype.itemsize > 4:
        raise InvalidModelError(
            f"the result would be {dtype_name(dtype)}, but it must be integers of up to 32 bits or floats of up to 8."
        )
    division = float_dtype("precision", precision) if precision else scale.dtype
    division = FLOAT64 if division in INTEGERS else FLOAT32 if division in TINY_FLOATS else division
    return quantization.quantize(
        ops.cast(x, division),
        _spread(ops.cast(scale, division), x, axis, block_size),
        zero_point and _spread(zero_point, x, axis, block_size),
        dtype,
        saturating=bool(saturate) or dtype in INTEGERS | SUB_BYTE,
    )


@onnx_op("DequantizeLinear", since=10)
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = float_dtype("output_dtype", output_dtype) if output_dtype else scale.dtype
    zero_point = zero_point and _spread(zero_point, x, axis, block_size)
    return quantization.dequantize_lazily(x, _spread(scale, x, axis, block_size), zero_point, dtype)


@onnx_op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Value) -> list[Value]:
    scale, zero_point = quantization.fit_range(x, UINT8)
    return [quantization.quantize(x, scale, zero_point, UINT8), scale, zero_point]


@onnx_op("MatMulInteger", since=10)
def matmul_integer(a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None) -> Value:
    for factor in (a, b):
        common_dtype("an integer product", factor.tensor, allowed=INTEGERS)
    if a_zero_point and a_zero_point.rank == 1 and a.rank > 1:
        a_zero_point = ops.unsqueeze(a_zero_point, [1])  # One for each row.
    return quantization.centred_matmul(
        a,
        b,
        a_zero_point and ops.stretch_to(a_zero_point, a.shape),
        b_zero_point and ops.stretch_to(b_zero_point, b.shape),
    )


def _wide_scale(scale: Value) -> Value:
    common_dtype("scaling", scale.tensor, allowed=FLOATS)
    return ops.widen(scale)


def _check_bytes(*operands: Value, floats: bool = False) -> None:
    for operand in operands:
        if operand.dtype not in (INT8, UINT8) and not (floats and operand.dtype in TINY_FLOATS - SUB_BYTE):
            allowed = "int8, uint8 or a float8 type" if floats else "int8 or uint8"
            raise InvalidModelError(f"an operand is {operand.type}, but it must be {allowed}.")


def _per_line(parameter: Value, x: Value, summed_axis: int) -> Value:
    """A scale or zero point for all of a factor, or for each row or column: it may not vary along the sum."""
    if x.rank < 2 or parameter.size == 1:
        return checks.single(parameter, "a scale or zero point")
    shape = list(x.shape)
    shape[summed_axis] = 1
    return ops.stretch_to(ops.unsqueeze(parameter, [summed_axis]) if parameter.rank == 1 else parameter, shape)


def scaled_product(
    a: Value, a_scale: Value, a_zero_point: Value | None, b: Value, b_scale: Value, b_zero_point: Value | None
) -> tuple[Value, Value]:
    """The int32 product of quantised matrices, and the scale that makes it real."""
    _check_bytes(a, b)
    return _scaled_product(a, a_scale, a_zero_point, b, b_scale, b_zero_point)


def _scaled_product(
    a: Value, a_scale: Value, a_zero_point: Value | None, b: Value, b_scale: Value, b_zero_point: Value | None
) -> tuple[Value, Value]:
    for x, zero_point in ((a, a_zero_point), (b, b_zero_point)):
        common_dtype("subtracting a zero point", x.tensor, (zero_point or x).tensor)
    sums = quantization.centred_matmul(
        a, b, a_zero_point and _per_line(a_zero_point, a, -1), b_zero_point and _per_line(b_zero_point, b, -2)
    )
    scale = _per_line(_wide_scale(a_scale), a, -1) * _per_line(_wide_scale(b_scale), b, -2)
    if scale.rank and min(a.rank, b.rank) == 1:  # The product lacks the axis that a vector lacks.
        scale = ops.squeeze(scale, [-2 if a.rank == 1 else -1])
    return sums, scale


def _requantized(sums: Value, scale: Value, y_scale: Value, y_zero_point: Value) -> Value:
    factor = scale / checks.single(_wide_scale(y_scale), "y_scale")
    return quantization.requantize(sums, factor, checks.single(y_zero_point, "y_zero_point"))


@onnx_op("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    _check_bytes(a, b, y_zero_point, floats=True)
    return _requantized(*_scaled_product(a, a_scale, a_zero_point, b, b_scale, b_zero_point), y_scale, y_zero_point)


@onnx_op("QLinearConv", since=10)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_bytes(y_zero_point)
    sums = conv_integer(
        x,
        weights,
        x_zero_point,
        weights_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    filters = weights.shape[0]
    if bias is not None:
        if bias.dtype != INT32:
            raise InvalidModelError(f"the bias is {bias.type}, but it must be int32.")
        sums = sums + ops.along_axis(ops.require_shape(bias, [filters], "the bias"), 1, sums.rank)
    fits = dims.either(dims.equal(weights_scale.size, 1), dims.equal(weights_scale.size, filters))
    message = "w_scale has shape {}, but it must have one element, or one for each of the {} filters."
    x.graph.require(fits, message, weights_scale.shape, filters)
    per_filter = ops.stretch_to(ops.along_axis(_wide_scale(weights_scale), 1, sums.rank), sums.shape)
    return _requantized(sums, checks.single(_wide_scale(x_scale), "x_scale") * per_filter, y_scale, y_zero_point)

"""Linear quantisation."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.casts import SUB_BYTE, float_dtype
from opweave.frontends.onnx.signatures import onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64, INTEGERS, TINY_FLOATS, UINT8, dtype_name
from opweave.ir.graph import Value
from opweave.ops import quantization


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
    return quantization.dequantize(x, _spread(scale, x, axis, block_size), zero_point, dtype)


@onnx_op("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Value) -> list[Value]:
    scale, zero_point = quantization.fit_range(x, UINT8)
    return [quantization.quantize(x, scale, zero_point, UINT8), scale, zero_point]


@onnx_op("MatMulInteger", since=10)
def matmul_integer(a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None) -> Value:
    if a_zero_point and a_zero_point.rank == 1 and a.rank > 1:
        a_zero_point = ops.unsqueeze(a_zero_point, [1])  # One for each row.
    return quantization.integer_matmul(
        a,
        b,
        a_zero_point and ops.stretch_to(a_zero_point, a.shape),
        b_zero_point and ops.stretch_to(b_zero_point, b.shape),
    )

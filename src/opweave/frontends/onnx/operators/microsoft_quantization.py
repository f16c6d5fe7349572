"""ONNX Runtime's integer products with float results."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.operators.microsoft_layers import MICROSOFT, add_bias, check_floats
from opweave.frontends.onnx.operators.quantization import dynamic_quantize_linear, scaled_product
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.graph import Value
from opweave.ops import quantization


@onnx_op("MatMulIntegerToFloat", since=1, domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    check_floats(a_scale, b_scale, bias)
    # Unlike QLinearMatMul's, this a_scale broadcasts against the product, so a vector scales columns.
    sums, scale = scaled_product(a, ops.full_like(a_scale, 1, ()), a_zero_point, b, b_scale, b_zero_point)
    a_scale = ops.reshape(a_scale, ()) if a_scale.size == 1 else ops.stretch_to(a_scale, sums.shape)
    scale = ops.widen(a_scale) * scale
    return ops.cast(add_bias(quantization.dequantize(sums, scale, None, scale.dtype), bias), a_scale.dtype)


@onnx_op("DynamicQuantizeMatMul", since=1, domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    check_floats(a, b_scale, bias)
    stored, a_scale, a_zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(stored, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)

"""ONNX Runtime's integer products, and its embedding from quantised tables."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_paired, check_rank, required
from opweave.frontends.onnx.operators.microsoft_layers import (
    BERT_EPSILON,
    add_bias,
    embed_layer_normalization,
)
from opweave.frontends.onnx.operators.quantization import dynamic_quantize_linear, scaled_product
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, quantization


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


@onnx_op("QGemm", since=1, domain=MICROSOFT)
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Without a scale and a zero point for it, the result is real."""
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    check_floats(a_scale, b_scale, y_scale)
    check_paired(y_scale, y_zero_point, "y_scale and y_zero_point")
    a, b = (ops.matrix_transpose(x) if is_transposed else x for x, is_transposed in ((a, transA), (b, transB)))
    sums, scale = scaled_product(a, alpha * checks.single(a_scale, "a_scale"), a_zero_point, b, b_scale, b_zero_point)
    sums = sums if c is None else sums + ops.stretch_to(c, sums.shape)
    if y_scale is None or y_zero_point is None:
        return quantization.dequantize(sums, scale, None, a_scale.dtype)
    common_dtype("QGemm", a.tensor, y_zero_point.tensor)
    factor = scale / ops.widen(checks.single(y_scale, "y_scale"))
    return quantization.requantize(sums, factor, checks.single(y_zero_point, "y_zero_point"))


@onnx_op("QEmbedLayerNormalization", since=1, domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Value, segment_ids: Value | None = None, *others: Value | None, epsilon: float = BERT_EPSILON
) -> list[Value]:
    """The others are five quantised tensors, the mask, their five scales and their five zero points."""
    if len(others) != 16:
        raise InvalidModelError(f"it has {len(others) + 2} inputs, but it must have 18.")

    def real(name: str, stored: Value, scale: Value | None, zero_point: Value | None) -> Value:
        scale = checks.single(required(scale, f"{name}_scale"), f"{name}_scale")
        zero_point = checks.single(required(zero_point, f"{name}_zero_point"), f"{name}_zero_point")
        check_floats(scale)
        return quantization.dequantize(stored, scale, zero_point, scale.dtype)

    names = ("word_embedding", "position_embedding", "segment_embedding", "gamma", "beta")
    mask = others[5]
    described = zip(names, others, others[6:], others[11:])
    words, positions, segments, gamma, beta = (x and real(name, x, *grid) for name, x, *grid in described)
    results = embed_layer_normalization(
        ids, segment_ids, words, positions, segments, gamma, beta, mask, epsilon=epsilon
    )
    return results[:2]

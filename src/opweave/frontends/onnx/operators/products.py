"""Matrix products, and the determinant."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.dtypes import FLOAT64, INTEGERS, DType, compute_dtype, extremes
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops.einsum import einsum

onnx_op("MatMul", since=1)(ops.matmul)
onnx_op("Det", since=11)(ops.determinant)


@onnx_op("Einsum", since=12)
def einsum_(first: Value, *others: Value, equation: str) -> Value:
    return einsum(equation, [first, *others])


@onnx_op("Gemm", since=1, through=6)
def gemm_with_broadcast_flag(
    a: Value,
    b: Value,
    c: Value,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Value:
    return gemm_of_matrices(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


@onnx_op("Gemm", since=7, through=28)
def gemm_of_matrices(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if (a.rank, b.rank) != (2, 2):
        raise InvalidModelError(f"its first two inputs have {a.rank} and {b.rank} axes, but both must be matrices.")
    return gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


@onnx_op("Gemm", since=29)
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if b.rank != 2:
        raise InvalidModelError(f"its second input is {b.type}, but it must be a matrix.")
    dtype = common_dtype("a product", *(each.tensor for each in (a, b, c) if each))
    scaling = _scaling_dtype(dtype, alpha, beta)
    if dtype not in INTEGERS:
        a, b = ops.cast(a, scaling), ops.cast(b, scaling)
    product = ops.matmul(
        ops.matrix_transpose(a) if transA and a.rank > 1 else a, ops.matrix_transpose(b) if transB else b
    )
    total = ops.cast(product, scaling) if alpha == 1 else ops.cast(product, scaling) * alpha
    if c is not None and beta != 0:
        c = ops.cast(c, scaling)
        total = total + ops.broadcast_to(c if beta == 1 else c * beta, total.shape)
    return ops.cast(total, dtype)


def _scaling_dtype(dtype: DType, *factors: float) -> DType:
    """A type that holds the factors, and a product that overflows a narrow float before it is scaled down."""
    if dtype not in INTEGERS:
        return compute_dtype(dtype)
    least, most = extremes(dtype)
    return dtype if all(float(factor).is_integer() and least <= factor <= most for factor in factors) else FLOAT64

"""Matrix products."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.graph import Value

onnx_op("MatMul", since=1)(ops.matmul)


@onnx_op("Gemm", since=7)
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if (a.rank, b.rank) != (2, 2):
        raise InvalidModelError(f"its first two inputs have {a.rank} and {b.rank} axes, but both must be matrices.")
    product = ops.matmul(ops.matrix_transpose(a) if transA else a, ops.matrix_transpose(b) if transB else b)
    product = product if alpha == 1 else product * alpha
    if c is None or beta == 0:
        return product
    return product + ops.broadcast_to(c if beta == 1 else c * beta, product.shape)

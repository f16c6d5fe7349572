"""Linear systems, for matrices in the last two axes. Right-hand sides are columns."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.broadcasting import broadcast_shapes
from opweave.ir.dtypes import COMPLEX, COMPLEX128, FLOAT64
from opweave.ir.graph import Graph, Value, apply, graph_of
from opweave.ir.primitive import Primitive
from opweave.ir.prims.factorizations import Cholesky, Svd
from opweave.ir.prims.solvers import BandedTriangularSolve, Solve, TriangularSolve
from opweave.ops import checks, control
from opweave.ops.reinterpretation import conjugate, modulus

SINGULAR = "a matrix is not invertible."
Step = tuple[Sequence[Value], Sequence[Value]]


def require_matrices(*operands: Value) -> None:
    for x in operands:
        if x.rank < 2:
            raise InvalidModelError(f"an input is {x.type}, but it needs at least 2 axes to hold a matrix.")


def or_error(op: Primitive, *operands: Value, message: str) -> list[Value]:
    """The results of a function of matrices that can fail."""
    *results, succeeded = graph_of(*operands).emit(op, *operands)
    checks.require_all(succeeded, message)
    return results


def adjoint(x: Value) -> Value:
    require_matrices(x)
    return conjugate(ops.matrix_transpose(x))


def height_below_diagonal(x: Value) -> Value:
    """Each element's row less its column."""
    return ops.positions_along(x, -2) - ops.positions_along(x, -1)


def identity_like(x: Value) -> Value:
    return ops.broadcast_to(ops.cast(ops.equal(height_below_diagonal(x), 0), x.dtype), x.shape)


def _with_one_batch(a: Value, b: Value) -> list[Value]:
    require_matrices(a, b)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [ops.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)]


def solve(a: Value, b: Value) -> Value:
    return or_error(Solve(), a, b, message=SINGULAR)[0]


def inverse(a: Value) -> Value:
    require_matrices(a)
    return solve(a, identity_like(a))


def triangular_solve(a: Value, b: Value, *, lower: bool) -> Value:
    """Batch axes broadcast."""
    if a.rank != 2 or b.rank <= 2:
        return apply(TriangularSolve(lower), *_with_one_batch(a, b))
    by_rows = ops.move_axis(b, -2, 0)  # One matrix is not copied: all the right-hand sides become its columns.
    flat = ops.reshape(by_rows, (by_rows.shape[0], dims.product(by_rows.shape[1:])))
    return ops.move_axis(ops.reshape(apply(TriangularSolve(lower), a, flat), by_rows.shape), 0, -2)


def banded_triangular_solve(bands: Value, b: Value, *, lower: bool, transposed: bool) -> Value:
    return or_error(BandedTriangularSolve(lower, transposed), *_with_one_batch(bands, b), message=SINGULAR)[0]


def _in_double(x: Value) -> Value:
    return ops.cast(x, COMPLEX128 if x.dtype in COMPLEX else FLOAT64)


def ridge_solve(a: Value, b: Value, penalty: Value) -> Value:
    """Least squares by the smaller form of the normal equations."""
    dtype, a, b = a.dtype, _in_double(a), _in_double(b)

    def divided(gram: Value, sides: Value) -> Value:
        gram = ops.where(ops.equal(height_below_diagonal(gram), 0), gram + ops.cast(penalty, gram.dtype), gram)
        message = "a matrix is rank deficient, so it needs a greater regulariser."
        [factor] = or_error(Cholesky(), gram, message=message)
        return triangular_solve(adjoint(factor), triangular_solve(factor, sides, lower=True), lower=False)

    def overdetermined(graph: Graph) -> list[Value]:
        turned = adjoint(graph.adopt(a))
        return [ops.require_shape(divided(ops.matmul(turned, a), ops.matmul(turned, b)), shape, "the solution")]

    def underdetermined(graph: Graph) -> list[Value]:
        turned = adjoint(graph.adopt(a))
        return [ops.require_shape(ops.matmul(turned, divided(ops.matmul(a, turned), b)), shape, "the solution")]

    shape = (*a.shape[:-2], a.shape[-1], b.shape[-1])
    is_wide = a.graph.from_dims(a.shape[-2]) < a.shape[-1]
    return ops.cast(control.cond(is_wide, underdetermined, overdetermined)[0], dtype)


def least_squares(a: Value, b: Value) -> Value:
    """The shortest of the best solutions. Directions that are lost in the rounding of `a` count as absent."""
    values, left, right = a.graph.emit(Svd(with_vectors=True), _in_double(a))
    noise = ops.reduce_max(values, [-1], keepdims=True) * float(ml_dtypes.finfo(a.dtype).eps) * values.shape[-1]
    scales = ops.unsqueeze(ops.cast(ops.where(values <= noise, 0, 1 / values), left.dtype), [-1])
    return ops.cast(ops.matmul(adjoint(right), scales * ops.matmul(adjoint(left), _in_double(b))), a.dtype)


def cholesky_gradient(factor: Value, grad: Value) -> Value:
    """Of real matrices. Only the lower triangles are read, and the result is symmetric."""
    height = height_below_diagonal(factor)
    upper = ops.matrix_transpose(ops.where(height >= 0, factor, 0))
    middle = ops.matmul(upper, ops.where(height >= 0, grad, 0))
    middle = ops.where(height > 0, middle, ops.where(ops.equal(height, 0), middle / 2, 0))
    half = triangular_solve(upper, ops.matrix_transpose(triangular_solve(upper, middle, lower=False)), lower=False)
    return (half + ops.matrix_transpose(half)) / 2


def tridiagonal_matmul(above: Value, diagonal: Value, below: Value, b: Value) -> Value:
    """The bands are [..., size, 1], with each element in its own row. The two that fall outside are not read."""
    rows = ops.positions_along(b, -2)
    earlier = ops.where(rows > 0, below * ops.shifted(b, -2, 1), 0)
    return diagonal * b + earlier + ops.where(rows < b.shape[-2] - 1, above * ops.shifted(b, -2, -1), 0)


def tridiagonal_solve(above: Value, diagonal: Value, below: Value, b: Value, *, pivots: bool, perturbs: bool) -> Value:
    """The bands are as for `tridiagonal_matmul`. A pivot of 0 makes the solution NaN, unless it `perturbs` it."""
    above = ops.where(ops.positions_along(b, -2) < b.shape[-2] - 1, above, 0)
    above, diagonal, below, b = (ops.move_axis(x, -2, 0) for x in (above, diagonal, below, b))

    def eliminate(_: Graph, carried: Sequence[Value], following: Sequence[Value]) -> Step:
        """A row is three coefficients from the diagonal on, and its right-hand side."""
        upper, lower = [*carried[:2], ops.full_like(carried[0], 0), carried[2]], list(following)
        if pivots:
            swaps = modulus(upper[0]) < modulus(lower[0])
            upper, lower = (
                [ops.where(swaps, y, x) for x, y in zip(*rows)] for rows in ((upper, lower), (lower, upper))
            )
        factor = ops.where(ops.equal(upper[0], 0), 0, lower[0] / upper[0])
        return [x - factor * y for x, y in zip(lower[1:], upper[1:])], upper

    def substitute(_: Graph, known: Sequence[Value], row: Sequence[Value]) -> Step:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return [x, known[0]], [x]

    # A row of zeros at the end lets the last step hand over the last row.
    first = [ops.squeeze(ops.narrow(ops.extend(x, 0, 1), 0, 0, 1), [0]) for x in (diagonal, above, b)]
    leading, *rest = control.scan(first, [ops.shifted(x, 0, -1) for x in (below, diagonal, above, b)], eliminate)[3:]
    is_zero = ops.equal(leading, 0)
    if perturbs:
        limits = ml_dtypes.finfo(b.dtype)
        scale = ops.reduce_max(ops.maximum(modulus(leading), modulus(rest[0])), [0])
        nudge = ops.maximum(scale * float(limits.eps), math.sqrt(limits.tiny))
        leading = ops.where(is_zero, ops.cast(nudge, b.dtype), leading)
    rows = [ops.flip(x, 0) for x in (leading, *rest)]
    solution = ops.flip(control.scan([ops.full_like(first[2], 0)] * 2, rows, substitute)[2], 0)
    return ops.move_axis(solution if perturbs else ops.where(ops.reduce_max(is_zero, [0]), math.nan, solution), 0, -2)

"""Ranges, diagonals and one-hot codes."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Value
from opweave.ops import checks, ordering, patterns


@tflite_op("RANGE")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = map(checks.single, (start, limit, delta), ("start", "limit", "delta"))
    checks.require_step_towards(start, limit, delta)
    if start.dtype != FLOAT32:
        return patterns.arange(start, limit, delta)
    # LiteRT adds the step again and again, so its rounding errors pile up.
    places = ops.iota(start.graph, patterns.count_floats(start, limit, delta, FLOAT32))
    return ordering.cumulative(ops.where(places > 0, delta, start), "add", 0, in_order=True)


@tflite_op("ONE_HOT", on_stored=True)
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    depth, on, off = map(checks.single, (depth, on, off), ("depth", "the on value", "the off value"))
    return patterns.one_hot(checks.as_indices(indices, "indices"), ops.to_dim(depth), axis, off, on)


@tflite_op("MATRIX_DIAG", on_stored=True)
def matrix_diag(diagonal: Value) -> Value:
    """LiteRT stores 0 off the diagonal, whatever the zero point is."""
    if diagonal.rank < 1:
        raise InvalidModelError(f"the diagonal is {diagonal.type}, but it needs at least one axis.")
    return patterns.with_diagonal(
        ops.broadcast_to(ops.zero_of(diagonal), (*diagonal.shape, diagonal.shape[-1])), diagonal
    )


@tflite_op("MATRIX_SET_DIAG", on_stored=True)
def matrix_set_diag(x: Value, diagonal: Value) -> Value:
    if x.rank < 2:
        raise InvalidModelError(f"the input is {x.type}, but it needs at least two axes.")
    return patterns.with_diagonal(x, diagonal)

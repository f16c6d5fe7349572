"""Reducing the slices that share a segment number, and finding the segment of a sorted vector that a value is in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOATS, INT64, DType
from opweave.ir.graph import Graph, Value
from opweave.ir.prims.reduction import identity
from opweave.ops import checks, control
from opweave.ops.shapes import as_size


def _finite_identity(function: str, dtype: DType) -> Any:
    if dtype not in FLOATS or function not in ("maximum", "minimum"):
        return identity(function, dtype)
    return float(ml_dtypes.finfo(dtype).max) * (-1 if function == "maximum" else 1)


def reduce_segments(x: Value, segments: Value, count: Dim, function: str) -> Value:
    """`segments` has the leading axes of `x`, and they become one axis of `count`. A negative number drops its slice.

    The maximum and the minimum start from the dtype's finite limits.
    """
    segments = ops.require_shape(checks.as_indices(segments, "segment ids"), x.shape[: segments.rank], "segment ids")
    count, last = as_size(x.graph, count), ops.to_dim(ops.reduce_max(segments))
    x.graph.require(dims.less(last, count), "a segment id is {}, but there are only {} segments.", last, count)
    blank = ops.full_like(x, _finite_identity(function, x.dtype), (count + 1, *x.shape[segments.rank :]))
    return ops.narrow(ops.scatter(blank, [ops.maximum(segments, -1)], x, combine=function), 0, 0, count)


def count_not_above(rising: Value, x: Value) -> Value:
    """For each element of `x`, how many of a sorted vector's are not greater, by bisection."""
    size = rising.size
    start = ops.broadcast_to(x.graph.constant(0, INT64), x.shape)

    def advanced(count: Value, step: Value | int) -> Value:
        further = ops.minimum(count + step, size)
        return ops.where(x < ops.gather(rising, [further - 1]), count, further)

    if isinstance(size, int):
        for bit in reversed(range(size.bit_length())):
            start = advanced(start, 1 << bit)
        return start

    def halve(_: Graph, at: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        count, left = carried
        return left > 1, [advanced(count, left - left / 2), left / 2], []

    left = x.graph.from_dims(size)
    return control.while_loop(left > 0, None, [start, left], halve)[0]

"""Tensors that are given as a list of entries: computing with them."""

from __future__ import annotations

from collections.abc import Callable, Collection

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dtypes import BOOL, INT64
from opweave.ir.graph import Value
from opweave.ops import checks, grouping, ordering, segments
from opweave.ops.reinterpretation import modulus
from opweave.ops.sparse import Sparse, reordered


def _union(a: Value, b: Value) -> tuple[Value, list[Value]]:
    """The distinct rows of two lists of indices, in order, and the place among them of each row of either."""
    b = ops.require_shape(b, (b.shape[0], a.shape[1]), "the other indices")
    found = grouping.unique(ops.concat([a, b], 0), 0, ascending=True)
    return found.values, ops.split(found.groups, 0, [a.shape[0], b.shape[0]])


def values_at(wanted: Value, indices: Value, values: Value) -> Value:
    """The value that has each of the `wanted` indices, or 0."""
    union, (own, places) = _union(indices, wanted)
    return ops.take(ops.scatter(ops.full_like(values, 0, union.shape[:1]), [own], values), places, 0)


def combined(a: Sparse, b: Sparse, function: Callable[[Value, Value], Value]) -> tuple[Sparse, Value]:
    """An entry wherever either has one, with 0 for the other's. Also gives whether both have it."""
    shape = ops.require_shape(b.shape, a.shape.shape, "the second dense shape")
    checks.require_all(ops.equal(a.shape, shape), "the dense shapes differ, but they must be equal.")
    union, places = _union(a.indices, b.indices)
    count = union.shape[0]
    spread = [segments.reduce_segments(x.values, own, count, "add") for x, own in zip((a, b), places)]
    in_a, in_b = (segments.segment_sizes(own, count) > 0 for own in places)
    return Sparse(union, function(*spread), a.shape), in_a & in_b


def add(a: Sparse, b: Sparse, threshold: Value) -> Sparse:
    """A sum of two entries is dropped if its magnitude is below the threshold."""
    total, is_sum = combined(a, b, lambda x, y: x + y)
    size = modulus(total.values)
    return total.chosen(ordering.flat_nonzero(~is_sum | (ops.cast(threshold, size.dtype) <= size)))


def dense_at(x: Sparse, dense: Value) -> Value:
    """For each entry, the element of a tensor that broadcasts to the dense shape."""
    if dense.rank > x.rank:
        raise InvalidModelError(f"{dense.type} does not broadcast to a sparse tensor of {x.rank} axes.")
    x.require_within_shape()
    if dense.rank == 0:
        return ops.broadcast_to(dense, x.values.shape)
    coordinates = []
    for axis, size in enumerate(dense.shape, x.rank - dense.rank):
        fits = dims.either(dims.equal(size, 1), dims.equal(size, x.size(axis)))
        message = "shape {} does not broadcast to the dense shape {}."
        dense.graph.require(fits, message, dense.shape, ops.to_dims(x.shape))
        coordinates.append(ops.minimum(x.column(axis), size - 1))
    return ops.gather(dense, coordinates)


def reduce(x: Sparse, function: str, axes: Collection[int], *, keepdims: bool) -> Sparse:
    """Only the entries take part, not the zeros between them."""
    is_kept = x.shape.graph.constant([axis not in axes for axis in range(x.rank)], BOOL)
    indices, shape = ops.where(is_kept, x.indices, 0), ops.where(is_kept, x.shape, 1)
    if not keepdims:
        kept = x.shape.graph.constant([axis for axis in range(x.rank) if axis not in axes], INT64)
        indices, shape = ops.take(indices, kept, 1), ops.take(shape, kept, 0)
    found = grouping.unique(indices, 0, ascending=True)
    totals = segments.reduce_segments(x.values, found.groups, found.firsts.size, function, finite=False)
    return Sparse(found.values, totals, shape)


def softmax(x: Sparse) -> Value:
    """Over the entries on the last axis. The results are in row-major order."""
    x = reordered(x)
    rows, logits = grouping.unique(ops.narrow(x.indices, 1, 0, x.rank - 1), 0, ascending=True), ops.widen(x.values)

    def of_own_row(terms: Value, function: str) -> Value:
        return ops.take(segments.reduce_segments(terms, rows.groups, rows.firsts.size, function), rows.groups, 0)

    weights = ops.exp(logits - of_own_row(logits, "maximum"))
    return ops.cast(weights / of_own_row(weights, "add"), x.values.dtype)


def matmul(a: Sparse, b: Value) -> Value:
    message = "the sparse matrix has {} columns, but the dense one has {} rows."
    b.graph.require(dims.equal(a.size(1), b.shape[0]), message, a.size(1), b.shape[0])
    a.require_within_shape()
    terms = ops.unsqueeze(ops.widen(a.values), [1]) * ops.widen(ops.take(b, a.column(1), 0))
    totals = ops.scatter(ops.full_like(terms, 0, (a.size(0), b.shape[1])), [a.column(0)], terms, combine="add")
    return ops.cast(totals, b.dtype)

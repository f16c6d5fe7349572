"""Tensors that are given as a list of entries: rearranging them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import BOOL, INT64
from opweave.ir.graph import Value
from opweave.ops import checks, grouping, ordering, segments
from opweave.ops.shapes import as_size


@dataclass(frozen=True)
class Sparse:
    indices: Value  # int64[entries, rank].
    values: Value
    shape: Value  # int64[rank]. It stays a tensor, because a space of hashes may be larger than any dim.

    @staticmethod
    def checked(indices: Value, values: Value, shape: Value) -> Sparse:
        indices, shape = checked_indices(indices, shape)
        return Sparse(indices, ops.require_shape(values, indices.shape[:1], "the values"), shape)

    @property
    def rank(self) -> int:
        return ops.decide(self.shape.graph, self.shape.size)

    def column(self, axis: int) -> Value:
        return ops.squeeze(ops.narrow(self.indices, 1, axis, 1), [1])

    def size(self, axis: int) -> Dim:
        return as_size(self.shape.graph, ops.to_dims(self.shape)[axis])

    def chosen(self, places: Value) -> Sparse:
        return Sparse(ops.take(self.indices, places, 0), ops.take(self.values, places, 0), self.shape)

    def require_within_shape(self) -> None:
        inside = (self.indices >= 0) & (self.indices < self.shape)
        checks.require_all(inside, "an index is out of bounds: it must be at least 0, and less than the dense size.")


def checked_indices(indices: Value, shape: Value) -> tuple[Value, Value]:
    """Both as int64, and typed with the rank."""
    checks.require_rank(indices, 2, "the list of indices")
    checks.require_rank(shape, 1, "the dense shape")
    rank = ops.decide(shape.graph, indices.shape[1] if isinstance(indices.shape[1], int) else shape.size)
    indices = ops.cast(ops.require_shape(indices, (indices.shape[0], rank), "the indices"), INT64)
    shape = ops.cast(ops.require_shape(shape, (rank,), "the dense shape"), INT64)
    checks.require_all(shape >= 0, "a size of the dense shape is negative.")
    return indices, shape


def _strides(shape: Value) -> Value:
    return ordering.cumulative(shape, "multiply", 0, exclusive=True, reverse=True)


def _offsets(indices: Value, shape: Value) -> Value:
    return ops.reduce_sum(indices * _strides(shape), [1])


def _indices_at(offsets: Value, shape: Value) -> Value:
    sizes = ops.maximum(shape, 1)
    steps = ops.unsqueeze(offsets, [1]) / ops.maximum(_strides(sizes), 1)
    return ops.where(ops.equal(ops.positions_along(sizes, 0), 0), steps, ops.remainder(steps, sizes))


def of_every_element(x: Value) -> Sparse:
    shape = x.graph.from_dims(x.shape)
    return Sparse(_indices_at(ops.iota(x.graph, x.size), shape), ops.reshape(x, (x.size,)), shape)


def require_ordered(x: Sparse) -> None:
    offsets = _offsets(x.indices, x.shape)
    previous = ops.shifted(offsets, 0, 1, -1)
    checks.require_all(previous < offsets, "an index is repeated or out of order, but they must be in row-major order.")


def written_into(dense: Value, x: Sparse, combine: str | None = None) -> Value:
    x.require_within_shape()
    flat = ops.scatter(ops.reshape(dense, (dense.size,)), [_offsets(x.indices, x.shape)], x.values, combine=combine)
    return ops.reshape(flat, dense.shape)


def to_dense(x: Sparse, default: Value) -> Value:
    return written_into(ops.broadcast_to(default, ops.to_dims(x.shape)), x)


def reordered(x: Sparse) -> Sparse:
    """In row-major order."""
    return x.chosen(grouping.dictionary_order(x.indices))


def reshaped(indices: Value, shape: Value, wanted: Value) -> tuple[Value, Value]:
    """The new indices and the new shape. One of the sizes in `wanted` may be -1."""
    is_open, size = ops.equal(wanted, -1), ops.reduce_prod(shape)
    others, open_count = ops.reduce_prod(ops.where(is_open, 1, wanted)), ops.reduce_sum(ops.cast(is_open, INT64))
    checks.require_all(wanted >= -1, "a size of the new shape is less than -1.")
    message = "only one size of the new shape may be -1, and then no other may be 0."
    checks.require_all(open_count <= ops.minimum(others, 1), message)
    result = ops.where(is_open, size / ops.maximum(others, 1), wanted)
    message = "the old and the new dense shape must hold the same number of elements."
    checks.require_all(ops.equal(ops.reduce_prod(result), size), message)
    return _indices_at(_offsets(indices, shape), result), result


def with_rows_filled(x: Sparse, default: Value) -> tuple[Sparse, Value, Value]:
    """Each empty row gets one entry, at its start. Also gives which rows were empty, and where each entry went."""
    if x.rank == 0:
        raise InvalidModelError("the dense shape is empty, but it needs an axis for the rows.")
    graph, rows, count = x.indices.graph, x.column(0), x.size(0)
    checks.require_within(rows, count - 1, "a row index")
    sizes = segments.segment_sizes(rows, count)
    is_empty = ops.equal(sizes, 0)
    added, starts = ops.cast(is_empty, INT64), ordering.cumulative(ops.maximum(sizes, 1), "add", 0, exclusive=True)
    total = rows.size + dims.maximum(ops.to_dim(ops.reduce_sum(added)), 0)
    order = grouping.dictionary_order(ops.unsqueeze(rows, [1]))
    ranks = ops.scatter(ops.full_like(rows, 0), [order], ops.iota(graph, rows.size))
    places = ranks + ops.take(ordering.cumulative(added, "add", 0), rows, 0)
    # Every row is given a first entry, which its own entries then replace.
    firsts = ops.extend(ops.unsqueeze(ops.iota(graph, count), [1]), 1, x.rank - 1)
    indices = ops.scatter(ops.scatter(ops.full_like(rows, 0, (total, x.rank)), [starts], firsts), [places], x.indices)
    values = ops.scatter(ops.broadcast_to(default, (total,)), [places], x.values)
    return Sparse(indices, values, x.shape), is_empty, places


def _only(x: Sparse, axis: int) -> Value:
    return x.shape.graph.constant([other == axis for other in range(x.rank)], BOOL)


def concat(parts: Sequence[Sparse], axis: int) -> Sparse:
    first = parts[0]
    is_joined = _only(first, ops.normalize_axis(axis, first.rank))
    start, moved = ops.full_like(first.shape, 0), []
    for part in parts:
        shape = ops.require_shape(part.shape, first.shape.shape, "each dense shape")
        checks.require_all(is_joined | ops.equal(shape, first.shape), f"dense shapes may differ only on axis {axis}.")
        moved.append(part.indices + start)
        start = start + ops.where(is_joined, shape, 0)
    values = ops.concat([part.values for part in parts], 0)
    return reordered(Sparse(ops.concat(moved, 0), values, ops.where(is_joined, start, first.shape)))


def sliced(x: Sparse, start: Value, size: Value) -> Sparse:
    """A box that reaches beyond the end is cut."""
    moved = x.indices - start
    kept = ordering.flat_nonzero(ops.reduce_min((moved >= 0) & (moved < size), [1]))
    return Sparse(moved, x.values, ops.clip(x.shape - start, 0, size)).chosen(kept)


def split(x: Sparse, axis: int, count: int) -> list[Sparse]:
    """If the axis does not divide evenly, the first parts are longer by one."""
    axis = ops.normalize_axis(axis, x.rank)
    message = f"axis {axis} has {{}} elements, but it needs at least one for each of the {count} parts."
    x.shape.graph.require(dims.at_most(count, x.size(axis)), message, x.size(axis))
    is_cut, each, spare = _only(x, axis), x.shape / count, ops.remainder(x.shape, count)
    edges = [each * part + ops.minimum(spare, part) for part in range(count + 1)]
    return [
        sliced(x, ops.where(is_cut, start, 0), ops.where(is_cut, end - start, x.shape))
        for start, end in itertools.pairwise(edges)
    ]

"""Sorting, running totals, and selections whose size depends on data."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import BOOL, INT32, INT64, STRING
from opweave.ir.graph import Graph, Value, apply
from opweave.ir.prims.ordering import ArgSort, Cumulative
from opweave.ir.prims.reduction import identity
from opweave.ops import checks, control


def top_k(x: Value, k: Dim, axis: int, *, largest: bool = True) -> tuple[Value, Value]:
    """The values in order, and their indices. Of equal values the earlier comes first, and NaN is the largest."""
    axis = ops.normalize_axis(axis, x.rank)
    fits = dims.at_most(0, k) * dims.at_most(k, x.shape[axis])
    x.graph.require(fits, f"k is {{}}, but it must be from 0 to {{}}, the size of axis {axis}.", k, x.shape[axis])
    indices = ops.move_axis(apply(ArgSort(dims.maximum(k, 0), largest), ops.move_axis(x, axis, -1)), -1, axis)
    return ops.take_along_axis(x, indices, axis), indices


def cumulative(
    x: Value, function: str, axis: int, *, exclusive: bool = False, reverse: bool = False, in_order: bool = False
) -> Value:
    """Running results of "add", "multiply", "maximum" or "minimum". If `exclusive`, each leaves its own element out."""
    rows = ops.move_axis(x, axis, -1)
    rows = ops.flip(rows, -1) if reverse else rows
    rows = ops.shifted(rows, -1, 1, identity(function, x.dtype)) if exclusive else rows
    totals = apply(Cumulative(function, in_order), rows)
    return ops.move_axis(ops.flip(totals, -1) if reverse else totals, -1, axis)


def log_add_exp(a: Value, b: Value) -> Value:
    high, low = ops.maximum(a, b), ops.minimum(a, b)
    return ops.where(ops.is_finite(high), high + ops.log1p(ops.exp(low - high)), high)


@ops.in_wide_floats
def cumulative_log_sum_exp(x: Value, axis: int) -> Value:
    """No one shift suits every prefix, so totals are joined in pairs, and each round doubles what they cover."""
    axis = ops.normalize_axis(axis, x.rank)
    size = x.shape[axis]

    def join(body: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        totals, covered = carried
        sources = ops.iota(body, size) - covered
        earlier = ops.take(totals, ops.maximum(sources, 0), axis)
        earlier = ops.where(ops.along_axis(sources, axis, x.rank) < 0, -math.inf, earlier)
        return 2 * covered < size, [log_add_exp(totals, earlier), 2 * covered], []

    one = x.graph.constant(1, INT64)
    return control.while_loop(one < size, None, [x, one], join)[0]


def flat_nonzero(x: Value) -> Value:
    """The row-major offsets of the elements that are not zero, false or empty."""
    flat = ops.reshape(x, (x.size,))
    mask = ~ops.equal(flat, x.graph.constant("", STRING)) if x.dtype == STRING else ops.cast(flat, BOOL)
    ones = ops.cast(mask, INT64)
    count = dims.maximum(ops.to_dim(ops.reduce_sum(ones)), 0)
    # The other elements all go to a spare slot at the front.
    slots = cumulative(ones, "add", 0) * ones
    offsets = ops.scatter(ops.full_like(ones, 0, (count + 1,)), [slots], ops.iota(x.graph, x.size))
    return ops.narrow(offsets, 0, 1, count)


def nonzero(x: Value) -> Value:
    """The indices of the elements that are not zero, as [rank, count]."""
    offsets = flat_nonzero(x)
    if x.rank == 0:
        return ops.full_like(offsets, 0, (0, offsets.size))
    return coordinates(offsets, x.shape)


def coordinates(offsets: Value, shape: Sequence[Dim]) -> Value:
    """The indices in `shape` of row-major offsets, with a new first axis that has one for each of its axes."""
    rows = []
    for size in reversed(shape[1:]):
        outer = offsets / dims.maximum(size, 1)
        rows.append(offsets - outer * size)
        offsets = outer
    return ops.stack([offsets, *reversed(rows)])


def compress(x: Value, keep: Value, axis: int) -> Value:
    """The slices for which the vector `keep` is true. Where one of the two is longer, its rest is ignored."""
    axis = ops.normalize_axis(axis, x.rank)
    return ops.take(x, flat_nonzero(ops.narrow(keep, 0, 0, dims.minimum(keep.size, x.shape[axis]))), axis)


def checked_lengths(lengths: Value, batch: Dim, steps: Dim) -> Value:
    """The length of each sequence in a batch, as int64."""
    if lengths.rank != 1 or lengths.dtype not in (INT32, INT64):
        raise InvalidModelError(f"the sequence lengths are {lengths.type}, but they must be a vector of integers.")
    graph = lengths.graph
    graph.require(dims.equal(lengths.size, batch), "there are {} lengths, but {} sequences.", lengths.size, batch)
    lengths = ops.cast(ops.reshape(lengths, (batch,)), INT64)
    checks.require_within(lengths, steps, "a sequence length")
    return lengths


def reverse_sequences(x: Value, lengths: Value, *, time_axis: int, batch_axis: int) -> Value:
    """Reverse the start of each sequence, and leave what follows its length in place."""
    axes = ops.normalize_axes((time_axis, batch_axis), x.rank)
    steps, batch = (x.shape[axis] for axis in axes)
    first = min(axes)
    span = max(axes) - first + 1
    indices = [ops.along_axis(ops.iota(x.graph, x.shape[first + at]), at, span) for at in range(span)]
    ends = ops.along_axis(checked_lengths(lengths, batch, steps), axes[1] - first, span)
    time = indices[axes[0] - first]
    indices[axes[0] - first] = ops.where(time < ends, ends - 1 - time, time)
    return ops.gather(x, indices, first)

"""Adding up windows that overlap in an image."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import BOOL, INT64, STRING
from opweave.ir.graph import Graph, Value
from opweave.ops.shapes import as_size
from opweave.ops.windows import Sliding, extents, window_counts

MAX_SHIFTS = 16  # On one axis. Each is a term to compile.
MAX_STEP_PER_TAP = 2  # With a longer stride or dilation, shifting would add mostly zeros.


@ops.in_wide_floats
def overlap_add(columns: Value, space: Shape, window: Shape, sliding: Sliding) -> Value:
    """Add windows, [batch, channels * taps, positions], into images of [batch, channels, *space]."""
    if columns.dtype == STRING:
        return _place_strings(columns, space, window, sliding)
    graph, (batch, rows, positions) = columns.graph, columns.shape
    for size in window:
        graph.require(dims.less(0, size), "the window is {}, but its sizes must be at least 1.", window)
    window, space = tuple(dims.maximum(size, 1) for size in window), tuple(as_size(graph, size) for size in space)
    counts = window_counts(space, window, sliding)
    message = "the input has {} columns, but it must have one for each of the {} positions of the window."
    graph.require(dims.equal(positions, dims.product(counts)), message, positions, counts)
    taps = dims.product(window)
    channels = dims.floor_div(rows, taps)
    message = "the input has {} rows, but that must be a multiple of the {} elements of the window."
    graph.require(dims.equal(channels * taps, rows), message, rows, taps)
    return sum_windows(ops.reshape(columns, (batch, channels, *window, *counts)), space, sliding)


def sum_windows(parts: Value, space: Shape, sliding: Sliding) -> Value:
    """From [batch, channels, *window, *counts] to [batch, channels, *space], which starts `sliding.before` in."""
    rank = len(space)
    runs = list(map(_runs, parts.shape[2 : 2 + rank], sliding.strides, sliding.dilations))
    if parts.dtype == BOOL or not all(runs):
        parts = _scattered(parts, sliding)
        for axis, (before, size) in enumerate(zip(sliding.before, space), 2):
            parts = _cut(parts, axis, before, size)
        return parts
    axes = zip(runs, sliding.strides, sliding.dilations, sliding.before, space)
    for taps, stride, dilation, before, size in axes:
        # The taps of the next axis move behind its positions, and the two become one axis.
        whole = _shifted_sum(ops.move_axis(parts, 2, 2 + rank), 1 + rank, taps, stride, dilation)
        parts = _cut(whole, 1 + rank, before, size)
    return parts


def _cut(x: Value, axis: int, start: Dim, size: Dim) -> Value:
    """Zeros stand for what lies beyond either end."""
    return ops.pad_axis(x, axis, -start, start + size - x.shape[axis])


def _runs(taps: Dim, stride: int, dilation: int) -> list[range]:
    """Runs of taps that land side by side within one stride. There are none if shifting them would be wasteful."""
    length = stride if dilation == 1 else 1
    if not isinstance(taps, int) or taps > MAX_SHIFTS * length or max(stride, dilation) > MAX_STEP_PER_TAP * taps:
        return []
    return [range(first, min(first + length, taps)) for first in range(0, taps, length)]


def _shifted_sum(parts: Value, axis: int, runs: Sequence[range], stride: int, dilation: int) -> Value:
    """`axis` has the positions, and the next one the taps. Seen as rows of one stride, each run is a shifted block."""
    reach, outer, inner = runs[-1].start * dilation // stride, (0,) * axis, (0,) * (parts.rank - axis - 2)

    def placed(run: range) -> Value:
        row, column = divmod(run.start * dilation, stride)
        before, after = (row, column), (reach - row, stride - column - len(run))
        return ops.pad(ops.narrow(parts, axis + 1, run.start, len(run)), outer + before + inner, outer + after + inner)

    total = functools.reduce(operator.add, map(placed, runs))
    return ops.reshape(total, (*total.shape[:axis], total.shape[axis] * stride, *total.shape[axis + 2 :]))


def _lattice(graph: Graph, counts: Shape, steps: Sequence[int], space: Shape) -> Value:
    """The row-major offsets in `space` of a grid of points that starts at the origin."""
    offsets = graph.constant([0], INT64)
    for count, step, size in zip(counts, steps, space):
        grid = ops.unsqueeze(offsets, [1]) * size + ops.iota(graph, count) * step
        offsets = ops.reshape(grid, (grid.size,))
    return offsets


def _scattered(parts: Value, sliding: Sliding) -> Value:
    graph, rank, (batch, channels) = parts.graph, len(sliding.strides), parts.shape[:2]
    window, counts = parts.shape[2 : 2 + rank], parts.shape[2 + rank :]
    axes = zip(counts, sliding.strides, extents(window, sliding.dilations))
    covered = tuple(dims.maximum((count - 1) * stride + span, 0) for count, stride, span in axes)
    within = _lattice(graph, window, sliding.dilations, covered)
    offsets = ops.unsqueeze(within, [1]) + _lattice(graph, counts, sliding.strides, covered)
    canvas = ops.full_like(parts, 0, (batch, channels, dims.product(covered)))
    updates = ops.reshape(parts, (batch, channels, *offsets.shape))
    sums = ops.scatter(canvas, [offsets], updates, 2, "maximum" if parts.dtype == BOOL else "add")
    return ops.reshape(sums, (batch, channels, *covered))


def _place_strings(columns: Value, space: Shape, window: Shape, sliding: Sliding) -> Value:
    """Strings have no sum, so at most one that is not empty may fall on each element. Its number is what is added."""
    is_filled = ops.cast(~ops.equal(columns, columns.graph.constant("", STRING)), INT64)
    most = ops.to_dim(ops.reduce_max(overlap_add(is_filled, space, window, sliding)))
    columns.graph.require(dims.at_most(most, 1), "{} strings fall on one element, but they cannot be added.", most)
    numbers = ops.reshape(ops.iota(columns.graph, columns.size) + 1, columns.shape) * is_filled
    strings = ops.pad(ops.reshape(columns, (columns.size,)), (1,), (0,))
    return ops.take(strings, overlap_add(numbers, space, window, sliding), 0)

"""Placing values in a larger tensor or on a grid."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import BOOL, INT64, STRING
from opweave.ir.graph import Graph, Value
from opweave.ops import checks
from opweave.ops.shapes import as_size
from opweave.ops.windows import Sliding, window_counts


def unpool(x: Value, offsets: Value, shape: Shape) -> Value:
    """Zeros of `shape`, with each element of `x` at its row-major offset."""
    shape = tuple(as_size(x.graph, size) for size in shape)
    total = dims.product(shape)
    checks.require_within(offsets, total - 1, "an index")
    flat = ops.scatter(ops.full_like(x, 0, (total,)), [ops.reshape(offsets, (x.size,))], ops.reshape(x, (x.size,)))
    return ops.reshape(flat, shape)


def _lattice(graph: Graph, counts: Shape, steps: Sequence[int], space: Shape) -> Value:
    """The row-major offsets in `space` of a grid of points that starts at the origin."""
    offsets = graph.constant([0], INT64)
    for count, step, size in zip(counts, steps, space):
        grid = ops.unsqueeze(offsets, [1]) * size + ops.iota(graph, count) * step
        offsets = ops.reshape(grid, (grid.size,))
    return offsets


@ops.in_wide_floats
def overlap_add(columns: Value, space: Shape, window: Shape, sliding: Sliding) -> Value:
    """Add windows, [batch, channels * taps, positions], into images of [batch, channels, *space]."""
    if columns.dtype == STRING:
        return _place_strings(columns, space, window, sliding)
    graph, (batch, rows, positions) = columns.graph, columns.shape
    for size in window:
        graph.require(dims.less(0, size), "the window is {}, but its sizes must be at least 1.", window)
    window, space = tuple(dims.maximum(size, 1) for size in window), tuple(as_size(graph, size) for size in space)
    padded = tuple(before + size + after for before, size, after in zip(sliding.before, space, sliding.after))
    counts = window_counts(space, window, sliding)
    message = "the input has {} columns, but it must have one for each of the {} positions of the window."
    graph.require(dims.equal(positions, dims.product(counts)), message, positions, counts)
    taps = dims.product(window)
    channels = dims.floor_div(rows, taps)
    message = "the input has {} rows, but that must be a multiple of the {} elements of the window."
    graph.require(dims.equal(channels * taps, rows), message, rows, taps)

    within = _lattice(graph, window, sliding.dilations, padded)
    offsets = ops.unsqueeze(within, [1]) + _lattice(graph, counts, sliding.strides, padded)
    canvas = ops.full_like(columns, 0, (batch, channels, dims.product(padded)))
    updates = ops.reshape(columns, (batch, channels, *offsets.shape))
    sums = ops.scatter(canvas, [offsets], updates, 2, "maximum" if columns.dtype == BOOL else "add")
    images = ops.reshape(sums, (batch, channels, *padded))
    for axis, (before, size) in enumerate(zip(sliding.before, space), 2):
        images = ops.narrow(images, axis, before, size)
    return images


def _place_strings(columns: Value, space: Shape, window: Shape, sliding: Sliding) -> Value:
    """Strings have no sum, so at most one that is not empty may fall on each element. Its number is what is added."""
    is_filled = ops.cast(~ops.equal(columns, columns.graph.constant("", STRING)), INT64)
    most = ops.to_dim(ops.reduce_max(overlap_add(is_filled, space, window, sliding)))
    columns.graph.require(dims.at_most(most, 1), "{} strings fall on one element, but they cannot be added.", most)
    numbers = ops.reshape(ops.iota(columns.graph, columns.size) + 1, columns.shape) * is_filled
    strings = ops.pad(ops.reshape(columns, (columns.size,)), (1,), (0,))
    return ops.take(strings, overlap_add(numbers, space, window, sliding), 0)


def fit_centred(x: Value, axis: int, size: Dim) -> Value:
    """Crop or pad both ends of an axis to `size`. An odd element is cut from, or added to, the far end."""
    size, old = as_size(x.graph, size), x.shape[axis]
    before, added = dims.maximum(size - old, 0) // 2, dims.maximum(size - old, 0)
    pads = ([width if other == axis else 0 for other in range(x.rank)] for width in (before, added - before))
    return ops.narrow(ops.pad(x, *pads), axis, dims.maximum(old - size, 0) // 2, size)


@ops.in_wide_floats
def affine_grid(matrices: Value, space: Shape, *, align_corners: bool) -> Value:
    """Map the points of a grid over -1 to 1 by [batch, n, n + 1] matrices, to [batch, *space, n].

    Coordinates are listed from the last axis of `space` to the first.
    """
    rank, batch = len(space), matrices.shape[0]

    def column(at: int) -> Value:
        return ops.reshape(ops.narrow(matrices, 2, at, 1), (batch, *(1,) * rank, rank))

    grid = column(rank)
    for axis, size in enumerate(space):
        at = ops.cast(ops.iota(matrices.graph, size), matrices.dtype)
        # A lone point cannot lie on both corners. It takes the last, as in ONNX Runtime.
        gaps = dims.maximum(size - 1, 1)
        coordinates = 1 - 2 * (size - 1 - at) / gaps if align_corners else (2 * at + 1) / size - 1
        grid = grid + ops.along_axis(coordinates, axis + 1, rank + 2) * column(rank - 1 - axis)
    return grid


def write_runs(x: Value, updates: Value, starts: Value, axis: int, *, circular: bool) -> Value:
    """`x` with `updates` written along `axis`, from a start of its own for each entry of the first axis."""
    room, length = x.shape[axis], updates.shape[axis]
    message = f"the update has {{}} elements on axis {axis}, but there is room for at most {{}}."
    x.graph.require(dims.at_most(length, room), message, length, room)
    period = ops.full_like(starts, dims.maximum(room, 1), ())
    if circular:
        starts = ops.floor_mod(starts, period)
    else:
        checks.require_within(starts, room - length, "a write index")
    # Indexing the axes in between, and not moving them aside, lets the write happen in place.
    *leading, steps = (ops.along_axis(ops.iota(x.graph, updates.shape[at]), at, axis + 1) for at in range(axis + 1))
    places = ops.along_axis(starts, 0, axis + 1) + steps
    return ops.scatter(x, [*leading, ops.remainder(places, period) if circular else places], updates)

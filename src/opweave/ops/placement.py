"""Placing values in a larger tensor or on a grid."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.ops import checks
from opweave.ops.shapes import as_size


def unpool(x: Value, offsets: Value, shape: Shape) -> Value:
    """Zeros of `shape`, with each element of `x` at its row-major offset."""
    shape = tuple(as_size(x.graph, size) for size in shape)
    total = dims.product(shape)
    checks.require_within(offsets, total - 1, "an index")
    flat = ops.scatter(ops.full_like(x, 0, (total,)), [ops.reshape(offsets, (x.size,))], ops.reshape(x, (x.size,)))
    return ops.reshape(flat, shape)


def fit_centred(x: Value, axis: int, size: Dim) -> Value:
    """Crop or pad both ends of an axis to `size`. An odd element is cut from, or added to, the far end."""
    size, old = as_size(x.graph, size), x.shape[axis]
    before, added = dims.maximum(size - old, 0) // 2, dims.maximum(size - old, 0)
    return ops.narrow(ops.pad_axis(x, axis, before, added - before), axis, dims.maximum(old - size, 0) // 2, size)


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

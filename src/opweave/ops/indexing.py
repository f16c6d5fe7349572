"""Reading and writing at indices that are data. A negative index counts from the end; one out of range is an error."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.broadcasting import align
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT64, INT64, INTEGERS, REALS, UINT64
from opweave.ir.graph import Value, apply
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.indexing import Gather, Scatter, out_of_range
from opweave.ops.elementwise import absolute, cast, clip, floor_mod, minimum, remainder
from opweave.ops.shapes import full_like, iota, narrow, positions_along, squeeze, unsqueeze
from opweave.ops.sizes import decide, normalize_axis

__all__ = [
    "gather",
    "gather_nd",
    "pad_from_edges",
    "put_along_axis",
    "scatter",
    "scatter_nd",
    "take",
    "take_along_axis",
]


def gather(x: Value, indices: Sequence[Value], axis: int = 0) -> Value:
    """NumPy's `x[..., i, j]`, with one index tensor for each axis from `axis` on. They broadcast together."""
    return apply(Gather(axis), x, *align(indices))


def scatter(x: Value, indices: Sequence[Value], updates: Value, axis: int = 0, combine: str | None = None) -> Value:
    """`x` with `updates` written where `gather` would read, or combined there by an elementwise function or "mean"."""
    if combine == "mean":
        return _scatter_mean(x, indices, updates, axis)
    return apply(Scatter(axis, combine), x, updates, *align(indices))


def _scatter_mean(x: Value, indices: Sequence[Value], updates: Value, axis: int) -> Value:
    """The old value counts as one term, and integers round down."""
    dtype = common_dtype("a mean", x.tensor, updates.tensor, allowed=REALS)
    wide = UINT64 if dtype == UINT64 else INT64 if dtype in INTEGERS else FLOAT64
    x, updates = cast(x, wide), cast(updates, wide)
    counts = scatter(full_like(x, 1), indices, full_like(updates, 1), axis, "add")
    if dtype not in INTEGERS:
        return cast(scatter(x, indices, updates, axis, "add") / counts, dtype)
    # Each term is divided before it is added, so that the sum cannot overflow.
    shares = gather(counts, indices, axis)
    wholes = scatter(x / counts, indices, updates / shares, axis, "add")
    rests = scatter(remainder(x, counts), indices, remainder(updates, shares), axis, "add")
    return cast(wholes + (rests - floor_mod(rests, counts)) / counts, dtype)


def _check_if_known(indices: Value, size: Dim) -> None:
    """So that a stored index which is out of range fails at load."""
    known = indices.constant
    if known is not None and known.size and indices.dtype in INTEGERS and isinstance(size, int):
        for index in (int(known.min()), int(known.max())):
            if not -size <= index < size:
                raise InvalidModelError(out_of_range(index, size))


def take(x: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    _check_if_known(indices, x.shape[axis])
    if indices.rank or indices.symbolic is None:
        return gather(x, [indices], axis)
    # One known index is a slice, which keeps shapes symbolic and needs no check in the kernel.
    index, size = indices.symbolic.item(), x.shape[axis]
    message = "index {} is out of range: the axis has {} elements, so it must be from {} to {}."
    x.graph.require(dims.at_most(-size, index) * dims.less(index, size), message, index, size, -size, size - 1)
    return squeeze(narrow(x, axis, index + dims.less(index, 0) * size, 1), [axis])


def pad_from_edges(x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    """Pad one axis with its own elements: "edge", "reflect" (not repeating the edge), "symmetric" or "wrap"."""
    if before == 0 and after == 0:
        return x
    # What a negative pad cuts is gone before the other side is filled.
    cut_before, cut_after = dims.maximum(-before, 0), dims.maximum(-after, 0)
    x = narrow(x, axis, cut_before, x.shape[axis] - cut_before - cut_after)
    before, after, size = before + cut_before, after + cut_after, x.shape[axis]
    fillable = dims.either(dims.less(0, size), dims.equal(before + after, 0))
    x.graph.require(fillable, f"axis {axis} of shape {{}} is empty, so it cannot be padded in {mode} mode.", x.shape)
    at = iota(x.graph, before + size + after) - before
    if mode == "edge":
        return gather(x, [clip(at, 0, size - 1)], axis)
    period = dims.maximum({"wrap": size, "symmetric": 2 * size}.get(mode, 2 * size - 2), 1)
    phase = at + dims.ceil_div(before, period) * period
    phase = phase - phase / period * period
    if mode == "symmetric":
        return gather(x, [minimum(phase, period - 1 - phase)], axis)
    return gather(x, [phase if mode == "wrap" else size - 1 - absolute(phase - (size - 1))], axis)


def _coordinates_along(x: Value, indices: Value, axis: int) -> list[Value]:
    if indices.rank != x.rank:
        raise InvalidModelError(f"indices are {indices.type}, but they need as many axes as the data, {x.type}.")
    axis = normalize_axis(axis, x.rank)
    _check_if_known(indices, x.shape[axis])
    for other in range(x.rank):
        if other != axis:
            message = f"indices have shape {{}}, but only on axis {axis} may they be larger than the data, {{}}."
            x.graph.require(dims.at_most(indices.shape[other], x.shape[other]), message, indices.shape, x.shape)
    return [indices if other == axis else positions_along(indices, other) for other in range(x.rank)]


def take_along_axis(x: Value, indices: Value, axis: int) -> Value:
    """One element for each index: the index gives its place on `axis`, and the index's own place gives the rest."""
    return gather(x, _coordinates_along(x, indices, axis))


def put_along_axis(x: Value, indices: Value, updates: Value, axis: int, combine: str | None = None) -> Value:
    """`x` with `updates` written where `take_along_axis` would read."""
    return scatter(x, _coordinates_along(x, indices, axis), updates, combine=combine)


def _coordinates_in_rows(x: Value, indices: Value, batch_axes: int) -> list[Value]:
    if not 0 <= batch_axes < indices.rank or batch_axes > x.rank:
        raise InvalidModelError(
            f"indices are {indices.type} and the data is {x.type}, but after {batch_axes} shared batch axes "
            "the indices need one more, for the coordinates."
        )
    count, most = decide(x.graph, indices.shape[-1]), x.rank - batch_axes
    if count > most:
        raise InvalidModelError(f"each index has {count} coordinates, but for {x.type} it may have at most {most}.")
    message = f"the data has shape {{}} and the indices {{}}, but their first {batch_axes} sizes must be equal."
    for size, other in zip(x.shape[:batch_axes], indices.shape):
        x.graph.require(dims.equal(size, other), message, x.shape, indices.shape)
    # A coordinate of 0 on an added axis gives an index with no coordinates something to select.
    columns = [squeeze(narrow(indices, -1, at, 1), [-1]) for at in range(count)]
    for column, size in zip(columns, x.shape[batch_axes:]):
        _check_if_known(column, size)
    columns = columns or [full_like(indices, 0, indices.shape[:-1])]
    return [*(positions_along(columns[0], axis) for axis in range(batch_axes)), *columns]


def gather_nd(x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of `indices` holds coordinates on the axes of `x` that follow the shared batch axes."""
    coordinates = _coordinates_in_rows(x, indices, batch_axes)
    return gather(x if decide(x.graph, indices.shape[-1]) else unsqueeze(x, [batch_axes]), coordinates)


def scatter_nd(x: Value, indices: Value, updates: Value, combine: str | None = None) -> Value:
    """`x` with `updates` written where `gather_nd` would read."""
    coordinates = _coordinates_in_rows(x, indices, 0)
    if decide(x.graph, indices.shape[-1]):
        return scatter(x, coordinates, updates, combine=combine)
    return squeeze(scatter(unsqueeze(x, [0]), coordinates, updates, combine=combine), [0])

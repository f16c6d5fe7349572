"""Reading and writing at indices that are data. A negative index counts from the end; one out of range is an error."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.ir import dims
from opweave.ir.broadcasting import align
from opweave.ir.dims import Dim
from opweave.ir.graph import Value, apply
from opweave.ir.prims.indexing import Gather, Scatter
from opweave.ops.elementwise import absolute, clip
from opweave.ops.shapes import iota, narrow, squeeze
from opweave.ops.sizes import normalize_axis

__all__ = ["gather", "pad_from_edges", "scatter", "take"]


def gather(x: Value, indices: Sequence[Value], axis: int = 0) -> Value:
    """NumPy's `x[..., i, j]`, with one index tensor for each axis from `axis` on. They broadcast together."""
    return apply(Gather(axis), x, *align(indices))


def scatter(x: Value, indices: Sequence[Value], updates: Value, axis: int = 0, combine: str | None = None) -> Value:
    """`x` with `updates` written where `gather` would read, or combined there by an elementwise function."""
    return apply(Scatter(axis, combine), x, updates, *align(indices))


def take(x: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    if indices.rank or indices.symbolic is None:
        return gather(x, [indices], axis)
    # One known index is a slice, which keeps shapes symbolic and needs no check in the kernel.
    index, size = indices.symbolic.item(), x.shape[axis]
    message = "index {} is out of range: the axis has {} elements, so it must be from {} to {}."
    x.graph.require(dims.at_most(-size, index) * dims.less(index, size), message, index, size, -size, size - 1)
    return squeeze(narrow(x, axis, index + dims.less(index, 0) * size, 1), [axis])


def pad_from_edges(x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    """Pad one axis with its own elements: "edge", "reflect" (not repeating the edge) or "wrap"."""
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
    period = dims.maximum(size if mode == "wrap" else 2 * size - 2, 1)
    phase = at + dims.ceil_div(before, period) * period
    phase = phase - phase / period * period
    return gather(x, [phase if mode == "wrap" else size - 1 - absolute(phase - (size - 1))], axis)

"""Cutting boxes out of images, all to one size."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import checks


def _samples(first: Value, last: Value, count: Dim, size: Dim, exact_ends: bool) -> Value:
    """[boxes, count] places in pixels, from one edge of each box to the other. A lone sample is in the middle."""
    at = ops.iota(first.graph, count)
    step = (last - first) * (size - 1) / dims.maximum(count - 1, 1)
    places = first * (size - 1) + ops.cast(at, first.dtype) * step
    if exact_ends:
        places = ops.where(ops.equal(at, count - 1), last * (size - 1), places)
    return ops.where(ops.equal(ops.full_like(at, count, ()), 1), 0.5 * (first + last) * (size - 1), places)


def crop_and_resize(
    x: Value, boxes: Value, images: Value, size: Shape, *, nearest: bool, fill: float, exact_ends: bool = False
) -> Value:
    """Sample `x`, [batch, height, width, channels], into [boxes, *size, channels], in the float type of `boxes`.

    A box is (top, left, bottom, right), where 0 and 1 are the first and last pixels. Samples outside give `fill`.
    With `exact_ends`, rounding cannot move the last sample off the edge of its box.
    """
    checks.require_within(images, x.shape[0] - 1, "a batch index")
    edges = ops.split(ops.widen(boxes), 1, (1,) * 4)
    x, images = ops.cast(x, edges[0].dtype), ops.along_axis(images, 0, 3)
    places, inside = [], x.graph.constant(True)
    for axis, (count, extent) in enumerate(zip(size, x.shape[1:3])):
        at = ops.unsqueeze(_samples(edges[axis], edges[axis + 2], count, extent, exact_ends), [2 - axis])
        is_inside = (at >= 0) & (at <= extent - 1)
        places.append(ops.where(is_inside, at, 0))
        inside = inside & is_inside

    def pixels(row: Value, column: Value) -> Value:
        return ops.gather(x, [images, ops.cast(row, INT64), ops.cast(column, INT64)])

    def blend(low: Value, high: Value, at: Value) -> Value:
        return low + (high - low) * ops.unsqueeze(at - ops.floor(at), [-1])

    rows, columns = places
    if nearest:
        result = pixels(*(ops.where(at - ops.floor(at) < 0.5, ops.floor(at), ops.ceil(at)) for at in places))
    else:
        top, bottom = (
            blend(pixels(row, ops.floor(columns)), pixels(row, ops.ceil(columns)), columns)
            for row in (ops.floor(rows), ops.ceil(rows))
        )
        result = blend(top, bottom, rows)
    return ops.cast(ops.where(ops.unsqueeze(inside, [-1]), result, fill), boxes.dtype)

"""Functions of 8-bit and 16-bit integers, as tables that are filled when the graph is built."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.ir.dtypes import INT16, INT32, UINT8, UINT16, Array, DType
from opweave.ir.graph import Graph, Value
from opweave.ops.fixed_point import nearest

PIECES = 512  # Of a piecewise linear function of int16.


def _unsigned(dtype: DType) -> DType:
    return UINT8 if dtype.itemsize == 1 else UINT16


def every_integer(dtype: DType) -> Array:
    """In the order of their bits, which is that of a table."""
    return np.arange(1 << 8 * dtype.itemsize, dtype=_unsigned(dtype)).view(dtype)


def table_of(function: Callable[[Value], Value], dtype: DType) -> Array:
    return ops.static(function(Graph().constant(every_integer(dtype))))


def read(table: Array, x: Value) -> Value:
    return ops.gather(x.graph.constant(table), [ops.cast(ops.bitcast(x, _unsigned(x.dtype)), INT32)])


def tabulated(function: Callable[[Value], Value], x: Value) -> Value:
    """`function(x)` in one look-up. The function must be elementwise and read nothing but its argument."""
    return read(table_of(function, x.dtype), x)


def fit_pieces(function: Callable[[Array], Array], ends: Array, gain: Array) -> Array:
    """The int16 knots of `function * gain` between the two `ends`, computed in their float type.

    Each knot is moved by half the error in the middle of its piece.
    """
    width = (ends[1] - ends[0]) / PIECES
    places = ends[0] + np.arange(PIECES + 1, dtype=ends.dtype) * width
    heights = function(places) * gain
    starts, middles = nearest(heights[:-1]), nearest(function(places[:-1] + width / 2) * gain)
    errors = nearest((heights[1:] + starts) / 2) - middles
    knots = np.where(np.isfinite(errors), starts - nearest(errors / 2), starts)
    return np.append(knots, nearest(function(ends[1:]) * gain)).clip(-(2**15), 2**15 - 1).astype(INT16)


def interpolate(knots: Array, x: Value) -> Value:
    """The int32 height of the line through `knots` at `x`, an int32 in the range of int16."""
    # One look-up gives both a piece's start, in the high half, and its rise.
    pieces = knots[:-1].astype(INT32) << 16 | np.diff(knots).view(UINT16)
    piece = ops.gather(x.graph.constant(pieces), [ops.shift_right(x, 7) + PIECES // 2])
    rise = ops.shift_right(ops.shift_left(piece, 16), 16)
    return ops.shift_right(piece, 16) + ops.shift_right(rise * (x & 127) + 64, 7)

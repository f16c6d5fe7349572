"""Resizing channels-last images by the ratio of their sizes, with each rounding fixed so that integers are exact."""

from __future__ import annotations

from dataclasses import dataclass

from opweave import ops
from opweave.ir import dims
from opweave.ir.broadcasting import as_value
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT32, INT32, INT64
from opweave.ir.graph import Value
from opweave.ops import fixed_point, resize
from opweave.ops.quantization import uncontracted

FRACTION_BITS = 10


@dataclass(frozen=True)
class Grid:
    """The new height and width, and how the new pixels lie on the old."""

    sizes: Shape
    align_corners: bool
    half_pixel: bool

    def spans(self, x: Value, axis: int) -> tuple[Dim, Dim]:
        """So many old pixels cover so many new ones."""
        size = self.sizes[axis - 1]
        inset = dims.less(1, size) if self.align_corners else 0
        return x.shape[axis] - inset, dims.maximum(size - inset, 1)

    def scaled(self, x: Value, axis: int) -> Value:
        old, new = (as_value(span, x.graph, FLOAT32) for span in self.spans(x, axis))
        positions = ops.cast(ops.iota(x.graph, self.sizes[axis - 1]), FLOAT32)
        return uncontracted((positions + 0.5 if self.half_pixel else positions) * (old / new))

    def coordinates(self, x: Value, axis: int) -> Value:
        return self.scaled(x, axis) - 0.5 if self.half_pixel else self.scaled(x, axis)

    def nearest(self, x: Value) -> Value:
        for axis in (1, 2):
            x = resize.take_nearest(
                x, axis, self.scaled(x, axis), ops.round_half_away if self.align_corners else ops.floor
            )
        return x

    def bilinear(self, x: Value) -> Value:
        wide = ops.widen(x)
        for axis in (2, 1):
            wide = resize.interpolate(wide, axis, self.coordinates(x, axis), resize.LINEAR, skip_zeros=True)
        return ops.cast(wide, x.dtype)

    def bilinear_through_floats(self, x: Value) -> Value:
        """For unsigned integers: the four corners are weighted and added in float32, and halves round up."""
        taps = []
        for axis in (1, 2):
            at, last = self.coordinates(x, axis), x.shape[axis] - 1
            low, high = (ops.clip(ops.cast(whole(at), INT64), 0, last) for whole in (ops.floor, ops.ceil))
            share = ops.along_axis(at - ops.cast(low, FLOAT32), axis, 4)
            taps.append([(low, 1 - share), (high, share)])
        terms = [
            uncontracted(ops.cast(ops.gather(x, [ops.unsqueeze(row, [1]), column], 1), FLOAT32) * down * across)
            for column, across in taps[1]
            for row, down in taps[0]
        ]
        return ops.cast(ops.cast(sum(terms[1:], terms[0]) + 0.5, INT32), x.dtype)

    def bilinear_in_fixed_point(self, x: Value) -> Value:
        """For integers: coordinates have ten bits after the point, and halves round away from zero."""
        one, wide = 1 << FRACTION_BITS, INT32 if x.dtype.itemsize == 1 else INT64
        total = ops.cast(x, wide)
        for axis in (2, 1):
            (old, new), last = self.spans(x, axis), x.shape[axis] - 1
            step = dims.floor_div(one * old + new // 2, new)
            at = ops.iota(x.graph, self.sizes[axis - 1]) * step + (step // 2 - one // 2 if self.half_pixel else 0)
            at = ops.clip(at, 0, last * one)
            low, share = ops.shift_right(at, FRACTION_BITS), ops.along_axis(ops.cast(at & one - 1, wide), axis, 4)
            total = (
                ops.take(total, low, axis) * (one - share) + ops.take(total, ops.minimum(low + 1, last), axis) * share
            )
        return ops.cast(fixed_point.shift_right_rounding(total, 2 * FRACTION_BITS), x.dtype)

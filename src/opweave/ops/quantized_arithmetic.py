"""Arithmetic from bytes to bytes through float32. The order of the steps is fixed, as it decides how ties round."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT32
from opweave.ir.graph import Value
from opweave.ops import quantization, windows
from opweave.ops.windows import Sliding

MAX_ORDERED_TAPS = 49  # A larger window is summed in any order, which may round a tie the other way.


@dataclass(frozen=True)
class Grid:
    """The real numbers that a tensor's integers stand for."""

    scale: Value  # A float32 scalar.
    zero_point: Value  # A scalar of the integers' type.

    @property
    def zero(self) -> Value:
        return ops.cast(self.zero_point, FLOAT32)

    def real(self, stored: Value) -> Value:
        return quantization.dequantize(stored, self.scale, self.zero_point, FLOAT32)

    def stored(self, real: Value) -> Value:
        return quantization.quantize(real, self.scale, self.zero_point, self.zero_point.dtype)

    def nearest(self, level: Value) -> Value:
        """For a float that already counts steps and includes the zero point."""
        return quantization.saturate(ops.round_half_even(level), self.zero_point.dtype)


def regrid(x: Value, old: Grid, new: Grid) -> Value:
    return x if old.scale is new.scale and old.zero_point is new.zero_point else new.stored(old.real(x))


def _multiply_add(byte: Value, factor: Value, term: Value) -> Value:
    """Rounded once: float64 holds the product exactly."""
    return ops.cast(ops.cast(byte, FLOAT64) * ops.cast(factor, FLOAT64) + ops.cast(term, FLOAT64), FLOAT32)


def add(a: Value, a_grid: Grid, b: Value, b_grid: Grid, result: Grid) -> Value:
    a_ratio, b_ratio = a_grid.scale / result.scale, b_grid.scale / result.scale
    offset = result.zero - _multiply_add(a_grid.zero, a_ratio, b_ratio * b_grid.zero)
    return result.nearest(_multiply_add(a, a_ratio, _multiply_add(b, b_ratio, offset)))


def multiply(a: Value, a_grid: Grid, b: Value, b_grid: Grid, result: Grid) -> Value:
    product = (ops.cast(a, FLOAT32) - a_grid.zero) * (ops.cast(b, FLOAT32) - b_grid.zero)
    return result.nearest(product * (a_grid.scale * b_grid.scale / result.scale) + result.zero)


def mean(x: Value, grid: Grid, result: Grid, axes: Sequence[int], *, keepdims: bool) -> Value:
    """The sum is exact."""
    count = dims.maximum(dims.product(x.shape[axis] for axis in axes), 1)
    sums = ops.reduce_sum(ops.cast(x, INT32) - ops.cast(grid.zero_point, INT32), axes, keepdims=keepdims)
    return quantization.requantize(sums, grid.scale / (result.scale * count), result.zero_point)


def average_pool(
    x: Value, grid: Grid, result: Grid, window: Sequence[int], sliding: Sliding, *, counts_padding: bool
) -> Value:
    """Over [batch, *space, channels]. Means often lie halfway between steps, so the taps are added row by row."""
    counts = windows.pool(ops.full_like(grid.scale, 1, (1, *x.shape[1:-1], 1)), "add", window, sliding)
    if math.prod(window) > MAX_ORDERED_TAPS:
        total = windows.pool(grid.real(x), "add", window, sliding)
    else:
        padded = ops.pad(x, (0, *sliding.before, 0), (0, *sliding.after, 0), grid.zero_point)

        def met_by(tap: Sequence[int]) -> Value:
            items = padded
            for axis, (start, stride) in enumerate(zip(tap, sliding.strides), 1):
                items = ops.narrow(
                    ops.slice_axis(items, axis, start, items.shape[axis], stride), axis, 0, counts.shape[axis]
                )
            return grid.real(items)

        total = functools.reduce(operator.add, map(met_by, itertools.product(*map(range, window))))
    means = total / math.prod(window) if counts_padding else total / ops.maximum(counts, 1)
    return result.nearest(means / result.scale + result.zero)


def softmax(x: Value, scale: Value, result: Grid, axes: Sequence[int]) -> Value:
    """A probability of 1 is a whole number of the result's steps."""
    levels = ops.cast(x, FLOAT32)
    weights = ops.exp((levels - ops.reduce_max(levels, axes, keepdims=True)) * scale)
    steps = weights * ops.floor(1 / result.scale) / ops.reduce_sum(weights, axes, keepdims=True)
    return result.nearest(ops.round_half_even(steps) + result.zero)

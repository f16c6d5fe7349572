"""Matrix products, and sliding windows over channels-last tensors: convolution and pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.ir import dims, expr
from opweave.ir.budget import OBJECT_BYTES, reserve
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import NUMBERS, Array, compute_dtype
from opweave.ir.expr import Apply, Expr, Index, Literal, Operand
from opweave.ir.primitive import Primitive, Requirement, check, common_dtype
from opweave.ir.prims.elementwise import FUNCTIONS, stretched_shape, widened
from opweave.ir.prims.reduction import identity
from opweave.ir.types import TensorType
from opweave.limits import check_time


def _wide_product(a: Expr, b: Expr) -> Expr:
    wide = compute_dtype(a.dtype)
    return Apply(wide, "multiply", (expr.cast(a, wide), expr.cast(b, wide)))


@dataclass(frozen=True)
class MatMul(Primitive):
    """[..., M, K] times [..., K, N]. Leading axes of size 1 repeat."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        check(a.rank == b.rank >= 2, f"a product of {a} and {b} needs two operands of one rank, at least 2.")
        batch = stretched_shape(a.shape[:-2], b.shape[:-2])
        return TensorType(common_dtype("a product", a, b, allowed=NUMBERS), (*batch, a.shape[-2], b.shape[-1]))

    def requirements(self, a: TensorType, b: TensorType) -> list[Requirement]:
        message = "shapes {} and {} cannot be multiplied: the inner sizes must be equal, but are {} and {}."
        inner = a.shape[-1], b.shape[-2]
        return [Requirement(dims.equal(*inner), message, (a.shape, b.shape, *inner))]

    def reference(self, a: Array, b: Array) -> Array:
        return np.matmul(widened(a), widened(b)).astype(a.dtype, copy=False)

    def element(self, index: Index, a: Operand, b: Operand) -> Expr:
        *batch, row, column = index
        loops, (inner,) = expr.loop_over(b.shape[-2:-1])
        term = _wide_product(expr.stretched(a, (*batch, row, inner)), expr.stretched(b, (*batch, inner, column)))
        return expr.cast(expr.fold("add", loops, term), a.dtype)


@dataclass(frozen=True)
class _Sliding(Primitive):
    """Slides a window over the middle axes of [batch, *space, channels]. Negative pads cut."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    def _slack(self, space: Shape, window: Shape) -> Shape:
        """By how much the padded input is longer than the window, on each axis."""
        axes = zip(space, window, self.dilations, self.before, self.after)
        return tuple(size + a + b - ((taps - 1) * dilation + 1) for size, taps, dilation, a, b in axes)

    def _output_space(self, space: Shape, window: Shape) -> Shape:
        counts = {len(part) for part in (space, window, self.strides, self.dilations, self.before, self.after)}
        check(len(counts) == 1, f"the window, strides, dilations and pads must each cover {len(space)} spatial axes.")
        check(min(self.strides + self.dilations, default=1) > 0, "strides and dilations must be at least 1.")
        slacks = self._slack(space, window)
        return tuple(dims.maximum(slack // stride + 1, 0) for slack, stride in zip(slacks, self.strides))

    def position(self, at: Index, tap: Index) -> Index:
        """Where in the unpadded input a tap of the window at `at` falls."""
        axes = zip(at, tap, self.strides, self.dilations, self.before)
        return tuple(place * stride + offset * dilation - before for place, offset, stride, dilation, before in axes)

    def _meetings(self: Any, axis: int, size: int, windows: int, taps: int) -> list[tuple[int, slice, slice]]:
        """On one axis, each tap that ever falls within the input, the windows in which it does, and where."""
        stride, dilation, before = self.strides[axis], self.dilations[axis], self.before[axis]
        reserve(min(taps, size * windows) * 4 * OBJECT_BYTES)
        candidates: Iterable[int] = range(taps)
        if taps > size * windows:  # Then most lie in the padding, which may have any length.
            starts = range(-before, windows * stride - before, stride)
            spans = (range(max(-(at // dilation), 0), min((size - 1 - at) // dilation + 1, taps)) for at in starts)
            candidates = sorted(set().union(*spans))
        found = []
        for tap in candidates:
            offset = tap * dilation - before
            first, last = max(-(offset // stride), 0), min((size - 1 - offset) // stride, windows - 1)
            if first <= last:
                places = slice(offset + first * stride, offset + last * stride + 1, stride)
                found.append((tap, slice(first, last + 1), places))
        return found

    def _taps(self, x: Array, window: Any) -> Iterator[tuple[Any, Any, Array]]:
        """Each tap that meets the input, the part of the result for which it does, and the elements that it meets."""
        space: Any = self._output_space(x.shape[1:-1], window)
        if x.size == 0 or 0 in space:
            return
        for axes in itertools.product(*map(self._meetings, itertools.count(), x.shape[1:-1], space, window)):
            check_time()
            tap, part, places = zip(*axes) if axes else ((), (), ())
            yield tap, (slice(None), *part), x[(slice(None), *places)]


@dataclass(frozen=True)
class Conv(_Sliding):
    """Correlates [batch, *space, channels] with weights [*window, channels / groups, filters], padding with zeros."""

    input_dilations: tuple[int, ...]  # n puts n - 1 zeros between neighbours of the input.
    groups: int

    def _spread(self, space: Shape) -> Shape:
        pairs = zip(space, self.input_dilations)
        return tuple(size if step == 1 else dims.maximum((size - 1) * step + 1, 0) for size, step in pairs)

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        check(x.rank == weights.rank >= 3, f"the input has {x.rank} axes and the weights {weights.rank}: not equal.")
        check(self.groups > 0, f"the number of groups is {self.groups}, but it must be at least 1.")
        space = self._output_space(self._spread(x.shape[1:-1]), weights.shape[:-2])
        dtype = common_dtype("convolution", x, weights, allowed=NUMBERS)
        return TensorType(dtype, (x.shape[0], *space, weights.shape[-1]))

    def requirements(self, x: TensorType, weights: TensorType) -> Iterator[Requirement]:
        channels, (per_group, filters) = x.shape[-1], weights.shape[-2:]
        message = "the input has {} channels, but the weights need {}."
        yield Requirement(dims.equal(channels, per_group * self.groups), message, (channels, per_group * self.groups))
        message = "{} filters cannot be split into {} groups."
        yield Requirement(dims.equal(filters % self.groups, 0), message, (filters, self.groups))

    def reference(self, x: Array, weights: Array) -> Array:
        shape: Any = self.infer(TensorType(x.dtype, x.shape), TensorType(x.dtype, weights.shape)).shape
        if weights.size == 0 or 0 in shape:
            return np.zeros(shape, x.dtype)
        space: Any = self._spread(x.shape[1:-1])
        rows, per_group, filters = math.prod(shape[:-1]), weights.shape[-2], shape[-1] // self.groups
        wide = compute_dtype(x.dtype)
        reserve((len(x) * math.prod(space) + rows) * x.shape[-1] * wide.itemsize)
        spread = np.zeros((len(x), *space, x.shape[-1]), wide)
        spread[(slice(None), *(slice(None, None, step) for step in self.input_dilations))] = x
        meetings = {tap: (part, met) for tap, part, met in self._taps(spread, weights.shape[:-2])}
        total = np.zeros((self.groups, rows, filters), wide)
        for tap in np.ndindex(weights.shape[:-2]):  # Also those in the padding: zero times infinity is NaN.
            check_time()
            padded = np.zeros((*shape[:-1], x.shape[-1]), wide)
            part, met = meetings.get(tap, (..., 0))
            padded[part] = met
            matrices = widened(weights[tap]).reshape(per_group, self.groups, filters).swapaxes(0, 1)
            total += padded.reshape(rows, self.groups, per_group).swapaxes(0, 1) @ np.ascontiguousarray(matrices)
        return total.swapaxes(0, 1).reshape(shape).astype(x.dtype, copy=False)

    def source(self, at: Index, tap: Index, space: Shape) -> tuple[Index, Shape]:
        """The input pixel that a tap meets, and margins of which one is negative if it meets a zero instead."""
        spread = self.position(at, tap)
        between: list[Dim] = [-(each % step) for each, step in zip(spread, self.input_dilations)]
        place = tuple(each // step for each, step in zip(spread, self.input_dilations))
        return place, (*expr.margins(place, space), *between)

    def element(self, index: Index, x: Operand, weights: Operand) -> Expr:
        loops, (*tap, channel) = expr.loop_over(weights.shape[:-1])
        place, margins = self.source(index[1:-1], tuple(tap), x.shape[1:-1])
        group = 0 if self.groups == 1 else dims.floor_div(index[-1], weights.shape[-1] // self.groups)
        item = x[(index[0], *place, group * weights.shape[-2] + channel)]
        padded = expr.guard(margins, item, Literal(x.dtype, 0))
        return expr.cast(expr.fold("add", loops, _wide_product(padded, weights[(*tap, channel, index[-1])])), x.dtype)


@dataclass(frozen=True)
class Pool(_Sliding):
    """Reduces each window of [batch, *space, channels]. Padding takes no part."""

    window: tuple[int, ...]
    function: str

    def infer(self, x: TensorType) -> TensorType:
        check(min(self.window, default=1) > 0, f"the window is {list(self.window)}, but sizes must be at least 1.")
        dtype = common_dtype("pooling", x, allowed=FUNCTIONS[self.function].dtypes)
        return TensorType(dtype, (x.shape[0], *self._output_space(x.shape[1:-1], self.window), x.shape[-1]))

    def reference(self, x: Array) -> Array:
        shape: Any = self.infer(TensorType(x.dtype, x.shape)).shape
        total = np.full(shape, identity(self.function, x.dtype), compute_dtype(x.dtype))
        for _, part, met in self._taps(widened(x), self.window):
            total[part] = FUNCTIONS[self.function].reference(total[part], met)
        return total.astype(x.dtype, copy=False)

    def element(self, index: Index, x: Operand) -> Expr:
        loops, tap = self._taps_to_visit(index[1:-1], x.shape[1:-1])
        place, wide = self.position(index[1:-1], tap), compute_dtype(x.dtype)
        item = expr.cast(x[(index[0], *place, index[-1])], wide)
        padded = expr.guard(expr.margins(place, x.shape[1:-1]), item, Literal(wide, identity(self.function, x.dtype)))
        return expr.cast(expr.fold(self.function, loops, padded), x.dtype)

    def _taps_to_visit(self, at: Index, space: Shape) -> tuple[tuple[dims.Variable, ...], Index]:
        """Padding may have any length, so of a vast window only as many taps are visited as the input can hold."""
        if dims.at_most(dims.product(self.window), 4096) == 1 or all(pad == 0 for pad in self.before + self.after):
            return expr.loop_over(self.window)
        counts = tuple(map(dims.minimum, self.window, map(dims.ceil_div, space, self.dilations)))
        loops, steps = expr.loop_over(counts)
        axes = zip(self.position(at, (0,) * len(at)), self.dilations, self.window, counts, steps)
        return loops, tuple(dims.clamp(-(start // gap), 0, taps - n) + step for start, gap, taps, n, step in axes)


@dataclass(frozen=True)
class Patches(_Sliding):
    """What each window meets, as [batch, *windows, *taps, channels]. Padding is the second operand, a scalar.

    It is stored only if it is read in more than one place, so a reduction over the taps is one pass.
    """

    window: tuple[int, ...]

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        check(min(self.window, default=1) > 0, f"the window is {list(self.window)}, but sizes must be at least 1.")
        space = self._output_space(x.shape[1:-1], self.window)
        return TensorType(common_dtype("padding", x, fill), (x.shape[0], *space, *self.window, x.shape[-1]))

    def reference(self, x: Array, fill: Array) -> Array:
        shape: Any = self.infer(TensorType(x.dtype, x.shape), TensorType(x.dtype, ())).shape
        result = np.full(shape, fill, x.dtype)
        for tap, part, met in self._taps(x, self.window):
            result[(*part, *tap)] = met
        return result

    def element(self, index: Index, x: Operand, fill: Operand) -> Expr:
        place = self.position(index[1 : len(x.shape) - 1], index[len(x.shape) - 1 : -1])
        return expr.guard(expr.margins(place, x.shape[1:-1]), x[(index[0], *place, index[-1])], fill[()])

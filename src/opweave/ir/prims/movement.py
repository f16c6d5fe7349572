"""Primitives that rearrange elements in a way that does not depend on data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import Array
from opweave.ir.expr import Expr, Index, Operand
from opweave.ir.primitive import Primitive, Requirement, check, common_dtype
from opweave.ir.prims.leaves import sizes_are_valid
from opweave.ir.types import TensorType


class _Rearranges:
    """The NumPy meaning of these primitives works on dims as well as on numbers."""

    def symbolic(self: Any, *tables: Array) -> Array:
        return self.reference(*tables)


def matching_runs(source: Shape, target: Shape) -> Iterator[tuple[slice, slice]]:
    """Split two shapes of one size into the shortest runs of axes that provably hold as many elements."""
    first = second = 0
    while first < len(source) or second < len(target):
        ends = ((a, b) for a in range(first, len(source) + 1) for b in range(second, len(target) + 1))
        for a, b in sorted(ends, key=sum)[1:]:
            if (size := dims.product(source[first:a])) == dims.product(target[second:b]) and size != 0:
                break
        else:
            a, b = len(source), len(target)
        yield slice(first, a), slice(second, b)
        first, second = a, b


def reshaped_index(index: Index, source: Shape, target: Shape) -> Index:
    """The index in `target` of the element that has `index` in `source`."""
    result: Index = ()
    for run, other in matching_runs(source, target):
        result += dims.split_index(dims.flat_index(index[run], source[run]), target[other])
    return result


@dataclass(frozen=True)
class Reshape(_Rearranges, Primitive):
    shape: Shape
    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self.shape)

    def requirements(self, x: TensorType) -> list[Requirement]:
        message = "shape {} cannot be reshaped to {}: both must hold the same number of elements."
        same_size = dims.equal(x.size, dims.product(self.shape))
        return [*sizes_are_valid(self.shape), Requirement(same_size, message, (x.shape, self.shape))]

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def element(self, index: Index, x: Operand) -> Expr:
        return x[reshaped_index(index, self.shape, x.shape)]


@dataclass(frozen=True)
class Transpose(_Rearranges, Primitive):
    perm: tuple[int, ...]  # Output axis i is input axis perm[i].
    is_view = True

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.perm.index(axis) for axis in range(len(self.perm)))

    def infer(self, x: TensorType) -> TensorType:
        message = f"the permutation is {list(self.perm)}, but it must name each axis of {x} once."
        check(sorted(self.perm) == list(range(x.rank)), message)
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.perm))

    def reference(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def element(self, index: Index, x: Operand) -> Expr:
        return x[tuple(index[axis] for axis in self.inverse)]


def _may_repeat(size: Dim, wanted: Dim) -> Dim:
    return 0 if size == wanted or dims.is_capped(size, wanted) else dims.equal(size, 1)


@dataclass(frozen=True)
class Broadcast(_Rearranges, Primitive):
    """Repeats the axes of size 1. Whether an open size is 1 may differ from run to run."""

    shape: Shape
    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        check(x.rank == len(self.shape), f"{x} cannot be broadcast to {len(self.shape)} axes.")
        return TensorType(x.dtype, self.shape)

    def requirements(self, x: TensorType) -> list[Requirement]:
        message = "shape {} does not broadcast to {}: sizes on each axis must be equal or 1."
        fits = [dims.either(dims.equal(a, b), _may_repeat(a, b)) for a, b in zip(x.shape, self.shape)]
        return sizes_are_valid(self.shape) + [Requirement(fit, message, (x.shape, self.shape)) for fit in fits]

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)  # type: ignore[arg-type]

    def element(self, index: Index, x: Operand) -> Expr:
        return x[tuple(at * (1 - _may_repeat(a, b)) for at, a, b in zip(index, x.shape, self.shape))]


@dataclass(frozen=True)
class Slice(_Rearranges, Primitive):
    """Element i of an axis is element start + i * step of the operand. `ops` keeps these within range."""

    starts: Shape
    steps: Shape
    shape: Shape
    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        check(x.rank == len(self.shape), f"a slice of {len(self.shape)} axes does not fit {x}.")
        return TensorType(x.dtype, self.shape)

    def reference(self, x: Array) -> Array:
        for axis, (start, step, size) in enumerate(zip(self.starts, self.steps, self.shape)):
            before = (slice(None),) * axis
            x = x[(*before, slice(start, None, step))][(*before, slice(size))]
        return x

    def element(self, index: Index, x: Operand) -> Expr:
        return x[tuple(start + at * step for at, start, step in zip(index, self.starts, self.steps))]


@dataclass(frozen=True)
class Pad(Primitive):
    """Surrounds the first operand with the second, a scalar."""

    before: Shape
    after: Shape

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        check(x.rank == len(self.before) and fill.rank == 0, f"{x} cannot be padded on {len(self.before)} axes.")
        shape = tuple(a + size + b for a, size, b in zip(self.before, x.shape, self.after))
        return TensorType(common_dtype("padding", x, fill), shape)

    def requirements(self, x: TensorType, fill: TensorType) -> list[Requirement]:
        pads = self.before + self.after
        return [Requirement(dims.at_most(0, pad), "pads are {}, but none may be negative.", (pads,)) for pad in pads]

    def reference(self, x: Array, fill: Array) -> Array:
        shape: Any = [a + size + b for a, size, b in zip(self.before, x.shape, self.after)]
        result = np.full(shape, fill, x.dtype)
        middle: Any = (*(slice(a, a + size) for a, size in zip(self.before, x.shape)), ...)
        result[middle] = x
        return result

    def element(self, index: Index, x: Operand, fill: Operand) -> Expr:
        inner = tuple(at - before for at, before in zip(index, self.before))
        return expr.guard(expr.margins(inner, x.shape), x[inner], fill[()])


@dataclass(frozen=True)
class Concat(_Rearranges, Primitive):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        listed = " and ".join(map(str, parts[:8]))
        check(all(part.rank == parts[0].rank for part in parts), f"{listed} cannot be joined: ranks must be equal.")
        columns = list(zip(*(part.shape for part in parts)))
        shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
        shape[self.axis] = sum(columns[self.axis])
        return TensorType(common_dtype("concatenation", *parts), tuple(shape))

    def requirements(self, *parts: TensorType) -> Iterator[Requirement]:
        message = f"shapes {{}} and {{}} cannot be joined on axis {self.axis}: the other sizes must be equal."
        for part in parts[1:]:
            for axis, (a, b) in enumerate(zip(parts[0].shape, part.shape)):
                if axis != self.axis:
                    yield Requirement(dims.equal(a, b), message, (parts[0].shape, part.shape))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

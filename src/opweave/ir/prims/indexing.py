"""Reading and writing at indices that are data.

Both primitives take one integer tensor for each of some consecutive axes, as NumPy's `x[:, i, j]` does. A negative
index counts from the end, and one out of range is an error; formats that clamp or skip do so first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir import dims, expr
from opweave.ir.budget import reserve, text_length
from opweave.ir.dims import Shape
from opweave.ir.dtypes import INT32, INT64, STRING, Array
from opweave.ir.expr import Expr, Index, Operand
from opweave.ir.primitive import Primitive, Requirement, check, common_dtype
from opweave.ir.prims.elementwise import FUNCTIONS, stretched_shape
from opweave.ir.types import TensorType
from opweave.limits import check_time


def out_of_range(index: int, size: int) -> str:
    allowed = f"it must be from {-size} to {size - 1}" if size else "nothing can be taken from it"
    return f"index {index} is out of range: the axis has {size} elements, so {allowed}."


@dataclass(frozen=True)
class _Indexed(Primitive):
    axis: int  # The first of the indexed axes.

    def selected_shape(self, x: TensorType, indices: Sequence[TensorType]) -> Shape:
        check(self.axis + len(indices) <= x.rank, f"{x} has too few axes for {len(indices)} indices.")
        for index in indices:
            check(index.dtype in (INT32, INT64), f"indices are {index}, but they must be int32 or int64.")
        picked = stretched_shape(*(index.shape for index in indices))
        return x.shape[: self.axis] + picked + x.shape[self.axis + len(indices) :]

    def source_index(self, index: Index, shape: Shape, indices: Sequence[Operand]) -> Index:
        """Where in a tensor of `shape` the selected element at `index` lies."""
        end = self.axis + len(indices[0].shape)
        picked = (expr.stretched(operand, index[self.axis : end]) for operand in indices)
        return index[: self.axis] + tuple(map(expr.as_index, picked, shape[self.axis :])) + index[end:]

    def _key(self, x: Array, indices: Sequence[Array]) -> tuple[Any, ...]:
        for index, size in zip(indices, x.shape[self.axis :]):
            if (wrong := index[(index < -size) | (index >= size)]).size:
                raise InvalidInputError(out_of_range(int(wrong[0]), size))
        return (*(slice(None),) * self.axis, *indices, ...)


@dataclass(frozen=True)
class Gather(_Indexed):
    def infer(self, x: TensorType, *indices: TensorType) -> TensorType:
        return TensorType(x.dtype, self.selected_shape(x, indices))

    def reference(self, x: Array, *indices: Array) -> Array:
        return x[self._key(x, indices)]

    def symbolic(self, x: Array, *indices: Array) -> Array | None:
        if not all(isinstance(item, int) for index in indices for item in index.flat):
            return None
        return self.reference(x, *(index.astype(INT64) for index in indices))

    def element(self, index: Index, x: Operand, *indices: Operand) -> Expr:
        return x[self.source_index(index, x.shape, indices)]


@dataclass(frozen=True)
class Scatter(_Indexed):
    """The first operand with updates written to it, in row-major order where indices repeat."""

    combine: str | None = None  # An elementwise function of the old value and the update.

    def infer(self, x: TensorType, updates: TensorType, *indices: TensorType) -> TensorType:
        takes_any = self.combine is None or (self.combine, x.dtype) == ("add", STRING)  # Adding strings joins them.
        common_dtype("scattering", x, updates, allowed=None if takes_any else FUNCTIONS[self.combine or ""].dtypes)
        rank = len(self.selected_shape(x, indices))
        check(updates.rank == rank, f"updates are {updates}, but these indices into {x} select {rank} axes.")
        return x

    def requirements(self, x: TensorType, updates: TensorType, *indices: TensorType) -> list[Requirement]:
        selected = self.selected_shape(x, indices)
        message = "updates have shape {}, but the indices select {}."
        shown = (updates.shape, selected)
        return [Requirement(dims.equal(a, b), message, shown) for a, b in zip(updates.shape, selected)]

    def reference(self, x: Array, updates: Array, *indices: Array) -> Array:
        x, key = x.copy(), self._key(x, indices)
        if x.dtype == STRING and self.combine:
            reserve(text_length(x) + text_length(updates))
        if self.combine is None:
            x[key] = updates
        elif isinstance(function := FUNCTIONS[self.combine].reference, np.ufunc):
            function.at(x, key[:-1], updates)
        else:
            for place, update in zip(np.arange(x.size).reshape(x.shape)[key].flat, updates.reshape(-1, 1)):
                check_time()
                x.flat[place] = function(x.flat[place : place + 1], update)[0]
        return x

"""Primitives that make tensors from nothing, and those that pass between tensors and dims."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Shape, Symbol
from opweave.ir.dtypes import INT64, Array, DType
from opweave.ir.expr import Expr, Index
from opweave.ir.primitive import Primitive, Requirement, check
from opweave.ir.types import TensorType


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    array: Array  # Never written to; it may be a view of a mapped file.
    is_bookkeeping = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def infer(self) -> TensorType:
        return TensorType(self.array.dtype, self.array.shape)

    def reference(self) -> Array:
        return self.array


@dataclass(frozen=True)
class FromDims(Primitive):
    """A small tensor whose elements are symbolic integers."""

    dims: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType
    is_bookkeeping = True

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> Array:
        wrapped = np.array([dim % 2**64 for dim in self.dims], np.uint64).view(INT64)
        return wrapped.astype(self.dtype).reshape(self.shape)

    def element(self, index: Index) -> Expr:
        at = dims.flat_index(index, self.shape)
        chosen = sum(dims.equal(at, place) * dim for place, dim in enumerate(self.dims))
        return expr.position(chosen, self.dtype)


@dataclass(frozen=True)
class BindDims(Primitive):
    """Gives each symbol the value of one element, clamped to ±`MAX_MAGNITUDE`."""

    symbols: tuple[Symbol, ...]
    is_bookkeeping = True

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.symbols

    def infer(self, x: TensorType) -> tuple[()]:
        check(x.dtype == INT64 and x.size == len(self.symbols), f"{x} cannot give {len(self.symbols)} sizes.")
        return ()

    def values(self, x: Array) -> list[int]:
        return [max(-dims.MAX_MAGNITUDE, min(item, dims.MAX_MAGNITUDE)) for item in x.ravel().tolist()]


@dataclass(frozen=True)
class Check(Primitive):
    """Stops a run in which the requirement does not hold."""

    requirement: Requirement
    has_effect = True
    is_bookkeeping = True

    def infer(self) -> tuple[()]:
        return ()

    def reference(self) -> tuple[()]:
        if self.requirement.condition == 0:
            raise InvalidInputError(self.requirement.explain())
        return ()


@dataclass(frozen=True)
class Iota(Primitive):
    """The int64 vector 0, 1, 2 and so on."""

    length: Dim

    def infer(self) -> TensorType:
        return TensorType(INT64, (self.length,))

    def requirements(self) -> list[Requirement]:
        return sizes_are_valid((self.length,))

    def reference(self) -> Array:
        return np.arange(self.length, dtype=INT64)  # type: ignore[arg-type]

    def element(self, index: Index) -> Expr:
        return expr.position(index[0], INT64)


def sizes_are_valid(shape: Shape) -> list[Requirement]:
    message = "the result would have shape {}, but no size may be negative."
    return [Requirement(dims.at_most(0, size), message, (shape,)) for size in shape]

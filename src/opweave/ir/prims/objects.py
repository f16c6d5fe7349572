"""Primitives on host objects. They only move tensors about, so they are bookkeeping."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import VIEW_BYTES, reserve
from opweave.ir.containers import NOTHING, Content, ItemType, ObjectType, kind_of
from opweave.ir.dims import Dim, Shape, Symbol
from opweave.ir.dtypes import Array, DType
from opweave.ir.lists import LIST, ItemList, rows_of
from opweave.ir.objects import OPTIONAL, Maybe, Nothing
from opweave.ir.primitive import Primitive
from opweave.ir.types import Type, as_content


@dataclass(frozen=True)
class HostCall(Primitive):
    """`function(*operands, *settings)`. Its results are checked, because compiled code trusts their types."""

    function: Callable[..., Any]
    settings: tuple[Any, ...]
    expected: tuple[Content, ...]
    types: tuple[Type, ...]  # The same, with the symbols in `fresh` for open sizes.
    fresh: tuple[Symbol, ...]
    is_bookkeeping = True

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return self.types

    def reference(self, *operands: Any) -> tuple[Any, ...]:
        results = self.function(*operands, *self.settings)
        results = () if results is None else results if isinstance(results, tuple) else (results,)
        if len(results) != len(self.expected):
            raise InvalidInputError(f"it finds {len(results)} values, but it must give {len(self.expected)}.")
        for result, expected in zip(results, self.expected):
            if not _fits(result, expected):
                found = ItemType(result.dtype, result.shape) if isinstance(result, np.ndarray) else kind_of(result)
                raise InvalidInputError(f"it finds {found}, but it must give {expected}.")
        return results


@dataclass(frozen=True)
class HostEffect(HostCall):
    """One that makes, changes or reads a mutable object."""

    has_effect = True


def _fits(value: Any, expected: Content) -> bool:
    if not isinstance(expected, ItemType) or expected.dtype is None:
        return True
    if not isinstance(value, np.ndarray) or value.dtype != expected.dtype:
        return False
    sizes = expected.shape
    return sizes is None or (len(sizes) == value.ndim and all(a in (None, b) for a, b in zip(sizes, value.shape)))


@dataclass(frozen=True)
class Record(Primitive):
    """An object whose operands are its fields.

    Building sees through it, and branches and loops pass its fields, so most runs never make the object.
    """

    is_bookkeeping = True


@dataclass(frozen=True)
class MakeNothing(Record):
    def infer(self) -> ObjectType:
        return NOTHING

    def reference(self) -> Nothing:
        return Nothing()


@dataclass(frozen=True)
class MakeMaybe(Record):
    """Takes a bool, and the components that it has if that is true."""

    def infer(self, is_present: Type, *components: Type) -> ObjectType:
        return ObjectType(OPTIONAL, tuple(map(as_content, components)))

    def reference(self, is_present: Array, *components: Any) -> Maybe:
        return Maybe(components if is_present else None)


@dataclass(frozen=True)
class MakeList(Record):
    """A list whose items have one shape, but perhaps on one axis. It takes those of these that it has:

    - a store with a row for each item, unless no item is set;
    - beside a store, a bool for each row that says whether it is set, if it `has_gaps`. Unset rows are zeros;
    - the size of each row's item on the `ragged_axis`, if there is one. The rest of a row is zeros;
    - its length, if it `is_counted`. It always is without a store, or with one that has spare rows.
    """

    dtype: DType | None
    declared: Shape | None
    limit: Dim
    rank: int | None = None  # Of the store's rows, if there is one.
    has_gaps: bool = False  # Without them and without a store, it is empty.
    is_counted: bool = True
    is_stale: bool = False  # Spare rows may hold anything, instead of being unset.
    ragged_axis: int | None = None  # Of the store. An unset item has a size of 0 there.
    every: Shape | None = None  # The elements of each item, if all are known to be the same few integers.

    def fields(self, given: tuple[Any, ...]) -> list[Any]:
        """The store, the mask, the sizes and the length, with None for what it lacks."""
        rest, is_stored = iter(given), self.rank is not None
        has = is_stored, is_stored and self.has_gaps, self.ragged_axis is not None, self.is_counted
        return [next(rest) if each else None for each in has]

    def infer(self, *given: Type) -> ObjectType:
        store = self.fields(given)[0]
        shape = store and tuple(-1 if axis == self.ragged_axis else size for axis, size in enumerate(store.shape))
        held = ItemType(self.dtype, known_sizes(shape[1:])) if shape else None
        return ObjectType(LIST, (held, ItemType(self.dtype, known_sizes(self.declared))))

    def reference(self: Any, *given: Array) -> ItemList:
        store, mask, sizes, count = self.fields(given)
        reserve(8 * int(count) if store is None else VIEW_BYTES * (len(store) if count is None else int(count)))
        if store is None:
            return ItemList(self.dtype, self.declared, self.limit, (None,) * int(count))
        rows = rows_of(store if count is None else store[: int(count)])
        if sizes is not None:
            rows = [row[(*[slice(None)] * (self.ragged_axis - 1), slice(size))] for row, size in zip(rows, sizes)]
        items = tuple(rows if mask is None else (row if is_set else None for row, is_set in zip(rows, mask)))
        return ItemList(self.dtype, self.declared, self.limit, items, ItemType(self.dtype, (None,) * self.rank))


def known_sizes(shape: Shape | None) -> tuple[int | None, ...] | None:
    if shape is None:
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in shape)

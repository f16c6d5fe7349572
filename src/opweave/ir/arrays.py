"""Mutable host objects that live for one run: arrays whose items are written once, and stacks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from opweave.ir.budget import OBJECT_BYTES, reserve
from opweave.ir.containers import HostObject, ItemType, ObjectType, kind_of
from opweave.ir.dtypes import INT32, Array, DType
from opweave.ir.lists import (
    Partial,
    added,
    defined,
    element_name,
    end_to_end,
    merged,
    parts_of,
    require,
    rows_of,
    shape_of,
    zeros,
)
from opweave.ir.objects import boxed, expect, unboxed
from opweave.limits import check_time

ARRAY, STACK = "array", "stack"


@dataclass(eq=False)
class _Holder(HostObject):
    label: str
    dtype: DType | None  # None for objects.
    is_closed: bool = field(default=False, kw_only=True)


@dataclass(eq=False)
class ItemArray(_Holder):
    """An item can be written until it has been read. A gradient array adds up what is written to one place."""

    declared: Partial
    size: int
    may_grow: bool
    clears: bool  # Each item can be read only once.
    is_uniform: bool  # The first item settles the shape of all.
    is_gradient: bool = False
    items: dict[int, Any] = field(default_factory=dict)
    blanks: dict[int, tuple[int, ...]] = field(default_factory=dict)  # The shapes of items, also after they are gone.
    were_read: set[int] = field(default_factory=set)
    filled: int | None = None  # How many items a whole tensor was split into, which is how many its gradient joins.
    has_sums: bool = False
    gradients: dict[str, ItemArray] = field(default_factory=dict)

    @property
    def type(self) -> ObjectType:
        return ObjectType(ARRAY, (ItemType(self.dtype, None),), self.label)

    def write(self, at: int, item: Any) -> None:
        require(
            at >= 0 and (self.may_grow or at < self.size), "index is {}, but the array has {} items.", at, self.size
        )
        shape = merged(self.declared, shape_of(item))
        require(at not in self.were_read, "item {} cannot be written, because it has already been read.", at)
        require(self.is_gradient or at not in self.items, "item {} has already been written.", at)
        if at in self.blanks:
            merged(self.blanks[at], shape)
        self.has_sums |= at in self.items
        self.declared = shape if self.is_uniform else self.declared
        self.items[at], self.blanks[at] = added(self.items.get(at), item), shape_of(item)
        self.size = max(self.size, at + 1)

    def read(self, at: int) -> Any:
        check_time()
        is_within = at >= 0 and (self.is_gradient or at < self.size)
        require(is_within, "index is {}, but the array has {} items.", at, self.size)
        message = "item {} was cleared when it was first read. To read it twice, set clear_after_read to false."
        require(not (self.clears and at in self.were_read), message, at)
        item = self.items.pop(at, None) if self.clears else self.items.get(at)
        if item is None:
            item = zeros(self.dtype, self.blanks[at] if at in self.blanks else defined(self.declared))
        self.blanks[at], self.size = shape_of(item), max(self.size, at + 1)
        self.were_read.add(at)
        return item

    def read_all(self, places: Sequence[int]) -> list[Any]:
        reserve(len(places) * OBJECT_BYTES)
        return [self.read(at) for at in places]

    def write_all(self, items: Sequence[Any]) -> None:
        fits = len(items) == self.size or (self.may_grow and len(items) > self.size)
        require(fits, "it is given {} items, but the array has {}.", len(items), self.size)
        self.filled = self.filled if self.is_gradient else len(items)
        for at, item in enumerate(items):
            self.write(at, item)

    def places(self) -> range:
        return range(self.filled if self.is_gradient and self.filled is not None else self.size)


@dataclass(eq=False)
class ItemStack(_Holder):
    limit: int  # Negative if there is none.
    items: list[Any] = field(default_factory=list)

    @property
    def type(self) -> ObjectType:
        return ObjectType(STACK, (ItemType(self.dtype, None),), self.label)


H = TypeVar("H", ItemArray, ItemStack)


def _opened(handle: Any, kind: type[H], *dtype: DType | None) -> H:
    name = ARRAY if kind is ItemArray else STACK
    found = expect(handle, kind, "an array" if kind is ItemArray else "a stack")
    require(not found.is_closed, "the {} has already been closed.", name)
    for used in map(element_name, dtype):
        held = element_name(found.dtype)
        require(used == held, "the {} holds {}, but is used as one of {}.", name, held, used)
    return found


def new_array(size: Array, label: str, dtype: DType | None, declared: Partial, *flags: bool) -> ItemArray:
    require(size >= 0, "the array is to have {} items, but that may not be negative.", int(size))
    may_grow, clears, is_uniform = flags
    return ItemArray(label, dtype, declared, int(size), may_grow, clears, is_uniform)


def gradient_array(handle: Any, leading: Array, source: str, label: str) -> ItemArray:
    """One for each source. Its items have the shapes of the array's own, after the leading sizes."""
    array, first = _opened(handle, ItemArray), tuple(leading.tolist())
    require(not array.has_sums, "the array holds sums of several writes, so it cannot have a gradient.")
    require(min(first, default=0) >= 0, "shape_to_prepend is {}, but no size may be negative.", first)
    array.may_grow = False
    if source not in array.gradients:
        declared = None if array.declared is None else first + array.declared
        made = ItemArray(label, array.dtype, declared, array.size, False, True, array.is_uniform, is_gradient=True)
        made.blanks, made.filled = {at: first + shape for at, shape in array.blanks.items()}, array.filled
        array.gradients[source] = made
    return array.gradients[source]


def size_of(handle: Any) -> Array:
    return np.array(_opened(handle, ItemArray).size, INT32)


def write(handle: Any, index: Array, item: Any, dtype: DType | None) -> None:
    _opened(handle, ItemArray, dtype).write(int(index), unboxed(item))


def read(handle: Any, index: Array, dtype: DType | None) -> Any:
    return _opened(handle, ItemArray, dtype).read(int(index))


def scatter(handle: Any, indices: Array, rows: Array, dtype: DType | None) -> None:
    array = _opened(handle, ItemArray, dtype)
    for at, row in zip(indices.tolist(), rows_of(rows)):
        array.write(at, row)


def unstack(handle: Any, rows: Array, dtype: DType | None) -> None:
    _opened(handle, ItemArray, dtype).write_all(rows_of(rows))


def split(handle: Any, x: Array, lengths: Array, dtype: DType | None) -> None:
    _opened(handle, ItemArray, dtype).write_all(parts_of(x, lengths))


def _stacked(array: ItemArray, places: Sequence[int], wanted: Partial) -> Array:
    array.declared = merged(array.declared, wanted)
    items = list(map(boxed, array.read_all(places)))
    shape = defined(reduce(merged, {item.shape for item in items}, wanted))
    reserve(sum(item.nbytes for item in items))
    return np.stack(items) if items else zeros(array.dtype, (0, *shape))


def gather(handle: Any, indices: Array, dtype: DType | None, wanted: Partial) -> Array:
    return _stacked(_opened(handle, ItemArray, dtype), indices.tolist(), wanted)


def stack(handle: Any, dtype: DType | None, wanted: Partial) -> Array:
    array = _opened(handle, ItemArray, dtype)
    return _stacked(array, array.places(), wanted)


def concatenate(handle: Any, dtype: DType | None, rest: Partial) -> tuple[Array, Array]:
    """The items end to end, and their lengths."""
    array = _opened(handle, ItemArray, dtype)
    items = array.read_all(array.places())
    require(all(map(shape_of, items)), "an item is a scalar, but it needs an axis to be joined on.")
    return end_to_end(items, dtype, defined(reduce(merged, {item.shape[1:] for item in items}, rest)))


def close(handle: Any) -> None:
    if not isinstance(found := unboxed(handle), ItemArray | ItemStack):
        require(False, "an array or a stack is needed here, but the value is of type {}.", kind_of(found))
    found.is_closed = True
    found.items.clear()


def new_stack(limit: Array, label: str, dtype: DType | None) -> ItemStack:
    return ItemStack(label, dtype, int(limit))


def push(handle: Any, item: Any, dtype: DType | None) -> None:
    found = _opened(handle, ItemStack, dtype)
    require(not 0 <= found.limit <= len(found.items), "the stack is full, with {} items.", len(found.items))
    found.items.append(unboxed(item))


def pop(handle: Any, dtype: DType | None) -> Any:
    found = _opened(handle, ItemStack, dtype)
    require(found.items, "the stack is empty, so no item can be taken from it.")
    return found.items.pop()

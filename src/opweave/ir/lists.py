"""Lists whose items may differ in shape, be unset, or be objects themselves, as the host holds them.

A list is never changed: each function gives a new one. An unset item is None, and is read as zeros.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import OBJECT_BYTES, reserve
from opweave.ir.containers import Content, HostObject, ItemType, ObjectType, covering, kind_of
from opweave.ir.dtypes import INT32, INT64, STRING, Array, DType, dtype_name
from opweave.ir.objects import Maybe, Nothing, boxed, expect, unboxed
from opweave.ir.types import format_shape

LIST = "list"
Partial: TypeAlias = tuple[int, ...] | None  # A size of -1 is unknown, and None has an unknown rank.

BAD_INDEX = "index is {}, but the list has {} items."
EMPTY = "the list is empty, so no item can be taken from it."
FULL = "the list already has {} items, which is the most that it may have."
MISFIT = "the items have shapes {} and {}, but they must agree."
WRONG_COUNT = "the list has {} items, but it must have {}."
WRONG_DTYPE = "the list holds {}, but is used as one of {}."


def element_name(dtype: DType | None) -> str:
    return "objects" if dtype is None else dtype_name(dtype)


@dataclass(frozen=True, eq=False)
class ItemList(HostObject):
    dtype: DType | None  # None for objects.
    declared: Partial  # Every item fits it.
    limit: int  # On the length that pushing may reach, or -1.
    items: tuple[Any, ...] = ()
    held: Content | None = None  # Covers every item that was ever set.

    @property
    def type(self) -> ObjectType:
        shape = None if self.declared is None else tuple(None if size < 0 else size for size in self.declared)
        return ObjectType(LIST, (self.held, ItemType(self.dtype, shape)))


def require(holds: Any, message: str, *shown: Any) -> None:
    if not holds:
        raise InvalidInputError(message.format(*(format_shape(x) if isinstance(x, tuple) else x for x in shown)))


def merged(a: Partial, b: Partial) -> Partial:
    if a is None or b is None or a == b:
        return b if a is None else a
    require(len(a) == len(b) and all(x == y or min(x, y) < 0 for x, y in zip(a, b)), MISFIT, a, b)
    return tuple(map(max, a, b))


def is_defined(shape: Partial) -> bool:
    return shape is not None and min(shape, default=0) >= 0


def defined(shape: Partial) -> tuple[int, ...]:
    message = "no item is there to give the shape, so it must be declared in full, but it is {}."
    require(is_defined(shape), message, "unknown" if shape is None else shape)
    return shape or ()


def zeros(dtype: DType | None, shape: Sequence[int]) -> Any:
    reserve(math.prod(shape) * (STRING if dtype is None else dtype).itemsize)
    require(math.prod(max(size, 1) for size in shape) < 2**59, "no tensor can have the shape {}.", tuple(shape))
    if dtype is None:
        return unboxed(np.full(shape, Nothing(), object))
    return np.full(shape, b"", STRING) if dtype == STRING else np.zeros(shape, dtype)


def _unset(count: int) -> tuple[None, ...]:
    reserve(count * 3 * STRING.itemsize)  # A list is copied on its way to a new one.
    return (None,) * count


def shape_of(item: Any) -> tuple[int, ...]:
    return item.shape if isinstance(item, np.ndarray) else ()


def rows_of(x: Array) -> list[Any]:
    reserve(len(x) * OBJECT_BYTES)
    return [unboxed(x[at, ...]) for at in range(len(x))]


def parts_of(x: Array, lengths: Array) -> list[Array]:
    sizes = tuple(lengths.tolist())
    message = "the lengths are {}, but none may be negative and they must add up to {}."
    require(min(sizes, default=0) >= 0 and sum(sizes) == len(x), message, sizes[:16], len(x))
    return np.split(x, np.cumsum(lengths))[:-1]


def end_to_end(parts: Sequence[Array], dtype: DType | None, rest: tuple[int, ...]) -> tuple[Array, Array]:
    """The inverse of `parts_of`. `rest` are the sizes after the first."""
    reserve(sum(each.nbytes for each in parts))
    return np.concatenate([zeros(dtype, (0, *rest)), *parts]), np.array([len(each) for each in parts], INT64)


def _opened(handle: Any, *dtype: DType | None) -> ItemList:
    found = expect(handle, ItemList, "a list")
    for name in map(element_name, dtype):
        require(name == element_name(found.dtype), WRONG_DTYPE, element_name(found.dtype), name)
    return found


def _with_items(old: ItemList, items: Iterable[Any], added: Iterable[Any]) -> ItemList:
    held = old.held
    for item in added:
        merged(old.declared, shape_of(item))
        held = covering(held, kind_of(item))
    return ItemList(old.dtype, old.declared, old.limit, tuple(items), held)


def _common_shape(shape: Partial, items: Iterable[Any]) -> tuple[int, ...]:
    return defined(reduce(merged, {shape_of(item) for item in items if item is not None}, shape))


def length(handle: Any) -> Array:
    return np.array(len(_opened(handle).items), INT32)


def declared_shape(handle: Any, dtype: DType) -> Array:
    shape = _opened(handle).declared
    return np.array(-1 if shape is None else shape, dtype)


def item_at(handle: Any, index: Any, dtype: DType | None, wanted: Partial) -> Any:
    found, at = _opened(handle, dtype), int(index)
    require(0 <= at < len(found.items), BAD_INDEX, at, len(found.items))
    if found.items[at] is not None:
        return found.items[at]
    shape = merged(found.declared, wanted)
    return zeros(dtype, _common_shape(shape, () if is_defined(shape) else found.items))


def with_item(handle: Any, index: Array, item: Any, dtype: DType | None, may_grow: bool) -> ItemList:
    found, at, item = _opened(handle, dtype), int(index), unboxed(item)
    require(at >= 0 and (may_grow or at < len(found.items)), BAD_INDEX, at, len(found.items))
    gap = _unset(at - len(found.items))
    return _with_items(found, (*found.items[:at], *gap, item, *found.items[at + 1 :]), [item])


def pushed(handle: Any, item: Any, dtype: DType | None) -> ItemList:
    found, item = _opened(handle, dtype), unboxed(item)
    require(found.limit == -1 or len(found.items) < found.limit, FULL, len(found.items))
    return _with_items(found, (*found.items, item), [item])


def popped(handle: Any, dtype: DType | None, wanted: Partial) -> tuple[ItemList, Any]:
    found = _opened(handle, dtype)
    require(found.items, EMPTY)
    return replace(found, items=found.items[:-1]), item_at(replace(found, items=found.items[-1:]), 0, dtype, wanted)


def resized(handle: Any, size: Array) -> ItemList:
    found = _opened(handle)
    return replace(found, items=found.items[: int(size)] + _unset(int(size) - len(found.items)))


def _stack(items: Sequence[Any], dtype: DType | None, shape: Partial) -> Array:
    shape = _common_shape(shape, items)
    result = boxed(zeros(dtype, (len(items), *shape)))
    for at, item in enumerate(items):
        if item is not None:
            result[at, ...] = item
    return result


def stacked(handle: Any, dtype: DType | None, wanted: Partial, count: int) -> Array:
    found = _opened(handle, dtype)
    require(count in (-1, len(found.items)), WRONG_COUNT, len(found.items), count)
    return _stack(found.items, dtype, merged(found.declared, wanted))


def gathered(handle: Any, indices: Array, dtype: DType | None, wanted: Partial) -> Array:
    found = _opened(handle, dtype)
    for at in (places := indices.tolist()):
        require(0 <= at < len(found.items), BAD_INDEX, at, len(found.items))
    return _stack([found.items[at] for at in places], dtype, merged(found.declared, wanted))


def scattered(handle: Any, indices: Array, rows: Array, dtype: DType | None) -> ItemList:
    """The list grows as far as it must."""
    found, places, added = _opened(handle, dtype), indices.tolist(), rows_of(rows)
    items = [*found.items, *_unset(max(places, default=-1) + 1 - len(found.items))]
    for at, row in zip(places, added):
        require(at >= 0, BAD_INDEX, at, len(items))
        items[at] = row
    return _with_items(found, items, added)


def split(handle: Any, x: Array, lengths: Array) -> ItemList:
    """As in TensorFlow, the parts need not have the first size that is declared."""
    found, parts = _opened(handle), parts_of(x, lengths)
    merged(found.declared, (-1, *x.shape[1:]))
    return replace(found, items=tuple(parts), held=kind_of(x))


def concatenated(handle: Any, leading: Array, dtype: DType | None, wanted: Partial) -> tuple[Array, Array]:
    """The items end to end, and their lengths. `leading` has those of the unset ones."""
    found = _opened(handle, dtype)
    shape = merged(found.declared, wanted)
    shapes = {shape_of(item) for item in found.items if item is not None}
    require(() not in shapes and shape != (), "the items are scalars, but they need an axis to be joined on.")
    rest = defined(reduce(merged, (each[1:] for each in shapes), shape and shape[1:]))
    firsts = {each[0] for each in shapes}
    usual = shape[0] if shape and shape[0] >= 0 else min(firsts) if len(firsts) == 1 else -1
    if usual >= 0 and not is_defined(found.declared):
        require(firsts <= {usual}, "the items have lengths {}, but each must be {}.", tuple(sorted(firsts)), usual)
    reserve(len(found.items) * OBJECT_BYTES)
    parts = []
    for at, item in enumerate(found.items):
        size = int(leading[at]) if at < len(leading) else usual
        require(item is not None or size >= 0, "item {} is not set, and nothing gives its length.", at)
        parts.append(zeros(dtype, (size, *rest)) if item is None else item)
    return end_to_end(parts, dtype, rest)


def pushed_to_each(handles: Array, rows: Array, dtype: DType | None) -> Array:
    lists = [_opened(each, dtype) for each in handles]
    return np.array([_with_items(each, (*each.items, row), [row]) for each, row in zip(lists, rows_of(rows))], object)


def chained(first: Any, second: Any, dtype: DType | None) -> Any:
    """Each list of one tensor, followed by the items of its like in the other."""
    first, second = boxed(first), boxed(second)
    require(first.shape == second.shape, "the lists are in tensors of shapes {} and {}.", first.shape, second.shape)
    results = np.empty(first.shape, object)
    for at in np.ndindex(first.shape):
        a, b = _opened(first[at], dtype), _opened(second[at], dtype)
        require(a.declared == b.declared, "the lists declare the shapes {} and {}.", a.declared, b.declared)
        reserve((len(a.items) + len(b.items)) * STRING.itemsize)
        results[at] = replace(a, items=a.items + b.items, held=covering(a.held, b.held))
    return unboxed(results)


def zeros_like(x: Any) -> Any:
    if isinstance(x, ItemList):
        return replace(x, items=tuple(map(zeros_like, x.items)), limit=-1)
    if isinstance(x, Maybe):
        return Maybe(x.components and tuple(map(zeros_like, x.components)))
    if isinstance(x, np.ndarray) and x.dtype == STRING:
        return np.array([zeros_like(each) for each in x.flat], object).reshape(x.shape)
    return np.zeros_like(x) if isinstance(x, np.ndarray) else b"" if isinstance(x, bytes) else x


def added(a: Any, b: Any) -> Any:
    """Item by item. What is unset adds nothing."""
    a, b = unboxed(a), unboxed(b)
    if isinstance(a, Nothing | None) or isinstance(b, Nothing | None):
        return b if isinstance(a, Nothing | None) else a
    if isinstance(a, ItemList):
        b = _opened(b, a.dtype)
        require(len(a.items) == len(b.items), WRONG_COUNT, len(b.items), len(a.items))
        items = tuple(x if y is None else added(x, y) for x, y in zip(a.items, b.items))
        return ItemList(a.dtype, merged(a.declared, b.declared), -1, items, covering(a.held, b.held))
    if isinstance(a, Maybe):
        own, other = a.components or (), expect(b, Maybe, "an optional").components or ()
        require(len(own) == len(other), "optionals of {} and {} values cannot be added.", len(own), len(other))
        return Maybe(tuple(map(added, own, other)) or None)
    are_alike = isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype == b.dtype != STRING
    require(are_alike, "{} and {} cannot be added.", kind_of(a), kind_of(b))
    merged(a.shape, b.shape)
    return np.asarray(a + b)

"""Primitives on sequences, optionals and maps. Those that only move references are bookkeeping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import OBJECT_BYTES, VIEW_BYTES, reserve
from opweave.ir.containers import Content, ItemType, MapType, OptionalType, SequenceType, covering
from opweave.ir.dims import Dim, Symbol
from opweave.ir.dtypes import BOOL, INT64, STRING, Array, DType
from opweave.ir.primitive import Primitive
from opweave.ir.types import TensorType, Type, as_content

MIXED_DTYPES = "a sequence holds one dtype, but is given {} and {}."

_NO_AXIS = 100  # Beyond those of any array.


def bad_position(position: Any, length: Any, most: Any) -> str:
    return f"position is {position}, but the sequence has {length} items, so it must be from -{length} to {most}."


def _checked_position(position: Any, items: Sequence[Any], most: int) -> int:
    if not -len(items) <= position <= most:
        raise InvalidInputError(bad_position(position, len(items), most))
    return position + len(items) if position < 0 else position


@dataclass(frozen=True)
class _Bookkeeping(Primitive):
    is_bookkeeping = True


@dataclass(frozen=True)
class _Opening(Primitive):
    """Takes something out of a container, and binds the sizes that the container's type leaves open."""

    type: Type
    fresh: tuple[Symbol, ...]

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def infer(self, container: Type) -> Type:
        return self.type


@dataclass(frozen=True)
class MakeSequence(_Bookkeeping):
    def infer(self, *items: Type) -> SequenceType:
        return SequenceType(reduce(covering, map(as_content, items), None))

    def reference(self, *items: Any) -> list[Any]:
        return list(items)


@dataclass(frozen=True)
class InsertItem(_Bookkeeping):
    position: Dim | None  # None for the end.

    def infer(self, sequence: SequenceType, item: Type) -> SequenceType:
        return SequenceType(covering(sequence.item, as_content(item)))

    def reference(self, items: list[Any], item: Any) -> list[Any]:
        if items and isinstance(item, np.ndarray) and item.dtype != items[0].dtype:
            raise InvalidInputError(MIXED_DTYPES.format(items[0].dtype, item.dtype))
        at = len(items) if self.position is None else _checked_position(self.position, items, len(items))
        return [*items[:at], item, *items[at:]]


@dataclass(frozen=True)
class EraseItem(_Bookkeeping):
    position: Dim

    def infer(self, sequence: SequenceType) -> SequenceType:
        return sequence

    def reference(self, items: list[Any]) -> list[Any]:
        at = _checked_position(self.position, items, len(items) - 1)
        return items[:at] + items[at + 1 :]


@dataclass(frozen=True)
class ItemAt(_Opening):
    position: Dim
    is_bookkeeping = True

    def reference(self, items: list[Any]) -> Any:
        return items[_checked_position(self.position, items, len(items) - 1)]


@dataclass(frozen=True)
class CountItems(_Bookkeeping):
    def infer(self, sequence: SequenceType) -> TensorType:
        return TensorType(INT64, ())

    def reference(self, items: list[Any]) -> Array:
        return np.array(len(items), INT64)


@dataclass(frozen=True)
class SplitEvenly(_Bookkeeping):
    """Views of `length` slices each, the last perhaps fewer. With no length, single slices without the axis."""

    axis: int
    length: Dim | None

    def infer(self, x: TensorType) -> SequenceType:
        sizes: list[int | None] = [size if isinstance(size, int) else None for size in x.shape]
        sizes[self.axis : self.axis + 1] = [] if self.length is None else [1 if self.length == 1 else None]
        return SequenceType(ItemType(x.dtype, tuple(sizes)))

    def reference(self, x: Array) -> list[Array]:
        step: Any = self.length
        starts = range(0, x.shape[self.axis], step or 1)
        reserve(len(starts) * VIEW_BYTES)
        return [x[(*[slice(None)] * self.axis, slice(at, at + step) if step else at, ...)] for at in starts]


@dataclass(frozen=True)
class SplitBySizes(_Bookkeeping):
    """Views along an axis. The second operand has their sizes, which `ops` keeps valid."""

    axis: int

    def infer(self, x: TensorType, sizes: TensorType) -> SequenceType:
        shape = (size if isinstance(size, int) and axis != self.axis else None for axis, size in enumerate(x.shape))
        return SequenceType(ItemType(x.dtype, tuple(shape)))

    def reference(self, x: Array, sizes: Array) -> list[Array]:
        return np.split(x, np.cumsum(sizes), self.axis)[:-1]


@dataclass(frozen=True)
class JoinItems(_Opening):
    axis: int
    on_new_axis: bool

    def reference(self, items: list[Array]) -> Array:
        reserve(sum(item.nbytes for item in items))  # They may all be one tensor.
        axis = max(-_NO_AXIS, min(self.axis, _NO_AXIS))  # To NumPy, the least C int would mean to flatten them.
        try:
            return (np.stack if self.on_new_axis else np.concatenate)(items, axis)
        except ValueError:
            shapes = ", ".join(dict.fromkeys(str(list(item.shape)) for item in items[:64]))
            found = f"items of shapes {shapes}" if items else "an empty sequence"
            raise InvalidInputError(f"{found} cannot be joined on axis {self.axis}.") from None


@dataclass(frozen=True)
class MakeOptional(_Bookkeeping):
    """Empty, if it has no operand."""

    content: Content | None

    def infer(self, *content: Type) -> OptionalType:
        return OptionalType(self.content)

    def reference(self, content: Any = None) -> Any:
        return content


@dataclass(frozen=True)
class IsPresent(_Bookkeeping):
    def infer(self, optional: OptionalType) -> TensorType:
        return TensorType(BOOL, ())

    def reference(self, content: Any) -> Array:
        return np.array(content is not None)


@dataclass(frozen=True)
class Unwrap(_Opening):
    is_bookkeeping = True

    def reference(self, content: Any) -> Any:
        if content is None:
            raise InvalidInputError("the optional is empty, so nothing can be taken from it.")
        return content


@dataclass(frozen=True)
class RowsAsMaps(_Bookkeeping):
    """One map for each row of a matrix. It only presents results as Python objects, so it is no fallback."""

    def infer(self, keys: TensorType, rows: TensorType) -> SequenceType:
        return SequenceType(MapType(keys.dtype, rows.dtype))

    def reference(self, keys: Array, rows: Array) -> list[dict[Any, Any]]:
        reserve(rows.size * OBJECT_BYTES)
        names = keys.tolist()
        return [dict(zip(names, row)) for row in rows.tolist()]


@dataclass(frozen=True)
class ValuesAtKeys(_Bookkeeping):
    """Takes a map and a vector of keys. A key that the map lacks gives zero or the empty string."""

    dtype: DType

    def infer(self, mapping: MapType, keys: TensorType) -> TensorType:
        return TensorType(self.dtype, keys.shape)

    def reference(self, mapping: dict[Any, Any], keys: Array) -> Array:
        absent = "" if self.dtype == STRING else 0
        return np.array([mapping.get(key, absent) for key in keys.tolist()], self.dtype)


@dataclass(frozen=True)
class SortedKeys(_Opening):
    is_bookkeeping = True

    def reference(self, mapping: dict[Any, Any]) -> Array:
        assert isinstance(self.type, TensorType)
        return np.array(sorted(mapping), self.type.dtype)

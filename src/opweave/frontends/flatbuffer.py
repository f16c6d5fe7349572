"""Reads FlatBuffers tables by slot. Unlike generated bindings, it checks each offset and says which one is wrong."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from opweave.errors import InvalidModelError
from opweave.ir.dtypes import Array

_FORMATS = {"bool": "?", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}
_FORMATS |= {"int64": "q", "uint64": "Q", "float32": "f"}
_SCALARS = {kind: struct.Struct(f"<{code}") for kind, code in _FORMATS.items()}
_MAX_SLOTS = 64  # No schema here has more.


def span(content: memoryview, start: int, size: int, what: str) -> memoryview:
    if not 0 <= start <= len(content) - size:
        raise InvalidModelError(
            f"it is damaged or truncated: {what} needs bytes {start} to {start + size}, but there are {len(content)}."
        )
    return content[start : start + size]


class Allowance:
    """How many bytes may be decoded. Offsets may all lead to the same parts, so a small file can describe no end."""

    def __init__(self, file_size: int) -> None:
        self._left = 16 * file_size + (1 << 16)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise InvalidModelError("it is damaged: its parts overlap, and describe far more than it has room for.")


class Table:
    """`what` names it in errors. A field that is absent gives its default, None or an empty vector.

    The tables that it leads to share its `allowance`. Only `bytes`, which decodes nothing, is free.
    """

    def __init__(
        self, content: memoryview, pointer: int = 0, what: str = "the root table", allowance: Allowance | None = None
    ) -> None:
        self.content, self.what, self._allowance = content, what, allowance
        self._start = self._follow(pointer)
        directory = self._start - self._read(self._start, "int32")
        size = max(self._read(directory, "uint16") - 4, 0) // 2 * 2
        offsets = np.frombuffer(span(content, directory + 4, size, what), "<u2")
        self._offsets: list[int] = offsets[:_MAX_SLOTS].tolist()

    def spend(self, size: int) -> None:
        if self._allowance:
            self._allowance.spend(size)

    def _read(self, position: int, kind: str) -> Any:
        return _SCALARS[kind].unpack(span(self.content, position, _SCALARS[kind].size, self.what))[0]

    def _follow(self, pointer: int) -> int:
        return pointer + self._read(pointer, "uint32")

    def _position(self, slot: int) -> int | None:
        return self._start + self._offsets[slot] if slot < len(self._offsets) and self._offsets[slot] else None

    def _elements(self, slot: int, item_size: int, cost: int = 0) -> tuple[int, memoryview]:
        if (position := self._position(slot)) is None:
            return 0, self.content[:0]
        start = self._follow(position) + 4
        elements = span(self.content, start, (count := self._read(start - 4, "uint32")) * item_size, self.what)
        self.spend(count * cost)
        return start, elements

    def has(self, slot: int) -> bool:
        return self._position(slot) is not None

    def scalar(self, slot: int, kind: str, default: Any = 0) -> Any:
        position = self._position(slot)
        return default if position is None else self._read(position, kind)

    def bytes(self, slot: int) -> memoryview:
        return self._elements(slot, 1)[1]

    def string(self, slot: int) -> str:
        return str(self._elements(slot, 1, cost=1)[1], errors="backslashreplace")

    def require_whole_string(self, slot: int) -> None:
        """With the zeros that end it and fill its last word."""
        start, text = self._elements(slot, 1)
        span(self.content, start, len(text) // 4 * 4 + 4, self.what)

    def vector(self, slot: int, kind: str) -> Array:
        size = _SCALARS[kind].size
        return np.frombuffer(self._elements(slot, size, cost=size)[1], kind)

    def integers(self, slot: int) -> tuple[int, ...]:
        return tuple(self.vector(slot, "int32").tolist())

    def table(self, slot: int) -> Table | None:
        position = self._position(slot)
        return None if position is None else Table(self.content, position, self.what, self._allowance)

    def tables(self, slot: int, what: str) -> list[Table]:
        start, pointers = self._elements(slot, 4, cost=64)
        places = range(start, start + len(pointers), 4)
        return [Table(self.content, place, f"{what} {at}", self._allowance) for at, place in enumerate(places)]

    def strings(self, slot: int) -> list[str]:
        start, pointers = self._elements(slot, 4, cost=16)
        places = [self._follow(start + at) for at in range(0, len(pointers), 4)]
        texts = [span(self.content, at + 4, self._read(at, "uint32"), self.what) for at in places]
        self.spend(sum(map(len, texts)))
        return [str(text, errors="backslashreplace") for text in texts]

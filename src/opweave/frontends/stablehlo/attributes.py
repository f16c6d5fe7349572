"""The attributes and types of the `vhlo` dialect, and the few of MLIR's own that go with them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.stablehlo.cursor import Cursor, item
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import (
    BOOL,
    COMPLEX,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    SUB_BYTE_INTEGERS,
    Array,
    DType,
    bit_width,
    dtype_named,
)
from opweave.ir.graph import limit_rank
from opweave.ir.types import format_shape

MAX_NESTING = 64
_ELEMENTS = {0: "bool", 2: "bfloat16", 3: "float16", 4: "float32", 5: "float64", 6: "float8_e4m3fn", 7: "float8_e5m2"}
_ELEMENTS |= {9: "int64", 10: "int4", 11: "int8", 12: "int16", 13: "int32", 14: "int64", 31: "int2", 32: "uint2"}
_ELEMENTS |= {15: "uint4", 16: "uint8", 17: "uint16", 18: "uint32", 19: "uint64", 27: "float8_e4m3fnuz"}
_ELEMENTS |= {28: "float8_e5m2fnuz", 29: "float8_e4m3b11fnuz", 35: "float8_e4m3", 36: "float8_e3m4"}
_ELEMENTS |= {37: "float4_e2m1fn", 38: "float6_e2m3fn", 39: "float6_e3m2fn", 40: "float8_e8m0fnu"}
_ENUMS = {
    3: ("EQ", "NE", "GE", "GT", "LE", "LT"),
    4: ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"),
    7: ("FFT", "IFFT", "RFFT", "IRFFT"),
    12: ("DEFAULT", "THREE_FRY", "PHILOX"),
    13: ("INVALID", "UNIFORM", "NORMAL"),
    16: ("TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
}
TOKEN = ItemType(BOOL, (0,))  # It carries nothing.


def text_of(attribute: Any) -> str:
    """A damaged file may have any attribute in place of a name, even arrays that would take for ever to print."""
    return attribute if isinstance(attribute, str) else ""


class Entry(NamedTuple):
    dialect: str
    content: memoryview
    is_encoded: bool  # Or else it is text.


class Tables:
    """Entries are decoded when first asked for. An attribute that no translation uses is None."""

    def __init__(self, strings: Sequence[str], attributes: Sequence[Entry], types: Sequence[Entry]) -> None:
        self.strings, self._entries = strings, {"attribute": attributes, "type": types}
        self._decoded: dict[tuple[str, int], Any] = {}
        self._depth = 0

    def attribute(self, at: int) -> Any:
        return self._get("attribute", at)

    def type(self, at: int) -> Any:
        """An `ItemType` for a tensor, a dtype for an element, or a tuple of types."""
        return self._get("type", at)

    def _get(self, kind: str, at: int) -> Any:
        if (kind, at) not in self._decoded:
            entry = item(self._entries[kind], at, kind)
            if self._depth >= MAX_NESTING:
                raise InvalidModelError(f"its attributes are nested more than {MAX_NESTING} deep.")
            readers = {("type", "vhlo"): self._type, ("attribute", "vhlo"): self._attribute}
            read = (readers | {("attribute", "builtin"): self._builtin}).get((kind, entry.dialect))
            self._depth += 1
            try:
                self._decoded[kind, at] = read(Cursor(entry.content)) if read and entry.is_encoded else None
            finally:
                self._depth -= 1
        return self._decoded[kind, at]

    def _dictionary(self, cursor: Cursor) -> dict[str, Any]:
        pairs = cursor.several(lambda: (cursor.number(), cursor.number()))
        return {text_of(self.attribute(key)): self.attribute(value) for key, value in pairs}

    def _builtin(self, cursor: Cursor) -> Any:
        """A location is its name, if it has one."""
        match cursor.number():
            case 1:
                return self._dictionary(cursor)
            case 2:
                return item(self.strings, cursor.number(), "string")
            case 4 | 14:
                return self.attribute(cursor.number())
        return None

    def _attribute(self, cursor: Cursor) -> Any:
        match code := cursor.number():
            case 1:
                return tuple(map(self.attribute, cursor.several(cursor.number)))
            case 2:
                return bool(cursor.number())
            case 6:
                return self._dictionary(cursor)
            case 8 | 9:
                if (dtype := self._element(cursor)) in COMPLEX:
                    raise InvalidModelError("it is damaged: an attribute that must be a real number is complex.")
                bits = cursor.byte() if dtype.itemsize == 1 else cursor.signed()
                return np.frombuffer((bits % 2**64).to_bytes(8, "little"), dtype)[0].item()
            case 14:
                return item(self.strings, cursor.number(), "string")
            case 15:
                return _tensor(self.type(cursor.number()), cursor.take(cursor.number()))
        return item(_ENUMS[code], cursor.number(), "choice") if code in _ENUMS else None

    def _element(self, cursor: Cursor) -> DType:
        if not isinstance(found := self.type(cursor.number()), np.dtype):
            raise InvalidModelError("it is damaged: the elements of a tensor have no type of number.")
        return found

    def _type(self, cursor: Cursor) -> Any:
        match code := cursor.number():
            case 1:
                return COMPLEX64 if self._element(cursor) == FLOAT32 else COMPLEX128
            case 20 | 21:
                if code == 21:
                    cursor.number()  # The bounds of its open sizes.
                limit_rank(len(sizes := cursor.several(cursor.signed)))
                return ItemType(self._element(cursor), tuple(size if size >= 0 else None for size in sizes))
            case 22:
                return TOKEN
            case 23:
                return tuple(map(self.type, cursor.several(cursor.number)))
            case 25:
                return ItemType(self._element(cursor), None)
        if code not in _ELEMENTS:
            kind = "quantised types" if code in (24, 30) else f"the type with code {code}"
            raise UnsupportedError(f"it uses {kind} of StableHLO, which opweave does not have.")
        return dtype_named(_ELEMENTS[code])


def _tensor(declared: Any, content: memoryview) -> Array:
    """One stored element stands for all, and gives a view that repeats it."""
    if not isinstance(declared, ItemType) or declared.dtype is None or declared.shape is None or None in declared.shape:
        raise InvalidModelError("it is damaged: a stored tensor has no fixed shape.")
    dtype, shape = declared.dtype, tuple(size or 0 for size in declared.shape)
    count, raw = math.prod(shape), np.frombuffer(content, np.uint8)
    if dtype == BOOL and count > 1 and len(raw) == -(-count // 8):
        raw = np.unpackbits(raw, count=count, bitorder="little")
    if len(raw) not in (dtype.itemsize, count * dtype.itemsize) or math.prod(filter(None, shape)) >= 2**56:
        raise InvalidModelError(f"it is damaged: a tensor of shape {format_shape(shape)} has {len(raw)} bytes.")
    if dtype in SUB_BYTE_INTEGERS:
        raw = (raw % (1 << bit_width(dtype))).astype(np.uint8)
    values = raw != 0 if dtype == BOOL else raw.view(dtype)
    return values.reshape(shape) if len(values) == count else np.broadcast_to(values[0], shape)

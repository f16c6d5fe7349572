"""The options of custom operators, which are FlexBuffers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sized
from typing import Any, TypeVar

from opweave.errors import InvalidModelError
from opweave.frontends.flatbuffer import Allowance

T = TypeVar("T")


def from_flexbuffer(raw: memoryview, read: Callable[[Any], T], wanted: str) -> T:
    from flatbuffers import flexbuffers

    try:
        return read(flexbuffers.GetRoot(bytes(raw)))
    except (ValueError, TypeError, LookupError, struct.error, RecursionError, OverflowError, AssertionError):
        raise InvalidModelError(f"its custom options are damaged: they must be {wanted}.") from None


def options_in(raw: memoryview) -> dict[str, Any]:
    """The library's own conversion would follow vectors that share their items for ever."""
    allowance = Allowance(len(raw))

    def items(vector: Any) -> list[Any]:
        return [plain(vector[at]) for at in range(len(vector))]

    def plain(ref: Any) -> Any:
        allowance.spend(8 + len(raw) // 256 * ref.IsKey)  # To find a key's end, the library copies all that follows.
        if ref.IsMap:
            return dict(zip(items(ref.AsMap.Keys), items(ref.AsMap.Values), strict=True))
        if ref.IsVector or ref.IsTypedVector:
            return items(ref.AsVector if ref.IsVector else ref.AsTypedVector)
        allowance.spend(len(value) if isinstance(value := ref.Value, Sized) else 0)
        return value

    return from_flexbuffer(raw, lambda root: dict(plain(root)), "a FlexBuffers map") if len(raw) else {}

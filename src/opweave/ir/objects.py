"""The simplest host objects, and the boxes in which objects are the elements of a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.containers import NOTHING, HostObject, ObjectType, kind_of
from opweave.ir.dtypes import Array
from opweave.limits import excess

OPTIONAL = "optional"
_OBJECT_BYTES = 256  # A small array, with its places in Python's containers.
H = TypeVar("H", bound=HostObject)


class Nothing(HostObject):
    """What stands for a result that was never computed."""

    @property
    def type(self) -> ObjectType:
        return NOTHING


@dataclass(frozen=True, eq=False)
class Maybe(HostObject):
    """Several values, or none."""

    components: tuple[Any, ...] | None

    @property
    def type(self) -> ObjectType:
        return ObjectType(OPTIONAL, tuple(map(kind_of, self.components or ())))


def check_room(items: int, item_bytes: int = _OBJECT_BYTES) -> None:
    """Before making what a number asks for. The limits on tensors do not see what a host object holds."""
    if cause := excess(items * item_bytes):
        raise MemoryError(cause)


def boxed(item: Any) -> Array:
    return item if isinstance(item, np.ndarray) else np.array(item, object)


def unboxed(item: Any) -> Any:
    is_box = isinstance(item, np.ndarray) and item.shape == () and isinstance(item.item(), HostObject)
    return item.item() if is_box else item


def expect(item: Any, kind: type[H], name: str) -> H:
    if not isinstance(found := unboxed(item), kind):
        raise InvalidInputError(f"{name} is needed here, but the value is of type {kind_of(found)}.")
    return found


def has_components(optional: Any) -> Array:
    return np.array(expect(optional, Maybe, "an optional").components is not None)


def components_of(optional: Any) -> tuple[Any, ...]:
    if (components := expect(optional, Maybe, "an optional").components) is None:
        raise InvalidInputError("the optional is empty, so nothing can be taken from it.")
    return components

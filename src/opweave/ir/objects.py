"""The simplest host objects, and the boxes in which objects are the elements of a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.containers import NOTHING, HostObject, ObjectType, kind_of
from opweave.ir.dtypes import Array

OPTIONAL = "optional"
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

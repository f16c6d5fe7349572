"""Resources: tensors that outlive a run. Each has a stable name, and tokens put its reads and writes in order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, OutOfMemoryError, quoted
from opweave.ir.budget import reserve
from opweave.ir.containers import ObjectType
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import BOOL, STRING, Array
from opweave.ir.primitive import Primitive
from opweave.ir.types import TensorType, TokenType, Type

RESHAPED = "\0reshaped"  # Another object each time that a variable takes a shape which its declaration does not cover.


def has_sizes(array: Array, sizes: tuple[int | None, ...] | None) -> bool:
    return sizes is not None and array.ndim == len(sizes) and all(a in (b, None) for a, b in zip(sizes, array.shape))


@dataclass(frozen=True)
class Stateful(Primitive):
    """The runtime calls `access(resources, *operands)` in place of a NumPy meaning. A token is None there."""

    has_effect = True
    is_bookkeeping = True


@dataclass(frozen=True)
class FirstToken(Stateful):
    def infer(self) -> TokenType:
        return TokenType()

    def access(self, resources: dict[str, Array]) -> tuple[None]:
        return (None,)


@dataclass(frozen=True)
class ReadVariable(Stateful):
    """A snapshot: later writes do not change it."""

    resource: str
    type: Type
    fresh: tuple[Symbol, ...] = ()  # Every open size of `type`; each is bound by the read.
    stand_in: TensorType | None = None  # With this, a variable that has no value is read as such a tensor.

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def infer(self, token: TokenType) -> tuple[TokenType, Type]:
        return token, self.type

    def access(self, resources: dict[str, Array], token: None) -> tuple[None, Array]:
        if (stored := resources.get(self.resource)) is None:
            if self.stand_in is None:
                raise InvalidInputError(f"variable {quoted(self.resource)} is read before anything was written to it.")
            return None, self._blank(self.stand_in)
        if not isinstance(self.type, TensorType) or (
            stored.shape == self.type.shape and stored.dtype == self.type.dtype
        ):
            return None, stored
        found = TensorType(stored.dtype, stored.shape)
        sizes_fit = all(a == b or not isinstance(b, int) for a, b in zip(found.shape, self.type.shape))
        if (found.dtype, found.rank) != (self.type.dtype, self.type.rank) or not sizes_fit:
            raise InvalidInputError(f"variable {quoted(self.resource)} holds {found}, but is read as {self.type}.")
        return None, stored

    def _blank(self, wanted: TensorType) -> Array:
        """Zeros take no memory until they are read, and an initialiser does not read them."""
        shape: Any = wanted.shape
        if wanted.dtype == STRING:
            reserve(math.prod(shape) * STRING.itemsize)
        try:
            return np.full(shape, b"", STRING) if wanted.dtype == STRING else np.zeros(shape, wanted.dtype)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"there is no memory for variable {quoted(self.resource)}, {wanted}.") from None


@dataclass(frozen=True)
class HasValue(Stateful):
    resource: str

    def infer(self, token: TokenType) -> TensorType:
        return TensorType(BOOL, ())

    def access(self, resources: dict[str, Array], token: None) -> tuple[Array]:
        return (np.array(self.resource in resources),)


@dataclass(frozen=True)
class WriteVariable(Stateful):
    """A third operand that is false takes the variable's value away instead."""

    resource: str
    keeps_operand: bool = False  # Nobody else can change it, so it needs no copy.
    may_reshape: bool = False  # It then renews `RESHAPED` if plans that read the variable may no longer suit it.
    sizes: tuple[int | None, ...] | None = None  # As the variable is declared.

    def infer(self, token: TokenType, value: TensorType, is_set: TensorType | None = None) -> TokenType:
        return token

    def _surprises(self, old: Array | None, new: Array) -> bool:
        if old is not None and old.shape == new.shape:
            return False
        was_declared = old is None or has_sizes(old, self.sizes)
        return (old is not None and old.ndim != new.ndim) or (was_declared and not has_sizes(new, self.sizes))

    def access(self, resources: dict[str, Array], token: None, value: Array, is_set: Any = True) -> tuple[None]:
        if is_set:
            if self.may_reshape and self._surprises(resources.get(self.resource), value):
                resources[RESHAPED] = object()  # type: ignore[assignment]
            resources[self.resource] = stored = value if self.keeps_operand else value.copy()
            if isinstance(stored, np.ndarray):  # Else it is on a device.
                stored.flags.writeable = False
        else:
            resources.pop(self.resource, None)
        return (None,)


@dataclass(frozen=True)
class AllResources(Stateful):
    """The run's own dict of resources, for the host function that is called next."""

    def infer(self) -> ObjectType:
        return ObjectType("resources")

    def access(self, resources: dict[str, Array]) -> tuple[dict[str, Array]]:
        return (resources,)

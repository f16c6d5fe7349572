"""Resources: tensors that outlive a run. Each has a stable name, and tokens put its reads and writes in order."""

from __future__ import annotations

from dataclasses import dataclass

from opweave.errors import InvalidInputError, quoted
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import Array
from opweave.ir.primitive import Primitive
from opweave.ir.types import TensorType, TokenType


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
    type: TensorType
    fresh: tuple[Symbol, ...] = ()  # Every open size of `type`; each is bound by the read.

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def infer(self, token: TokenType) -> tuple[TokenType, TensorType]:
        return token, self.type

    def access(self, resources: dict[str, Array], token: None) -> tuple[None, Array]:
        if self.resource not in resources:
            raise InvalidInputError(f"variable {quoted(self.resource)} is read before anything was written to it.")
        stored = resources[self.resource]
        if stored.shape == self.type.shape and stored.dtype == self.type.dtype:
            return None, stored
        found = TensorType(stored.dtype, stored.shape)
        sizes_fit = all(a == b or not isinstance(b, int) for a, b in zip(found.shape, self.type.shape))
        if (found.dtype, found.rank) != (self.type.dtype, self.type.rank) or not sizes_fit:
            raise InvalidInputError(f"variable {quoted(self.resource)} holds {found}, but is read as {self.type}.")
        return None, stored


@dataclass(frozen=True)
class WriteVariable(Stateful):
    resource: str

    def infer(self, token: TokenType, value: TensorType) -> TokenType:
        return token

    def access(self, resources: dict[str, Array], token: None, value: Array) -> tuple[None]:
        resources[self.resource] = stored = value.copy()
        stored.flags.writeable = False
        return (None,)

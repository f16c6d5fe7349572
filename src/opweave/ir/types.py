"""The types of the values in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opweave.ir.containers import ANYTHING, ContainerType, Content, ItemType
from opweave.ir.dims import Bindings, Dim, Shape, Symbol, as_atom, product
from opweave.ir.dtypes import Array, DType, dtype_name


def format_shape(shape: tuple[object, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def __str__(self) -> str:
        return dtype_name(self.dtype) + format_shape(self.shape)


@dataclass(frozen=True)
class UnknownType:
    """A value whose rank or dtype only a run can tell. Nothing but a `Deferred` node may compute on it."""

    def __str__(self) -> str:
        return "unknown"


@dataclass(frozen=True)
class TokenType:
    """Carries no data: it orders the reads and writes of a resource."""

    def __str__(self) -> str:
        return "token"


Type: TypeAlias = TensorType | UnknownType | TokenType | ContainerType


def as_content(known: Type) -> Content:
    """What a container can remember of a value's type."""
    if isinstance(known, TensorType):
        return ItemType(known.dtype, tuple(size if isinstance(size, int) else None for size in known.shape))
    return known if isinstance(known, ContainerType) else ANYTHING


def opened(content: Content | None) -> tuple[Type, tuple[Symbol, ...]]:
    """The type of what is taken from a container, and the new symbols that stand for its open sizes."""
    if isinstance(content, ContainerType):
        return content, ()
    if content is None or content.dtype is None or content.shape is None:
        return UnknownType(), ()
    fresh = {axis: Symbol("size") for axis, size in enumerate(content.shape) if size is None}
    shape = tuple(fresh[axis].dim if size is None else size for axis, size in enumerate(content.shape))
    return TensorType(content.dtype, shape), tuple(fresh.values())


def bind_sizes(symbols: Sequence[Symbol], types: Sequence[Type], arrays: Sequence[Array], bindings: Bindings) -> None:
    """Give each of the symbols the size that it stands for in the types."""
    for declared, array in zip(types, arrays):
        if isinstance(declared, TensorType):
            for dim, size in zip(declared.shape, array.shape):
                if isinstance(symbol := as_atom(dim), Symbol) and symbol in symbols:
                    bindings[symbol] = size

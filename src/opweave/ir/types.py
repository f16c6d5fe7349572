"""The types of the values in a graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from opweave.ir.dims import Dim, Shape, product
from opweave.ir.dtypes import DType, dtype_name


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


Type: TypeAlias = TensorType | UnknownType | TokenType

"""Scalar expressions: what a primitive's loop body returns for one index of its output.

They are data that a code generator can inspect. Expressions are equal only if identical, so sharing an object
shares its computation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape, Symbol, Variable
from opweave.ir.dtypes import INT64, DType

Index = Shape


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    @property
    def indices(self) -> tuple[Dim, ...]:
        return ()

    @cached_property
    def variables(self) -> frozenset[Symbol]:
        """The loop variables that the value depends on."""
        found = [child.variables for child in self.children] + [variables_of(index) for index in self.indices]
        return frozenset().union(*found) - set(self.over if isinstance(self, Fold) else ())


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    value: Any


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """A symbolic integer as an int64."""

    index: Dim

    @property
    def indices(self) -> tuple[Dim, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Load(Expr):
    buffer: Any
    offset: Dim  # In elements.

    @property
    def indices(self) -> tuple[Dim, ...]:
        return (self.offset,)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An elementwise function, "cast" or "bitcast"."""

    function: str
    operands: tuple[Expr, ...]
    origins: tuple[Any, ...] = ()  # Whom to blame when an integer is divided by zero.

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Guard(Expr):
    """`inside` where no margin is negative, else `outside`. `inside` is not evaluated elsewhere."""

    margins: tuple[Dim, ...]
    inside: Expr
    outside: Expr

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.inside, self.outside

    @property
    def indices(self) -> tuple[Dim, ...]:
        return self.margins


@dataclass(frozen=True, eq=False)
class Fold(Expr):
    """`body` combined by `function` over every value of the variables, in any order."""

    function: str
    over: tuple[Variable, ...]
    body: Expr

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body,)


class DataIndex(Symbol):
    """An index read from a tensor. It counts from the end if negative, and a run fails if it is out of range."""

    def __init__(self, source: Expr, size: Dim) -> None:
        super().__init__("index", 0, max(dims.bounds(size)[1] - 1, 0))
        self.source, self.size = source, size
        self.origins: tuple[Any, ...] = ()  # Whom to blame.


class Operand(Protocol):
    """A primitive's view of an input: indexing it composes loop bodies."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, index: Index) -> Expr: ...


def is_of_sizes(item: object) -> bool:
    """Whether it is a term in which no loop variable or data has a part."""
    return isinstance(item, dims.Term) and all(type(symbol) is dims.Symbol for symbol in item.symbols)


def variables_of(index: Dim) -> frozenset[Symbol]:
    found: set[Symbol] = set()
    for symbol in dims.symbols_of(index):
        if isinstance(symbol, DataIndex):
            found |= symbol.source.variables
        elif isinstance(symbol, Variable):
            found.add(symbol)
    return frozenset(found)


def data_indices(index: Dim) -> list[DataIndex]:
    found = [symbol for symbol in dims.symbols_of(index) if isinstance(symbol, DataIndex)]
    return sorted(found, key=lambda symbol: symbol.serial)


def stride_along(index: Dim, variable: Symbol) -> Dim | None:
    """Like `dims.stride_along`, but sees through indices read from tensors."""
    if any(variable in symbol.source.variables for symbol in data_indices(index)):
        return None
    return dims.stride_along(index, variable)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each expression that the roots need, once."""
    seen: set[Expr] = set()
    stack = list(reversed(roots))
    while stack:
        expr = stack.pop()
        if expr not in seen:
            seen.add(expr)
            yield expr
            stack.extend(expr.children)
            stack.extend(symbol.source for index in expr.indices for symbol in data_indices(index))


def loop_over(shape: Shape) -> tuple[tuple[Variable, ...], Index]:
    """The loops that visit a shape, and the index they make. An axis of one element needs no loop."""
    loops = [None if size == 1 else Variable(size) for size in shape]
    return tuple(loop for loop in loops if loop), tuple(loop.dim if loop else 0 for loop in loops)


def stretched_index(shape: Shape, index: Index) -> Index:
    """`index` with 0 on the axes that have one element, which therefore repeat."""
    return tuple(0 if size == 1 else at for size, at in zip(shape, index))


def stretched(operand: Operand, index: Index) -> Expr:
    return operand[stretched_index(operand.shape, index)]


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else Apply(dtype, "cast", (value,))


def position(index: Dim, dtype: DType) -> Expr:
    return cast(Position(INT64, index), dtype)


def as_index(value: Expr, size: Dim) -> Dim:
    """An integer expression as an index into an axis of `size` elements."""
    if isinstance(value, Position | Literal):
        index = value.index if isinstance(value, Position) else int(value.value)
        if dims.never_negative(index) and dims.never_negative(size - 1 - index):
            return index
    return DataIndex(cast(value, INT64), size).dim


def margins(index: Index, shape: Shape) -> tuple[Dim, ...]:
    """Values that are all non-negative exactly when `index` lies within `shape`."""
    return tuple(margin for at, size in zip(index, shape) for margin in (at, size - 1 - at))


def guard(limits: tuple[Dim, ...], inside: Expr, outside: Expr) -> Expr:
    open_limits = tuple(limit for limit in limits if not dims.never_negative(limit))
    return Guard(inside.dtype, open_limits, inside, outside) if open_limits else inside


def fold(function: str, over: tuple[Variable, ...], body: Expr) -> Expr:
    return Fold(body.dtype, function, over, body) if over else body

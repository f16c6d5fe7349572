"""NumPy's broadcasting, spelled out in primitives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape, SymDim
from opweave.ir.dtypes import DType
from opweave.ir.graph import Graph, Value, apply, graph_of
from opweave.ir.prims.elementwise import Cast, Elementwise
from opweave.ir.prims.movement import Broadcast, Reshape
from opweave.ir.types import format_shape

Operand: TypeAlias = Value | Dim | float | complex


def as_value(item: Any, graph: Graph, dtype: DType) -> Value:
    """A value as it is; a number or a dim as a scalar of `dtype`."""
    if isinstance(item, Value):
        return item
    if isinstance(item, SymDim):
        whole = graph.from_dims(item)
        return whole if whole.dtype == dtype else apply(Cast(dtype), whole)
    return graph.constant(item, dtype)


def with_rank(x: Value, rank: int) -> Value:
    return x if x.rank >= rank else apply(Reshape((1,) * (rank - x.rank) + x.shape), x)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape. Sizes that only a run can compare are checked when operands are stretched to it."""
    rank = max(map(len, shapes))
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    if any(len({size for size in column if isinstance(size, int)} - {1}) > 1 for column in columns):
        raise InvalidModelError(_mismatch(len(shapes)).format(*map(format_shape, shapes)))
    return tuple(reduce(dims.broadcast, column) for column in columns)


def stretchable(x: Value, shape: Shape, among: Sequence[Shape]) -> Value:
    """`x` with the rank of `shape`, and each size either that of `shape` or a literal 1.

    If a run finds that it cannot be, the error shows the shapes `among`.
    """
    x = with_rank(x, len(shape))
    target = tuple(1 if size == 1 else wanted for size, wanted in zip(x.shape, shape))
    if target == x.shape:
        return x
    for requirement in Broadcast(target).requirements(x.tensor):
        x.graph.require(requirement.condition, _mismatch(len(among)), *among)
    return apply(Broadcast(target), x)


def _mismatch(count: int) -> str:
    return f"shapes {' and '.join(['{}'] * count)} do not broadcast: sizes on each axis must be equal or 1."


def align(values: Sequence[Value]) -> list[Value]:
    graph = graph_of(*values)
    shapes = [value.shape for value in values]
    shape = broadcast_shapes(*shapes)
    return [stretchable(graph.adopt(value), shape, shapes) for value in values]


def elementwise(function: str, *operands: Operand) -> Value:
    """Numbers and dims among the operands take the dtype of the last value."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    graph, dtype = graph_of(*values), values[-1].dtype
    return apply(Elementwise(function), *align([as_value(operand, graph, dtype) for operand in operands]))

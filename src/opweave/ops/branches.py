"""Branches, and the type that covers what either gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir.containers import ContainerType, covering
from opweave.ir.dims import Dim, Symbol
from opweave.ir.dtypes import BOOL
from opweave.ir.graph import Graph, Value
from opweave.ir.prims.control import Cond
from opweave.ir.types import TensorType, Type, UnknownType, as_content, opened

Branch = Callable[[Graph], Sequence[Value]]


def joined(a: Type, b: Type, fresh: list[Symbol]) -> Type:
    """A type that covers both. Sizes that differ become symbols, which are added to `fresh`."""
    if isinstance(a, ContainerType) or isinstance(b, ContainerType):
        return opened(covering(as_content(a), as_content(b)))[0]
    if not (isinstance(a, TensorType) and isinstance(b, TensorType) and (a.dtype, a.rank) == (b.dtype, b.rank)):
        return a if a == b else UnknownType()
    covered = [symbol.dim for symbol in fresh]
    return TensorType(
        a.dtype, tuple(x if x == y or x in covered else fresh_size(fresh) for x, y in zip(a.shape, b.shape))
    )


def fresh_size(symbols: list[Symbol]) -> Dim:
    symbols.append(Symbol("size"))
    return symbols[-1].dim


def cond(condition: Value, if_true: Branch, if_false: Branch) -> Sequence[Value]:
    graph, condition = condition.graph, ops.reshape(condition, ())
    if condition.dtype != BOOL:
        raise InvalidModelError(f"a condition must be one bool, but this one is {condition.type}.")
    known = None if condition.symbolic is None else condition.symbolic.item()
    if isinstance(known := graph.facts.get(known, known), int):  # type: ignore[arg-type]
        return (if_true if known else if_false)(graph)
    branches = Graph(graph), Graph(graph)
    for branch, build in zip(branches, (if_true, if_false)):
        branch.outputs = [branch.adopt(value) for value in build(branch)]
    first, second = branches
    if len(first.outputs) != len(second.outputs):
        raise InvalidModelError(f"one branch gives {len(first.outputs)} results and the other {len(second.outputs)}.")
    fresh: list[Symbol] = []
    results = tuple(joined(a.type, b.type, fresh) for a, b in zip(first.outputs, second.outputs))
    return graph.emit(Cond(first, second, results, tuple(fresh)), condition, *first.captures, *second.captures)

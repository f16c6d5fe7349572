"""Registers StableHLO operations and custom calls.

Operands are positional. Keywords are attributes, of which one that is annotated as `Ints` arrives as a tuple. A keyword
`node` is given the `NodeContext`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.calling import checked_inputs, parameters_of
from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.translation import Scope
from opweave.ir import dims
from opweave.ir.broadcasting import broadcast_shapes
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import DType
from opweave.ir.graph import MAX_RANK, Graph, Value, graph_of
from opweave.ops import control

F = TypeVar("F", bound=Callable[..., Any])
Ints: TypeAlias = tuple[int, ...]
_KINDS = {"Ints": tuple, "int": int, "bool": int, "float": float, "str": str, "Array": np.ndarray}
# Control flow, and the ways from a tensor back to a scalar. A body with one of these cannot be given whole tensors.
_NOT_ELEMENTWISE = {"case", "if", "while", "concatenate", "dot", "dot_general", "dynamic_gather", "dynamic_reshape"}
_NOT_ELEMENTWISE |= {"gather", "reduce", "reduce_window", "reshape", "scatter", "transpose"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Annotated(Operation):
    """It keeps its attributes, so that what a body does can be recognised."""

    kind: str  # StableHLO's name for it, whatever the file calls it.
    attributes: Mapping[str, Any]


def _is_elementwise(source: SourceGraph) -> bool:
    return all(
        isinstance(each, Annotated) and each.kind not in _NOT_ELEMENTWISE and all(map(_is_elementwise, each.subgraphs))
        for each in source.operations
    )


@dataclass(frozen=True)
class Body:
    """A region or a function. One of scalars may be given whole tensors, and then works on each element."""

    scope: Scope
    source: SourceGraph
    count: int  # Of its results. Any further outputs only keep its checks alive.

    def within(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        return self.scope.call(self.source, graph, arguments)[: self.count]

    def __call__(self, *arguments: Value) -> list[Value]:
        graph = max(self.scope.graph, graph_of(*arguments), key=lambda each: each.depth)
        if _is_elementwise(self.source):
            return self.within(graph, arguments)
        shape = broadcast_shapes(*(each.shape for each in arguments))
        flat = [ops.reshape(ops.broadcast_to(graph.adopt(each), shape), (dims.product(shape),)) for each in arguments]
        results = control.scan([], flat, lambda inner, _, items: ([], self.within(inner, items)))
        return [ops.reshape(each, shape) for each in results]


@dataclass(frozen=True)
class NodeContext:
    graph: Graph
    results: Sequence[ItemType]  # As declared.
    bodies: Sequence[Body]  # Its regions, or the functions that it names.

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        if not self.results or self.results[0].dtype is None:
            raise InvalidModelError("it declares no result, but it must.")
        return self.results[0].dtype

    @property
    def shape(self) -> Ints:
        sizes = self.results[0].shape if self.results else None
        if sizes is None or None in sizes:
            raise InvalidModelError("its result has open sizes, but this operation needs fixed ones.")
        return tuple(size or 0 for size in sizes)

    def promoted(self, operands: Sequence[Value]) -> list[Value]:
        """In the dtypes of the results, one for each, because a body may compute in wider ones than it is given."""
        return [ops.cast(each, kind.dtype or each.dtype) for each, kind in zip(operands, itertools.cycle(self.results))]


@dataclass(frozen=True)
class Form:
    function: Callable[..., Any]
    stored: Sequence[str]  # The names of all its attributes, in the order in which a file has them.


FORMS: dict[str, Form] = {}
CUSTOM_CALLS: dict[str, Callable[..., Any]] = {}
COMPOSITES: dict[str, Callable[..., Any]] = {}  # One that gives None, or is not here, is run by its decomposition.


def hlo_op(name: str, *versions: int, unused: str = "", lacks: str = "") -> Callable[[F], F]:
    """Files do not name attributes, so the `unused` ones must be listed, and the keywords that a version `lacks`."""

    def decorate(function: F) -> F:
        stored = parameters_of(function).keywords.keys() - {"node", *lacks.split()} | set(unused.split())
        FORMS.update({f"vhlo.{name}_v{version}": Form(function, sorted(stored)) for version in versions or [1]})
        return function

    return decorate


def custom_call(*targets: str) -> Callable[[F], F]:
    """Its keywords are the entries of its configuration."""

    def decorate(function: F) -> F:
        CUSTOM_CALLS.update(dict.fromkeys(targets, function))
        return function

    return decorate


def _as_ints(value: Any) -> Ints | None:
    """There are at most two for each axis. A stored tensor may have one element stand for any number."""
    if isinstance(value, np.ndarray) and value.size <= 2 * MAX_RANK:
        value = tuple(value.ravel().tolist())
    is_short = isinstance(value, tuple) and len(value) <= 2 * MAX_RANK
    return tuple(map(int, value)) if is_short and all(isinstance(each, int) for each in value) else None


def call_translation(
    function: Callable[..., Any], node: NodeContext, operands: Sequence[Value | None], attributes: Mapping[str, Any]
) -> list[Value] | None:
    given: dict[str, Any] = {}
    for name, parameter in parameters_of(function).keywords.items():
        value = node if name == "node" else attributes.get(name, parameter.default)
        if parameter.annotation == "Ints":
            value = _as_ints(value)
        if value is parameter.empty or not isinstance(value, _KINDS.get(parameter.annotation, object)):
            raise InvalidModelError(f"attribute {name} is missing, or is of the wrong type or size.")
        given[name] = value
    results = function(*checked_inputs(function, operands), **given)
    return None if results is None else [results] if isinstance(results, Value) else list(results)

"""Composes loop bodies: the expression for one element of a value, down to the buffers that hold stored ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import DType
from opweave.ir.expr import Apply, Expr, Index, Literal, Load, Operand, data_indices, stretched_index
from opweave.ir.graph import Node, Value
from opweave.ir.prims.control import Composite
from opweave.ir.prims.indexing import Gather
from opweave.ir.prims.movement import Reshape, Transpose, reshaped_index
from opweave.loops.nest import indices_in


@dataclass(frozen=True)
class View:
    dtype: DType
    shape: Shape
    element: Callable[[Index], Expr]

    def __getitem__(self, index: Index) -> Expr:
        return self.element(index)


def blame(indices: Sequence[Dim], node: Node) -> None:
    """Name the node as the cause of those indices out of range that have no cause yet."""
    for symbol in (each for index in indices for each in data_indices(index)):
        symbol.origins = symbol.origins or node.origins


def _key(value: Value, index: Index) -> tuple[Value, Index]:
    """Every index into an axis of one element is 0, however it is spelled."""
    return value, stretched_index(value.shape, index)


class Composer:
    """For one kernel. `buffer_of` gives a value's buffer, or None if the value is to be computed on the spot."""

    def __init__(self, buffer_of: Callable[[Value], object | None]) -> None:
        self._buffer_of = buffer_of
        self._known: dict[tuple[Value, Index], Expr] = {}
        self._aliases: dict[Value, Value] = {}
        self._bodies: dict[Node, Value] = {}

    def operand(self, value: Value) -> Operand:
        return View(value.dtype, value.shape, lambda index: self.element(value, index))

    def element(self, value: Value, index: Index) -> Expr:
        key = _key(self._aliases.get(value, value), index)
        if key not in self._known:
            self._known[key] = self._element(*key)
        return self._known[key]

    def compute(self, node: Node, index: Index) -> Expr:
        """The node's own loop body, even if its result is stored."""
        if isinstance(node.op, Composite):
            return self.element(self._decomposed(node), index)
        body = node.op.element(index, *map(self.operand, node.inputs))
        if isinstance(node.op, Gather):
            blame(indices_in(body), node)
        return replace(body, origins=node.origins) if isinstance(body, Apply) and not body.origins else body

    def epilogue(self, result: Value, nodes: Sequence[Node], index: Index, element: Expr) -> tuple[Expr, Dim]:
        """What to store for one element of a kernel's result, and at which offset."""
        for node in nodes:
            self._known[_key(result, index)] = element
            if isinstance(node.op, Transpose):
                index = tuple(index[axis] for axis in node.op.perm)
            elif isinstance(node.op, Reshape):
                index = reshaped_index(index, result.shape, node.op.shape)
            else:
                element = self.compute(node, index)
            result = node.output
        return element, dims.flat_index(index, result.shape)

    def _element(self, value: Value, index: Index) -> Expr:
        if value.constant is not None and value.constant.size == 1:
            return Literal(value.dtype, value.constant.item())
        if (buffer := self._buffer_of(value)) is not None:
            return Load(value.dtype, buffer, dims.flat_index(index, value.shape))
        assert value.producer is not None
        return self.compute(value.producer, index)

    def _decomposed(self, node: Node) -> Value:
        if node not in self._bodies:
            assert isinstance(node.op, Composite)
            body = node.op.decomposition(*(value.type for value in node.inputs))
            self._aliases.update(zip(body.inputs, node.inputs))
            [self._bodies[node]] = body.outputs
        return self._bodies[node]

"""Tensors that stand in for a list to which a loop only appends.

A collector has the carried values that it starts with, `add` for the next ones and a row to stack, and `sequence` for
the finished list.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import BOOL, INT64
from opweave.ir.graph import Graph, Value, apply
from opweave.ir.prims.containers import InsertItem, MakeSequence, SplitBySizes, SplitEvenly
from opweave.ir.types import TensorType
from opweave.ops.branches import cond


class EqualItems:
    """Each item is a stacked row."""

    initial: Sequence[Value] = ()

    def __init__(self, first_items: Sequence[Value]) -> None:
        self.first_items = first_items

    def add(self, state: Sequence[Value], item: Value) -> tuple[list[Value], Value]:
        return [], item

    def sequence(self, state: Sequence[Value], rows: Value) -> Value:
        firsts = [ops.unsqueeze(item, [0]) for item in self.first_items]
        return apply(SplitEvenly(0, None), ops.concat([*firsts, rows], 0))


class RaggedItems:
    """Items that differ on one axis go end to end in a store that doubles when full. Their lengths are the rows."""

    def __init__(self, graph: Graph, item: TensorType, axis: int) -> None:
        empty = ops.reshape(graph.constant(np.empty(0, item.dtype)), (0, *item.shape[:axis], *item.shape[axis + 1 :]))
        self.axis, self.initial = axis, (empty, graph.constant(0, INT64))

    def add(self, state: Sequence[Value], item: Value) -> tuple[list[Value], Value]:
        (store, used), graph, length = state, item.graph, item.shape[self.axis]
        needed, none = dims.maximum(ops.to_dim(used) + length, 0), (0,) * item.rank

        def grown(branch: Graph) -> list[Value]:
            return [ops.pad(branch.adopt(store), none, (needed, *none[1:]))]

        [roomy] = cond(graph.from_dims(dims.less(store.shape[0], needed), BOOL), grown, lambda _: [store])
        filled = ops.scatter(roomy, [ops.iota(graph, length) + used], ops.move_axis(item, self.axis, 0))
        return [filled, used + length], graph.from_dims(length)

    def sequence(self, state: Sequence[Value], rows: Value) -> Value:
        store, used = state
        whole = ops.move_axis(ops.narrow(store, 0, 0, ops.to_dim(used)), 0, self.axis)
        return apply(SplitBySizes(self.axis), whole, rows)


Collector: TypeAlias = EqualItems | RaggedItems


def collector_for(graph: Graph, body: Graph, at: int, initial: Value, inner: set[Symbol]) -> Collector | None:
    """For a carried list that the body never reads, and to which it adds one item. `inner` differ by iteration."""
    before, after = body.inputs[1 + at], body.outputs[1 + at]
    if not isinstance(initial.op, MakeSequence) or after.op != InsertItem(None) or after.operands[0] is not before:
        return None
    item, uses = after.operands[1].type, [*body.outputs, *(value for node in body.nodes for value in node.inputs)]
    if not isinstance(item, TensorType) or (uses.count(before), uses.count(after)) != (1, 1):
        return None
    varying = [axis for axis, size in enumerate(item.shape) if dims.symbols_of(size) & inner]
    if not varying and all(first.type == item for first in initial.operands):
        return EqualItems(initial.operands)
    return RaggedItems(graph, item, varying[0]) if len(varying) == 1 and not initial.operands else None

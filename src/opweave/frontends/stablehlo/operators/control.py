"""Loops and branches."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.stablehlo.signatures import Body, NodeContext, hlo_op
from opweave.ir.dtypes import BOOL
from opweave.ir.graph import Graph, Value
from opweave.ops import control


@hlo_op("while")
def while_(*initial: Value, node: NodeContext) -> Sequence[Value]:
    """What the body hands on unchanged is not carried, so it still knows a constant or a size."""
    test, body = node.bodies
    moving = [at for at, (before, after) in enumerate(zip(body.source.inputs, body.source.outputs)) if before != after]

    def all_with(carried: Sequence[Value]) -> list[Value]:
        replaced = dict(zip(moving, carried))
        return [replaced.get(at, each) for at, each in enumerate(initial)]

    def step(graph: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        results = body.within(graph, all_with(carried))
        following = [results[at] for at in moving]
        return test.within(graph, all_with(following))[0], following, []

    return all_with(control.while_loop(test.within(node.graph, initial)[0], None, [initial[at] for at in moving], step))


def _branch(body: Body) -> control.Branch:
    return lambda graph: body.within(graph, [])


@hlo_op("if")
def if_(condition: Value, *, node: NodeContext) -> Sequence[Value]:
    if_true, if_false = map(_branch, node.bodies)
    return control.cond(condition, if_true, if_false)


@hlo_op("case")
def case(index: Value, *operands: Value, node: NodeContext) -> Sequence[Value]:
    """An index out of range takes the last branch. Only in TFLite, whose branches are closed, are there operands."""
    if (last := len(node.bodies) - 1) < 0:
        raise InvalidModelError("it has no branch, but needs at least one.")
    index = ops.where((index < 0) | (index > last), last, index)

    def among(start: int, end: int, graph: Graph) -> Sequence[Value]:
        if end - start == 1:
            return node.bodies[start].within(graph, operands)
        middle = (start + end) // 2
        halves = (functools.partial(among, *bounds) for bounds in ((start, middle), (middle, end)))
        return control.cond(graph.adopt(index) < middle, *halves)

    return among(0, last + 1, node.graph)


@hlo_op("map", unused="dimensions")
def map_(*operands: Value, node: NodeContext) -> Sequence[Value]:
    return [ops.broadcast_to(each, operands[0].shape) for each in node.bodies[0](*operands)]


@hlo_op("after_all")
@hlo_op("create_token")
def token(*earlier: Value, node: NodeContext) -> Value:
    return node.graph.constant([], BOOL)

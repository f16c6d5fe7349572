"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.frontends.source import SourceGraph
from opweave.ir.graph import Graph, Value
from opweave.ir.types import UnknownType
from opweave.ops import control


@onnx_op("If", since=1)
def if_(condition: Value, *, then_branch: SourceGraph, else_branch: SourceGraph, node: NodeContext) -> Sequence[Value]:
    def branch(source: SourceGraph) -> control.Branch:
        return lambda graph: node.scope.call(source, graph, [])

    if condition.constant is not None:
        return control.cond(condition, branch(then_branch), branch(else_branch))
    try:
        results = control.cond(condition, branch(then_branch), branch(else_branch))
        if all(result.type != UnknownType() for result in results):
            return results
    except InvalidModelError:
        pass  # Exporters leave branches that are only valid for the shapes that choose them.
    symbolic = ops.reshape(condition, ()).symbolic
    taken = ops.static(condition).item() if symbolic is None else ops.decide(node.graph, symbolic.item())
    return branch(then_branch if taken else else_branch)(node.graph)


@onnx_op("Loop", since=1)
def loop(
    trips: Value | None = None, condition: Value | None = None, *initial: Value, body: SourceGraph, node: NodeContext
) -> Sequence[Value]:
    def iterate(graph: Graph, at: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        again, *results = node.scope.call(body, graph, [at, graph.constant(True), *carried])
        return again, results[: len(initial)], results[len(initial) :]

    limit = None if trips is None else ops.to_dim(trips)
    return control.while_loop(condition or node.graph.constant(True), limit, initial, iterate)


@onnx_op("Scan", since=9)
def scan(
    *inputs: Value,
    body: SourceGraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    node: NodeContext,
) -> Sequence[Value]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidModelError(f"num_scan_inputs is {num_scan_inputs}, but it must be from 1 to {len(inputs)}.")
    states = len(inputs) - num_scan_inputs

    def step(graph: Graph, carried: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = node.scope.call(body, graph, [*carried, *items])
        return results[:states], results[states:]

    sequences = list(inputs[states:])
    for at, axis in enumerate(scan_input_axes):
        sequences[at] = ops.move_axis(sequences[at], axis, 0)
    for at, backwards in enumerate(scan_input_directions):
        sequences[at] = ops.flip(sequences[at], 0) if backwards else sequences[at]
    results = list(control.scan(inputs[:states], sequences, step))
    for at, backwards in enumerate(scan_output_directions, states):
        results[at] = ops.flip(results[at], 0) if backwards else results[at]
    for at, axis in enumerate(scan_output_axes, states):
        results[at] = ops.move_axis(results[at], 0, axis) if axis else results[at]
    return results

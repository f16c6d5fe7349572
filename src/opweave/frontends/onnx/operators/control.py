"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.frontends.source import SourceGraph, TensorSpec
from opweave.frontends.translation import Scope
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
        scalars = map(_as_declared, (at, graph.constant(True)), map(body.declared.get, body.inputs))
        again, *results = node.scope.call(body, graph, [*scalars, *carried])
        return again, results[: len(initial)], results[len(initial) :]

    limit = None if trips is None else ops.to_dim(trips)
    results = list(control.while_loop(condition or node.graph.constant(True), limit, initial, iterate))
    for at, name in enumerate(body.outputs[1 + len(initial) :], len(initial)):
        if results[at].type == UnknownType():
            results[at] = control.once_typed(results[at], partial(_stack_of, body.declared[name]))
    return results


def _as_declared(scalar: Value, spec: TensorSpec | None) -> Value:
    """Some exporters declare the iteration and the condition as vectors of one element."""
    return ops.reshape(scalar, (1,)) if spec and spec.shape == (1,) else scalar


def _stack_of(row: TensorSpec, stack: Value) -> Value:
    """If the body never ran and so was never translated, only the file can say what its rows would have been."""
    stack = ops.cast(stack, row.dtype or stack.dtype)
    if stack.shape != (0,) or not row.shape:
        return stack
    return ops.reshape(stack, (0, *(size if isinstance(size, int) else 0 for size in row.shape)))


def _check_scanned(side: str, count: int, axes: Ints, directions: Ints) -> None:
    for name, listed in (("axes", axes), ("directions", directions)):
        if listed and len(listed) != count:
            raise InvalidModelError(f"the {side} {name} are {list(listed)}, but there are {count} scanned {side}s.")
    if not set(directions) <= {0, 1}:
        raise InvalidModelError(f"the {side} directions are {list(directions)}, but each must be 0 or 1.")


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
    _check_scanned("input", num_scan_inputs, scan_input_axes, scan_input_directions)
    _check_scanned("output", len(body.outputs) - states, scan_output_axes, scan_output_directions)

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
        results[at] = control.once_typed(results[at], partial(ops.flip, axis=0)) if backwards else results[at]
    for at, axis in enumerate(scan_output_axes, states):
        results[at] = (
            control.once_typed(results[at], partial(ops.move_axis, source=0, target=axis)) if axis else results[at]
        )
    return results


@onnx_op("Scan", since=8, through=8)
def scan_batch(
    lengths: Value | None = None,
    *inputs: Value,
    body: SourceGraph,
    num_scan_inputs: int,
    directions: Ints = (),
    node: NodeContext,
) -> Sequence[Value]:
    """Everything has a batch axis first. Rows beyond an entry's length are zeros."""
    states = max(len(inputs) - num_scan_inputs, 0)

    def entry(graph: Graph, _: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        operands = list(items[: len(inputs)])
        if lengths is not None:
            longest, length = operands[-1].shape[0], ops.to_dim(items[-1])
            operands[states:] = [ops.narrow(sequence, 0, 0, length) for sequence in operands[states:]]
        inner = replace(node, scope=Scope(graph, node.scope.files, outer=node.scope))
        options: dict[str, Any] = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        results = list(scan(*operands, body=body, node=inner, **options))
        for at, rows in enumerate(results[states:] if lengths else (), states):
            results[at] = ops.pad(rows, (0,) * rows.rank, (longest - rows.shape[0], *(0,) * (rows.rank - 1)))
        return [], results

    return control.scan([], [*inputs, *filter(None, [lengths])], entry)

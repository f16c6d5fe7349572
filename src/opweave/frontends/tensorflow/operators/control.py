"""Calls, branches and loops over functions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.source import SourceGraph
from opweave.frontends.tensorflow.blocks import Binding, Handle, once_known_if_invalid
from opweave.frontends.tensorflow.frames import FRAME, Frame
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.nodes import Function, Node, producer
from opweave.frontends.tensorflow.signatures import lowers, tf_op
from opweave.frontends.translation import Scope
from opweave.ir import dims
from opweave.ir.dtypes import BOOL, INT32, STRING
from opweave.ir.graph import Graph, Value
from opweave.ops import checks, control, records
from opweave.ops.branches import first_of


@lowers("PartitionedCall", "StatefulPartitionedCall", "BatchFunction")
def call(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """For a BatchFunction, each run is a batch of its own."""
    return lowering.call(node, lowering.function(node["f"]), lowering.passed(node.source, inputs))


@lowers("SymbolicGradient")
def symbolic_gradient(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    if (gradient := lowering.library.gradients.get(node["f"].name)) is None:
        cause = "only TensorFlow's own process can derive one. Export it with tf.function, which saves gradients"
        raise UnsupportedError(f"the file has no gradient function for {quoted(node['f'].name)}, and {cause}.")
    return lowering.call(
        node, lowering.function(replace(node["f"], name=gradient)), lowering.passed(node.source, inputs)
    )


@lowers("DeviceIndex")
def device_index(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """It picks the branch of a Case that was written for a CPU, or else the last."""
    return [lowering.constant(np.int32([*node["device_names"], b"CPU"].index(b"CPU")))]


@lowers("RemoteCall")
def remote_call(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """Every device is this process."""
    return call(lowering, node, inputs[1:])


@tf_op("ToBool")
def to_bool(x: Value) -> Value:
    """A scalar is true unless it is zero or empty, and any other tensor if it has elements."""
    if x.rank:
        return x.graph.from_dims(dims.less(0, x.size), BOOL)
    return ops.logical_not(ops.equal(x, x.graph.constant(b"", STRING))) if x.dtype == STRING else ops.cast(x, BOOL)


@lowers("If", "StatelessIf", "_If")
def if_(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    functions = [lowering.function(node[name]) for name in ("then_branch", "else_branch")]
    return _choose(lowering, node, functions, inputs, lambda selector, at: to_bool(selector))


@lowers("Case", "StatelessCase")
def case(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    functions = list(map(lowering.function, node["branches"]))
    return _choose(
        lowering, node, functions, inputs, lambda index, at: ops.equal(checks.single(index, "the index"), at)
    )


def _choose(
    lowering: Lowering,
    node: Node,
    functions: Sequence[Function],
    inputs: Sequence[Binding],
    is_taken: Callable[[Value, int], Value],
) -> Sequence[Binding]:
    """The first input selects. The last function runs if no other is taken."""
    node.check_input_count()
    selector, arguments = lowering.value(node.source, inputs[0]), lowering.passed(node.source, inputs[1:])
    blocks, results = [lowering.block.inner() for _ in functions], []
    for block, function in zip(blocks, functions):
        with lowering.within(block):
            results.append(lowering.call(node, function, arguments))
        if len(results[-1]) != node.output_count:
            raise InvalidModelError(
                f"{quoted(function.name)} gives {len(results[-1])} results, not {node.output_count}."
            )
    # What all branches give alike is from outside them.
    differing = [at for at, column in enumerate(zip(*results)) if len(set(column)) > 1]
    slots = lowering.block.changed_by(*blocks)
    graphs = [
        block.finished(
            (), [*(lowering.value(node.source, given[at]) for at in differing), *(block[slot] for slot in slots)]
        )
        for block, given in zip(blocks, results)
    ]

    def build(scope: Scope, selector: Value) -> Sequence[Value]:
        def taken(at: int, graph: Graph) -> list[Value]:
            given = scope.call(graphs[at], graph, [])
            for place, index in enumerate(differing if graph is not scope.graph else ()):
                given[place] = records.nothing(graph) if _is_fake(functions[at], index) else given[place]
            return given

        with once_known_if_invalid(selector):
            conditions = [is_taken(selector, at) for at in range(len(graphs) - 1)]
            return first_of(scope.graph, conditions, [functools.partial(taken, at) for at in range(len(graphs))])

    labels = [f"{node.name}:{at}" for at in differing]
    names = lowering.add(node.source, [selector], [*labels, *slots], build, graphs)
    lowering.block.latest.update(zip(slots, names[len(differing) :]))
    return _merged(results[0], differing, names)


def _is_fake(function: Function, at: int) -> bool:
    """Whether a result is a FakeParam of open shape, which may as well have the type of the real one."""
    node = function.nodes.get(producer(function.origins[at]))
    return node is not None and node.op == "FakeParam" and (node["shape"] is None or None in node["shape"])


def _merged(bindings: Sequence[Binding], places: Sequence[int], names: Sequence[Binding]) -> list[Binding]:
    replaced = dict(zip(places, names))
    return [replaced.get(at, each) for at, each in enumerate(bindings)]


@lowers("While", "StatelessWhile", "_While")
def while_(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    condition, body = lowering.function(node["cond"]), lowering.function(node["body"])
    return _function_loop(lowering, node, condition, body, lowering.passed(node.source, inputs))


@lowers(FRAME)
def frame(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    assert isinstance(node, Frame)
    return _function_loop(lowering, node, node.condition, node.body, inputs, node.references)


@lowers("For")
def for_(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    node.check_input_count()
    body, given = lowering.function(node["body"]), lowering.passed(node.source, inputs)
    start, limit, delta = (lowering.value(node.source, each) for each in given[:3])

    def is_short(scope: Scope, at: Value, limit: Value, delta: Value) -> list[Value]:
        at, limit, delta = (ops.cast(checks.single(each, "a bound"), INT32) for each in (at, limit, delta))
        ends = ((delta > 0) & (at <= limit)) | ((delta < 0) & (at >= limit)) | ops.equal(at, limit)
        scope.graph.require(ops.to_dim(ends), "steps of delta never lead from start to limit.")
        return [ops.logical_not(ops.equal(at, limit))]

    def test(arguments: Sequence[Binding]) -> Binding:
        return lowering.add(node.source, [str(arguments[0]), limit, delta], ["a condition"], is_short)[0]

    def advance(scope: Scope, at: Value, limit: Value, delta: Value) -> list[Value]:
        return [ops.where(delta > 0, ops.minimum(at + delta, limit), ops.maximum(at + delta, limit))]

    def step(arguments: Sequence[Binding]) -> list[Binding]:
        following = lowering.add(node.source, [str(arguments[0]), limit, delta], ["the counter"], advance)
        return [*following, *lowering.call(node, body, arguments)]

    fixed = [False, *map(operator.eq, body.origins, body.parameters[1:])]
    return loop(lowering, node, test, step, [start, *given[3:]], fixed)[1:]


def _function_loop(
    lowering: Lowering,
    node: Node,
    condition: Function,
    body: Function,
    inputs: Sequence[Binding],
    references: Collection[int] = (),
) -> Sequence[Binding]:
    def test(arguments: Sequence[Binding]) -> Binding:
        if len(results := lowering.call(node, condition, arguments)) != 1:
            raise InvalidModelError(f"its condition gives {len(results)} results, but it must give one.")
        return results[0]

    pairs = enumerate(zip(body.origins, body.parameters))
    fixed = [at in references or origin == name for at, (origin, name) in pairs]
    return loop(lowering, node, test, lambda arguments: lowering.call(node, body, arguments), inputs, fixed)


def loop(
    lowering: Lowering,
    node: Node,
    test: Callable[[Sequence[Binding]], Binding],
    step: Callable[[Sequence[Binding]], Sequence[Binding]],
    inputs: Sequence[Binding],
    fixed: Sequence[bool],
) -> list[Binding]:
    """What is `fixed` is not carried, so the body still knows a constant or a size."""
    if len(fixed) != len(inputs):
        raise InvalidModelError(f"it carries {len(inputs)} values, but its body gives {len(fixed)}.")
    outer = lowering.block
    stays = [is_fixed or (isinstance(each, Handle) and not each.is_reference) for each, is_fixed in zip(inputs, fixed)]
    carried = [at for at, each in enumerate(stays) if not each]
    initial = [lowering.value(node.source, inputs[at]) for at in carried]
    first = lowering.value(node.source, test(_merged(inputs, carried, initial)))
    labels = [f"{node.source.name}:{at}" for at in carried]
    parameters = list(map(lowering.new_name, labels))
    with lowering.within(outer.inner()) as block:
        results = step(_merged(inputs, carried, parameters))
        if any(stay and isinstance(x, Handle) and y not in (x, "") for stay, x, y in zip(stays, inputs, results)):
            raise UnsupportedError("its body swaps one variable's handle for another's.")
        following = [lowering.value(node.source, results[at]) for at in carried]
        again = lowering.value(node.source, test(_merged(inputs, carried, following)))
    # The body reads a slot under its name from before the loop, which now stands for an input of the body.
    slots = outer.changed_by(block)
    before = [outer[slot] for slot in slots]
    body = block.finished([*parameters, *before], [again, *following, *(block[slot] for slot in slots)])
    build = functools.partial(_build_loop, body)
    names = lowering.add(node.source, [first, *initial, *before], [*labels, *slots], build, [body])
    outer.latest.update(zip(slots, names[len(carried) :]))
    return _merged(inputs, carried, names)


def _build_loop(body: SourceGraph, scope: Scope, first: Value, *initial: Value) -> Sequence[Value]:
    def iterate(graph: Graph, at: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        again, *following = scope.call(body, graph, carried)
        return control.once_typed(again, to_bool), following, []

    return control.while_loop(to_bool(first), None, initial, iterate)

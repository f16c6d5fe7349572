"""Turns the loops of TensorFlow 1, which are frames of Enter, Merge, Switch, NextIteration and Exit, into nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.tensorflow.messages import operator_signatures
from opweave.frontends.tensorflow.nodes import PASS, Function, Node, producer
from opweave.frontends.tensorflow.ordering import needed, predecessors, scheduled
from opweave.limits import beyond, current_limits

FRAME = "\0frame"  # The operator of a `Frame`.
_ONE_INPUT = ("Enter", "Exit", "NextIteration", "LoopCond")
_REPEATABLE = ("ReadVariableOp", "ResourceGather", "Assert", "RefEnter", "RefSwitch", "RefIdentity")
Path = tuple[bytes, ...]  # The names of the frames around a node, from the outside in.


@dataclass(eq=False, kw_only=True)
class Frame(Node):
    """A whole loop. Its inputs are the first values of what it carries, and then its constants."""

    condition: Function
    body: Function
    references: Collection[int]  # The places at which it carries a variable itself, rather than its value.


def _is(node: Node, op: str) -> bool:
    return node.op.removeprefix("Ref") == op


def without_frames(nodes: Mapping[str, Node], given: Collection[str], results: Collection[str]) -> Mapping[str, Node]:
    """Each outermost loop becomes a `Frame`. Those within it are left in its functions."""
    if not any(_is(node, "Enter") for node in nodes.values()):
        return nodes
    for node in nodes.values():
        if node.op.removeprefix("Ref") in _ONE_INPUT and len(node.inputs) != 1:
            raise node.blamed(InvalidModelError(f"it has {len(node.inputs)} inputs, but takes 1."))
    paths = _paths(nodes, given)
    for name in (producer(tensor) for tensor in results if tensor not in given):
        if paths[name] and not (_is(nodes[name], "Exit") and len(paths[name]) == 1):
            raise nodes[name].blamed(InvalidModelError("it is inside a loop, so its result cannot be asked for."))
    members: dict[bytes, dict[str, Node]] = defaultdict(dict)
    for name, node in nodes.items():
        if paths[name]:
            members[paths[name][0]][name] = node
    replaced: dict[str, Node] = {}
    for name, node in nodes.items():
        if not paths[name]:
            replaced[name] = node
        elif inside := members.pop(paths[name][0], None):
            replaced |= _as_nodes(inside, [each for each in inside.values() if len(paths[each.name]) == 1])
    for node in replaced.values():
        if inner := [name for name in predecessors(node, given) if name not in replaced]:
            raise node.blamed(InvalidModelError(f"it reads from {quoted(inner[0])}, which is inside a loop."))
    return replaced


def _paths(nodes: Mapping[str, Node], given: Collection[str]) -> dict[str, Path]:
    """An Enter is within its frame, and so is an Exit."""
    backwards = {f"{name}:0" for name, node in nodes.items() if _is(node, "NextIteration")}.union(given)
    paths: dict[str, Path] = {}
    for node in scheduled(nodes, backwards, lambda node: False):
        outer = {paths[name][: -1 if _is(nodes[name], "Exit") else None] for name in predecessors(node, backwards)}
        if len(outer) > 1:
            raise node.blamed(InvalidModelError("its inputs come from different loops, with no Enter or Exit between."))
        if len(path := outer.pop() if outer else ()) > current_limits().nesting:
            raise node.blamed(UnsupportedError(f"the nesting of its loops is {beyond('nesting')}."))
        paths[node.name] = (*path, node["frame_name"]) if _is(node, "Enter") else path
    return paths


def _identity(node: Node, tensor: str, controls: tuple[str, ...] = ()) -> Node:
    return replace(
        node, op="Identity", inputs=(tensor,), controls=controls, signature=operator_signatures()["Identity"]
    )


def _as_nodes(inside: dict[str, Node], own: list[Node]) -> dict[str, Node]:
    """The frame, and its Exits as plain nodes after it. `own` are the nodes that no inner loop has."""
    enters = {f"{node.name}:0": node for node in own if _is(node, "Enter")}
    merges = [node for node in own if _is(node, "Merge") and any(_is_next(inside, each) for each in node.inputs)]
    tests = [node for node in own if node.op == "LoopCond"]
    first = next(iter(enters.values()))
    if len(tests) > 1 or bool(merges) != bool(tests):
        raise first.blamed(UnsupportedError(f"its loop has {len(tests)} LoopCond nodes, but it must have one."))
    if not tests:  # Such a frame runs once.
        return {
            name: _identity(node, node.inputs[0], node.controls) if _is(node, "Enter") or _is(node, "Exit") else node
            for name, node in inside.items()
        }
    starts = [_loop_input(inside, merge, "Enter") for merge in merges]
    steps = [_loop_input(inside, merge, "NextIteration") for merge in merges]
    started = set(starts)
    constants = [node for node in enters.values() if node not in started]
    carried = [f"{merge.name}:0" for merge in merges]
    parameters = (*carried, *(f"{node.name}:0" for node in constants))
    switches = {node.name: node for node in own if _is(node, "Switch") and node.inputs[1:] == (f"{tests[0].name}:0",)}

    # Within the functions, what stands at the loop's head only orders other nodes.
    nodes = dict(inside)
    for node in (*enters.values(), *merges):
        nodes[node.name] = replace(node, op="NoOp", inputs=(), controls=(), signature=operator_signatures()["NoOp"])
    for node in (*steps, tests[0]):
        nodes[node.name] = _identity(node, node.inputs[0], node.controls)
    for name, node in switches.items():
        nodes[name] = replace(node, op=PASS, inputs=node.inputs[:1], signature=operator_signatures()["NoOp"])

    label = first["frame_name"].decode(errors="replace")
    after_steps = (*(f"{step.name}:0" for step in steps), *parameters[len(carried) :])
    frame = Frame(
        replace(first.source, name=label, op="While", dialect="a TensorFlow loop"),
        f"{label}\0frame",  # What its nodes keep between runs is named after it, whichever of them a run needs.
        FRAME,
        tuple(node.inputs[0] for node in (*starts, *constants)),
        tuple(name for node in enters.values() for name in node.controls),
        {},
        operator_signatures()["NoOp"],
        condition=Function(label, parameters, (f"{tests[0].name}:0",), nodes),
        body=Function(label, parameters, after_steps, nodes),
        references={at for at, merge in enumerate(merges) if merge.op == "RefMerge"},
    )
    _refuse_shared_effects(frame)
    after: dict[str, Node] = {frame.name: frame}
    places = {tensor: at for at, tensor in enumerate(parameters)}
    for node in (each for each in own if _is(each, "Exit")):
        leaving = _before_copies(inside, node.inputs[0])
        switch = switches.get(producer(leaving))
        if switch is None or leaving != f"{switch.name}:0" or switch.inputs[0] not in places:
            cause = f"it leaves the loop {quoted(label)} with a value that is not one of the loop's variables."
            raise node.blamed(UnsupportedError(cause))
        after[node.name] = _identity(node, f"{frame.name}:{places[switch.inputs[0]]}")
    return after


def _before_copies(nodes: Mapping[str, Node], tensor: str) -> str:
    """An optimiser passes each gradient through an Identity. If one of them is fed, they may form a cycle."""
    for _ in nodes:
        if not ((copy := nodes.get(producer(tensor))) and _is(copy, "Identity") and copy.inputs):
            break
        tensor = copy.inputs[0]
    return tensor


def _refuse_shared_effects(frame: Frame) -> None:
    """A node that both the condition and the body need runs in each, which is right only if it changes nothing."""
    given = set(frame.body.parameters)
    in_condition, in_body = (
        needed(each.nodes, (producer(tensor) for tensor in each.results if tensor not in given), given)
        for each in (frame.condition, frame.body)
    )
    for node in (node for name, node in in_condition.items() if name in in_body and node.signature is not None):
        is_stateful = node.signature.is_stateful or any(each.is_ref for each in node.signature.input_arg)
        if is_stateful and node.op not in _REPEATABLE:
            raise node.blamed(UnsupportedError("it has a state, and both its loop's condition and its body use it."))


def _is_next(nodes: Mapping[str, Node], tensor: str) -> bool:
    return producer(tensor) in nodes and _is(nodes[producer(tensor)], "NextIteration")


def _loop_input(nodes: Mapping[str, Node], merge: Node, op: str) -> Node:
    found = [node for tensor in merge.inputs if (node := nodes.get(producer(tensor))) and _is(node, op)]
    if len(merge.inputs) != 2 or len(found) != 1:
        raise merge.blamed(UnsupportedError("at the head of a loop, it must merge one Enter and one NextIteration."))
    return found[0]

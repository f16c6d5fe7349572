"""Goes through the nodes of one graph or function, and keeps track of which of them may be dead."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from opweave import ops
from opweave.errors import InvalidModelError, OpweaveError, quoted
from opweave.frontends.source import Operation
from opweave.frontends.tensorflow.blocks import Binding, Guarded, Handle
from opweave.frontends.tensorflow.flows import with_lists
from opweave.frontends.tensorflow.frames import without_frames
from opweave.frontends.tensorflow.guards import ALWAYS, Choice, Guard, either
from opweave.frontends.tensorflow.nodes import Function, Node, producer
from opweave.frontends.tensorflow.ordering import needed, scheduled
from opweave.frontends.tensorflow.signatures import OPERATORS
from opweave.frontends.translation import Scope
from opweave.ir.containers import NOTHING
from opweave.ir.dtypes import BOOL, INT32
from opweave.ir.graph import Value
from opweave.ir.origins import SourceNode
from opweave.ir.types import TensorType
from opweave.ops import checks
from opweave.ops.branches import Branch, first_of

if TYPE_CHECKING:
    from opweave.frontends.tensorflow.lowering import Lowering

SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
MERGES = ("Merge", "RefMerge")
# A fed bool that decides this many Merges is a mode, such as "is_training". Each of its values gets a plan of its own,
# in which batch norms fold into their convolutions.
MODE_MERGES = 8
_COMPUTE_NOTHING = {"Const", "Identity", "NoOp"}  # So they need no guard around them.


def walk(lowering: Lowering, function: Function, arguments: Sequence[Binding]) -> list[Binding]:
    """Add what the function needs to the present block, and give its results."""
    given = dict(zip(function.parameters, arguments))
    roots = [*(producer(tensor) for tensor in function.results if tensor not in given), *function.must_run]
    nodes = with_lists(needed(function.nodes, roots, given), {*given, *function.results})
    nodes = without_frames(nodes, given, function.results)
    state = _Walk(lowering, given)
    for node in scheduled(nodes, given, lambda node: node.op in OPERATORS and OPERATORS[node.op].updates):
        try:
            state.visit(node)
        except OpweaveError as error:
            raise node.blamed(error) from None
    state.leave()
    return [state.result(tensor, nodes) for tensor in function.results]


class _Walk:
    def __init__(self, lowering: Lowering, given: dict[str, Binding]) -> None:
        self.lowering, self.block = lowering, lowering.block
        self.given, self.bindings = given, dict(given)
        self.guards: dict[str, Guard] = {}  # Of tensors and of nodes, unless they are always alive.
        self.missing: set[str] = set()  # Nodes that are unsupported or depend on one that is.
        self.open: tuple[Guard, Guarded] | None = None
        self.merges: Counter[str] = Counter()  # By selector.
        self.tests: dict[Guard, str] = {}
        self.distinct: dict[Guard, Guard] = {ALWAYS: ALWAYS}

    def visit(self, node: Node) -> None:
        lowering = self.lowering
        lowering.count("nodes")
        is_known = lowering.supports(node) or node.op in SWITCHES + MERGES
        if not is_known:
            lowering.unsupported[node.op].append(node.source.name)
        if not is_known or any(self._is_missing(tensor) for tensor in node.inputs):
            self.missing.add(node.name)
            return
        inputs = [self._binding(tensor) for tensor in node.inputs]
        guards = [self.guards.get(tensor, ALWAYS) for tensor in node.inputs]
        guard = self._all_of(*guards, *(self.guards.get(name, ALWAYS) for name in node.controls))
        choices: list[Guard] = []
        if node.op in MERGES:
            outputs, guard = self._merge(node, inputs, guards)
        elif node.op in SWITCHES:
            outputs, choices = self._switch(node, inputs, guard)
        elif node.op == "ControlTrigger":  # It is alive even if what it waits for is dead.
            outputs, guard = lowering.node(node, inputs), ALWAYS
        elif node.op in _COMPUTE_NOTHING:
            outputs = lowering.node(node, inputs)
        else:
            self._enter(guard, node.source)
            with lowering.within(self.open[1].block if self.open else self.block):
                outputs = lowering.node(node, inputs)
        lowering.count("nodes", max(len(outputs) - 1, 0))
        for at, binding in enumerate(outputs):
            if (tensor := f"{node.name}:{at}") not in self.given:
                self.bindings[tensor] = binding
                self.guards[tensor] = self._all_of(guard, choices[at]) if choices else guard
        self.guards[node.name] = guard

    def _all_of(self, *guards: Guard) -> Guard:
        """Equal ones are kept once. Each has a choice for every Switch around it, so deep ones add up."""
        if (guard := ALWAYS.union(*guards)) not in self.distinct:
            self.lowering.count("conditions", len(guard))
        return self.distinct.setdefault(guard, guard)

    def _is_missing(self, tensor: str) -> bool:
        return tensor not in self.given and (producer(tensor) in self.missing or self.bindings.get(tensor) == "")

    def _binding(self, tensor: str) -> Binding:
        if tensor not in self.bindings:
            raise InvalidModelError(f"it reads {quoted(tensor)}, but that node has no such output.")
        return self.bindings[tensor]

    def result(self, tensor: str, nodes: Mapping[str, Node]) -> Binding:
        if self._is_missing(tensor):
            return ""
        binding = self._binding(tensor)
        if not (guard := self.guards.get(tensor)) or isinstance(binding, Handle):
            return binding
        source = nodes[producer(tensor)].source

        def if_alive(scope: Scope, is_alive: Value, value: Value) -> list[Value]:
            scope.graph.require(ops.to_dim(is_alive), "its result is needed, but it is in a branch that was not taken.")
            return [value]

        return self.lowering.add(source, [self._test(guard, source), binding], [tensor], if_alive)[0]

    def _enter(self, guard: Guard, source: SourceNode) -> None:
        if self.open and self.open[0] != guard:
            self.leave()
        if guard and not self.open:
            self.open = guard, Guarded(source, self._test(guard, source), self.block.inner())
            self.block.steps.append(self.open[1])

    def leave(self) -> None:
        if self.open:
            region, self.open = self.open[1], None
            for slot in self.block.changed_by(region.block):
                region.changes.append((after := self.lowering.new_name(slot), region.block[slot], self.block[slot]))
                self.block.latest[slot] = after

    def _test(self, guard: Guard, source: SourceNode) -> str:
        """The name of a bool that says whether the guard holds."""
        choices = sorted(guard)

        def build(scope: Scope, *selectors: Value) -> list[Value]:
            for choice, selector in zip(choices, selectors):
                is_fed = selector.producer is None and scope.graph.parent is None
                if is_fed and selector.type == TensorType(BOOL, ()) and self.merges[choice.selector] >= MODE_MERGES:
                    ops.static(selector)
            each_holds = list(map(_holds, choices, selectors))
            never = [each for each in each_holds if each.constant is not None and not each.constant]
            return never[:1] or [functools.reduce(operator.and_, each_holds, scope.graph.constant(True))]

        if guard not in self.tests:
            [self.tests[guard]] = self.lowering.add(source, [each.selector for each in choices], ["a condition"], build)
        return self.tests[guard]

    def _value(self, node: Node, binding: Binding, guard: Guard) -> str:
        if isinstance(binding, str):
            return binding
        self._enter(guard, node.source)
        with self.lowering.within(self.open[1].block if self.open else self.block):
            return self.lowering.value(node.source, binding)

    def _switch(self, node: Node, inputs: Sequence[Binding], guard: Guard) -> tuple[Sequence[Binding], list[Guard]]:
        node.check_input_count()
        selector, count = self._value(node, inputs[1], guard), node.output_count
        self.block.steps.append(Operation(node.source, (), (), lambda *_: ()))
        return [inputs[0]] * count, [frozenset({Choice(selector, at, count)}) for at in range(count)]

    def _merge(self, node: Node, inputs: Sequence[Binding], guards: list[Guard]) -> tuple[Sequence[Binding], Guard]:
        """The first input that is alive, and its index."""
        node.check_input_count()
        self.merges.update({choice.selector for guard in guards for choice in guard})
        is_one = len(set(inputs)) == 1
        values = [] if is_one else [self._value(node, binding, guard) for binding, guard in zip(inputs, guards)]
        self.leave()
        lowering, tests = self.lowering, [self._test(guard, node.source) for guard in guards]

        def first_alive(scope: Scope, *given: Value) -> Sequence[Value]:
            def giving(choice: Value) -> Branch:
                return lambda _: [choice]

            return first_of(scope.graph, given[: len(tests)], list(map(giving, given[len(tests) :])))

        def index(scope: Scope, *alive: Value) -> list[Value]:
            return [ops.cast(ops.arg_max(ops.cast(ops.stack(alive), INT32), 0), INT32)]

        merged = inputs[:1] if is_one else lowering.add(node.source, [*tests, *values], [node.name], first_alive)
        outputs = [*merged, *lowering.add(node.source, tests, [f"{node.name}:1"], index, is_implicit=False)]
        if (guard := either(guards)) is None:
            [alive] = lowering.add(
                node.source, tests, [node.name], lambda _, *each: [functools.reduce(operator.or_, each)]
            )
            guard = frozenset({Choice(alive, 1, 2)})
        return outputs, guard


def _holds(choice: Choice, selector: Value) -> Value:
    if selector.type == NOTHING or selector.size == 0:  # The stand-in for a selector that is itself dead.
        return selector.graph.constant(False)
    selector = checks.single(selector, "the selector")
    if selector.dtype == BOOL:
        return selector if choice.taken else ops.logical_not(selector)
    last = choice.branches - 1  # It is also taken for any index out of range.
    return ops.equal(selector, choice.taken) if choice.taken < last else (selector < 0) | (selector >= last)

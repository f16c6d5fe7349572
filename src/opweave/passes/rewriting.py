"""The driver of rewrite rules: it builds a graph anew, node by node, and offers each node to the rules for its op."""

from __future__ import annotations

import enum
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opweave.ir.dims import Symbol
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.origins import Origins
from opweave.ir.primitive import Primitive, mentioned_symbols
from opweave.ir.prims.control import Composite
from opweave.ir.prims.leaves import Constant
from opweave.limits import check_time

MAX_ORIGINS = 64  # Source nodes that one node answers for. The rest are reported as folded.

_log = logging.getLogger(__name__)


class Stage(enum.Enum):
    """In the order they run. The rules of SIMPLIFY apply in every stage."""

    SIMPLIFY = enum.auto()
    RECOGNISE = enum.auto()
    LAYOUT = enum.auto()
    WEIGHTS = enum.auto()


Rule = Callable[..., Value | None]
Rules = Sequence[tuple[tuple[type[Primitive], ...], Rule]]  # Each with the primitives that it is offered.
R = TypeVar("R", bound=Rule)
_RULES: dict[Stage, list[tuple[tuple[type[Primitive], ...], Rule]]] = defaultdict(list)


def rewrite(*roots: type[Primitive], stage: Stage) -> Callable[[R], R]:
    """Register `rule(op, *operands)`, which returns a replacement of the same type, or None."""

    def decorate(rule: R) -> R:
        _RULES[stage].append((roots, rule))
        return rule

    return decorate


class RewritingGraph(Graph):
    """A graph that applies rules to whatever is built in it, a rule's own results included."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.rules = rules
        self.uses: Counter[Value] = Counter()  # How often the old graph used what each value stands for.
        self._rules_by_root: dict[type, list[Rule]] = {}

    def emit(self, op: Primitive, *inputs: Value) -> tuple[Value, ...]:
        if type(op) not in self._rules_by_root:
            self._rules_by_root[type(op)] = [rule for roots, rule in self.rules if isinstance(op, roots)]
        if not all(isinstance(value.op, Constant) for value in inputs):
            for rule in self._rules_by_root[type(op)]:
                first_new = len(self.nodes)
                if (replacement := rule(op, *inputs)) is not None:
                    _log.debug("%s rewrote %s as %s", rule.__name__, op.name, replacement)
                    self._inherit(inputs, self.nodes[first_new:])
                    return (replacement,)
        return super().emit(op, *inputs)

    def _inherit(self, inputs: Sequence[Value], new_nodes: Sequence[Node]) -> None:
        """New nodes answer for the source nodes of those they replace, and a value they reuse stays shared."""
        kept = {value for node in new_nodes for value in node.inputs}
        origins = dict.fromkeys(self.origins)
        pending = [(value, 0) for value in inputs]
        while pending and new_nodes and len(origins) < MAX_ORIGINS:
            value, depth = pending.pop(0)
            if value not in kept and value.producer and not isinstance(value.op, Constant) and depth < 8:
                kept.add(value)
                # A transpose that moves through a whole network must not take every node's name with it.
                origins.update(dict.fromkeys(() if value.producer.op.is_view else value.producer.origins))
                pending += [(operand, depth + 1) for operand in value.operands]
                for operand in value.operands:
                    self.uses[operand] = max(self.uses[operand], self.uses[value])
        merged: Origins = tuple(origins)[:MAX_ORIGINS]
        for node in new_nodes:
            node.origins = merged if node.origins == self.origins else node.origins


def is_shared(value: Value, own_uses: int = 1) -> bool:
    """For rules: whether something else uses the value, so that replacing its producer would repeat the work."""
    assert isinstance(value.graph, RewritingGraph)
    return value.graph.uses[value] > own_uses


def use_counts(graph: Graph) -> Counter[Value]:
    return Counter([value for node in graph.nodes for value in set(node.inputs)] + graph.outputs)


def rebuilt(graph: Graph, new: RewritingGraph, build: Callable[[Node, Any], Sequence[Value]]) -> Graph:
    uses = use_counts(graph)
    values = {value: new.add_input(value.type) for value in graph.inputs}
    new.uses.update({values[value]: uses[value] for value in graph.inputs})
    for node in graph.nodes:
        check_time()
        new.origins = node.origins
        inputs = [values[value] for value in node.inputs]
        read = set(inputs)
        for old, value in zip(node.outputs, build(node, inputs), strict=True):
            assert old.type == value.type, f"a rewrite turned {old} into {value}"
            values[old] = value
            new.uses[value] += uses[old] - (value in read)
    new.outputs = [values[value] for value in graph.outputs]
    return remove_dead_nodes(new)


def rules_of(stage: Stage) -> Rules:
    return _RULES[Stage.SIMPLIFY] + (_RULES[stage] if stage != Stage.SIMPLIFY else [])


def run_rules(graph: Graph, rules: Rules) -> Graph:
    new = RewritingGraph(rules)

    def build(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        return new.emit(node.op.with_subgraphs(lambda inner: run_rules(inner, rules)), *inputs)

    return rebuilt(graph, new, build)


def expand_composites(graph: Graph, is_claimed: Callable[[Node], bool]) -> Graph:
    if all(is_claimed(node) for node in graph.walk() if isinstance(node.op, Composite)):
        return graph
    new = RewritingGraph([])

    def build(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, Composite) and not is_claimed(node):
            return [node.op.decompose(*inputs)]
        return new.emit(node.op.with_subgraphs(lambda inner: expand_composites(inner, is_claimed)), *inputs)

    return rebuilt(graph, new, build)


def remove_dead_nodes(graph: Graph) -> Graph:
    """A copy without the nodes that no output, effect or needed symbol depends on."""
    needed = set(graph.outputs)
    symbols: set[Symbol] = set(mentioned_symbols(tuple(value.type for value in graph.outputs)))
    alive = []
    for node in reversed(graph.nodes):
        if node.op.has_effect or not needed.isdisjoint(node.outputs) or not symbols.isdisjoint(node.op.binds):
            alive.append(node)
            needed.update(node.inputs)
            symbols |= node.symbols
    new = Graph()
    values = {value: new.add_input(value.type) for value in graph.inputs}
    for node in reversed(alive):
        values.update(zip(node.outputs, new.append(node, tuple(values[value] for value in node.inputs))))
    new.outputs = [values[value] for value in graph.outputs]
    return new

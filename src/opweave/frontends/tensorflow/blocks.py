"""Source graphs in the making, with the state of each resource as a name like any other."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.translation import Scope
from opweave.ir.graph import Graph, Value
from opweave.ir.origins import SourceNode
from opweave.ops import control


@dataclass(frozen=True)
class Handle:
    """A tensor that stands for a resource. Which one it is, is settled before the graph runs."""

    variables: tuple[str, ...]  # One, or a table's keys and values.
    is_reference: bool = False  # Any node may read it as the tensor that it holds.


Binding: TypeAlias = str | Handle  # What a tensor of the file is: the name of a value, or a handle.


def first_name(slot: str) -> str:
    return f"{slot}\0first"


class Waiting(Operation):
    """An operation that waits for other processes."""


def _waits(operation: Operation) -> bool:
    inner = (each for graph in operation.subgraphs for each in graph.operations)
    return isinstance(operation, Waiting) or any(map(_waits, inner))


def _waiting_last(operations: list[Operation]) -> list[Operation]:
    """Everything that can be done before a wait is. So processes may list independent exchanges in any order."""
    if not any(map(_waits, operations)):
        return operations
    waits_before: dict[str, int] = {}
    stages = {}
    for operation in operations:
        stage = max((waits_before.get(name, 0) for name in operation.reads()), default=0)
        stages[operation] = stage + _waits(operation)
        waits_before |= dict.fromkeys(operation.outputs, stages[operation])
    return sorted(operations, key=stages.__getitem__)


@dataclass
class Block:
    """A slot is a variable's contents, whether it is initialised, or the token that orders effects."""

    # For each slot that has changed, the name of its value. The first map has this block's own changes.
    latest: ChainMap[str, str] = field(default_factory=ChainMap)
    steps: list[Operation | Guarded] = field(default_factory=list)

    def __getitem__(self, slot: str) -> str:
        return self.latest.get(slot) or first_name(slot)

    def inner(self) -> Block:
        return Block(self.latest.new_child())

    def changed_by(self, *inner: Block) -> list[str]:
        return list(dict.fromkeys(slot for each in inner for slot in each.latest.maps[0] if each[slot] != self[slot]))

    def defined(self) -> Iterator[str]:
        for step in self.steps:
            yield from step.outputs if isinstance(step, Operation) else step.block.defined()

    def operations(self, results: Sequence[str]) -> list[Operation]:
        read, finished = set(results), []
        for step in reversed(self.steps):
            finished.append(operation := step if isinstance(step, Operation) else step.operation(read))
            if not read.isdisjoint(operation.outputs):
                read.update(operation.reads())
        return _waiting_last(finished[::-1])

    def finished(self, inputs: Sequence[str], results: Sequence[str]) -> SourceGraph:
        return SourceGraph(tuple(inputs), tuple(results), self.operations(results), {})


@dataclass
class Guarded:
    """Nodes that run only if a condition holds. Where it does not, their results are stand-ins that nothing reads."""

    source: SourceNode
    condition: str
    block: Block
    changes: list[tuple[str, str, str]] = field(default_factory=list)  # A slot's name after, within and before.

    def operation(self, read_later: set[str]) -> Operation:
        escaping = [name for name in self.block.defined() if name in read_later]
        taken = self.block.finished((), [*escaping, *(within for _, within, _ in self.changes)])
        skipped = SourceGraph((), tuple(before for _, _, before in self.changes), (), {})

        def translate(scope: Scope, inputs: Sequence[Value | None]) -> Sequence[Value]:
            assert inputs[0] is not None
            stand_ins: list[Value | None] = [None] * len(escaping)
            with once_known_if_invalid(inputs[0]):
                return control.cond(
                    inputs[0], branch(scope, taken), lambda graph: [*stand_ins, *scope.call(skipped, graph, [])]
                )

        outputs = (*escaping, *(after for after, _, _ in self.changes))
        return Operation(self.source, (self.condition,), outputs, translate, (taken, skipped), is_implicit=True)


def branch(scope: Scope, source: SourceGraph) -> Callable[[Graph], list[Value]]:
    return lambda graph: scope.call(source, graph, [])


@contextmanager
def once_known_if_invalid(selector: Value) -> Iterator[None]:
    """A branch need only suit the shapes for which it is taken, so one that is invalid waits for a run to choose."""
    try:
        yield
    except InvalidModelError:
        ops.static(selector)
        raise

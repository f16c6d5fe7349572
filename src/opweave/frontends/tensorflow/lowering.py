"""From TensorFlow's nodes to operations on named values.

Calls are inlined, handles are followed to their resources, and an update of a variable gives it a new name. So
control edges are needed only to choose the order, and a training step is as pure a graph as any other.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave.errors import InvalidModelError, OpweaveError, OutOfMemoryError, UnsupportedError, quoted
from opweave.frontends.files import Files
from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.tensorflow.blocks import Binding, Block, Handle
from opweave.frontends.tensorflow.library import Library
from opweave.frontends.tensorflow.nodes import Function, FunctionName, Node, check_types
from opweave.frontends.tensorflow.resources import Table, Variable
from opweave.frontends.tensorflow.signatures import LOWERERS, OPERATORS, NodeContext, call_translation, resource_inputs
from opweave.frontends.tensorflow.tensors import require_room, stored_bytes
from opweave.frontends.translation import Scope
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import Array
from opweave.ir.graph import Value
from opweave.ir.origins import SourceNode
from opweave.limits import beyond, check_time, current_limits

if TYPE_CHECKING:
    from opweave.frontends.tensorflow.checkpoint import Checkpoint

EFFECTS = "\0effects"  # The slot of the token.
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")  # They keep nothing, though TensorFlow calls them stateful.


def flag_of(variable: str) -> str:
    """The slot that says whether it is initialised."""
    return f"{variable}\0initialised"


class Lowering:
    def __init__(self, files: Files, library: Library, checkpoint: Checkpoint | None = None) -> None:
        self.files, self.library = files, library
        self.checkpoint = checkpoint  # Only while the model's variables are restored.
        self.block = Block()
        self.constants: dict[str, Array] = {}
        self.variables: dict[str, ItemType] = {}  # As declared.
        self.unsupported: dict[str, list[str]] = defaultdict(list)
        self.notes: dict[Any, Any] = {}
        self.has_host_state = False  # Some node has an effect on what outlives the run, other than a variable.
        self.shared_with_host: dict[str, None] = {}  # Variables that a function may use while this run is under way.
        self._callers: list[str] = []
        self._totals: Counter[str] = Counter()
        self._reserved: set[Node] = set()

    def count(self, things: str, number: int = 1) -> int:
        """How many there are by now. A few functions that call each other twice would make any number."""
        check_time()
        self._totals[things] += number
        if (total := self._totals[things]) > current_limits().nodes:
            raise UnsupportedError(f"with its functions inlined, its {things} number {beyond('nodes')}.")
        return total

    def reserve(self, constant: Node) -> None:
        """Before it is decoded, because a file may give one value for each of many large tensors."""
        if constant not in self._reserved:
            self._reserved.add(constant)
            require_room(size := stored_bytes(constant.raw("value").tensor), self._totals["bytes"])
            self._totals["bytes"] += size

    def new_name(self, label: str) -> str:
        """What follows a NUL is left out of messages."""
        return f"{label}\0{self.count('tensors')}"

    def constant(self, array: Any, label: str = "a constant") -> str:
        self.constants[name := self.new_name(label)] = np.asarray(array)
        return name

    def path_of(self, node: Node) -> str:
        return "/".join([*self._callers, node.name])

    def add(
        self,
        source: SourceNode,
        inputs: Sequence[str],
        labels: Sequence[str],
        build: Callable[..., Sequence[Value]],
        subgraphs: Sequence[SourceGraph] = (),
        *,
        is_implicit: bool = True,
    ) -> list[str]:
        """The names of the results of `build(scope, *inputs)`."""
        outputs = list(map(self.new_name, labels))

        def translate(scope: Scope, values: Sequence[Value | None]) -> Sequence[Value]:
            return build(scope, *values)

        self.block.steps.append(
            Operation(source, tuple(inputs), tuple(outputs), translate, tuple(subgraphs), is_implicit)
        )
        return outputs

    def add_effect(
        self, source: SourceNode, inputs: Sequence[str], labels: Sequence[str], build: Callable[..., Sequence[Value]]
    ) -> list[str]:
        """`add`, for what changes the host's state and so must keep its place."""

        def in_order(scope: Scope, token: Value, *values: Value) -> list[Value]:
            return [token, *build(scope, *values)]

        self.has_host_state = True
        self.block.latest[EFFECTS], *names = self.add(
            source, [self.block[EFFECTS], *inputs], [EFFECTS, *labels], in_order
        )
        return names

    def for_function(self, handles: Sequence[Handle]) -> Lowering:
        """For a function that is run on its own, and is given these handles."""
        inner = Lowering(self.files, self.library)
        inner.unsupported, inner.notes, inner._callers = self.unsupported, self.notes, list(self._callers)
        inner._totals, inner._reserved = self._totals, self._reserved
        for handle in handles:
            for name in handle.variables:
                if name not in self.variables:
                    raise UnsupportedError("its function captures a temporary variable.")
                inner.variables[name] = self.variables[name]
                # Outside any function, a graph makes its iterators in one run and reads them in others.
                if self._callers and (len(handle.variables) == 1 or flag_of(name) in self.block.latest):
                    self.shared_with_host[name] = None
        return inner

    @contextmanager
    def within(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def declare(self, variable: str, declared: ItemType) -> None:
        if (known := self.variables.setdefault(variable, declared)).dtype != declared.dtype:
            raise InvalidModelError(
                f"it declares {quoted(variable)} as {declared}, but another node has it as {known}."
            )

    def value(self, source: SourceNode, binding: Binding) -> str:
        """The name of a tensor, or of what a reference holds now."""
        if isinstance(binding, str):
            return binding
        if not binding.is_reference:
            raise UnsupportedError(f"it treats the handle of {quoted(binding.variables[0])} as data.")
        [name] = binding.variables
        return self.add(source, self._slots_of(name), [name], lambda _, *held: [Variable(name, *held).read()])[0]

    def passed(self, source: SourceNode, inputs: Sequence[Binding]) -> list[Binding]:
        """A function is given what a reference holds."""
        return [
            each if isinstance(each, Handle) and not each.is_reference else self.value(source, each) for each in inputs
        ]

    def _slots_of(self, variable: str) -> list[str]:
        return [self.block[variable], self.block[flag_of(variable)]]

    def function(self, named: FunctionName) -> Function:
        return self.library.function(named)

    def call(self, caller: Node, function: Function, arguments: Sequence[Binding]) -> list[Binding]:
        from opweave.frontends.tensorflow.walk import walk

        if len(arguments) != len(function.parameters):
            found = f"takes {len(function.parameters)} inputs, but is given {len(arguments)}"
            raise InvalidModelError(f"the function {quoted(function.name)} {found}.")
        if len(self._callers) >= current_limits().nesting:
            raise UnsupportedError(f"its functions are recursive, or their nesting is {beyond('nesting')}.")
        self._callers.append(caller.name)
        try:
            return walk(self, function, arguments)
        finally:
            self._callers.pop()

    def node(self, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
        """Add a node to the present block, and give its outputs."""
        try:
            if node.op in OPERATORS:
                return self._operator(node, inputs)
            self.block.steps.append(Operation(node.source, (), (), lambda *_: ()))  # For `explain`.
            if node.op in LOWERERS:
                return LOWERERS[node.op](self, node, inputs)
            return self.call(node, self.function(FunctionName(node.op, node.stored)), self.passed(node.source, inputs))
        except OpweaveError as error:
            raise node.blamed(error) from None
        except MemoryError as error:
            raise node.blamed(OutOfMemoryError(error)) from None
        except (ValueError, IndexError, ArithmeticError) as error:
            raise node.blamed(InvalidModelError(f"its attributes and inputs do not fit together ({error}).")) from error

    def supports(self, node: Node) -> bool:
        return node.op in OPERATORS or node.op in LOWERERS or self.library.is_function(node.op)

    def _operator(self, node: Node, inputs: Sequence[Binding]) -> list[Binding]:
        check_types(node)
        operator, name = OPERATORS[node.op], self.path_of(node)
        arguments = [
            _resolved(each, kind) if kind else self.value(node.source, each)
            for each, kind in zip(inputs, resource_inputs(node))
        ]
        handles = [each for each in arguments if isinstance(each, Handle)]
        variables = list(dict.fromkeys(variable for handle in handles for variable in handle.variables))
        updated = variables if operator.updates else []
        token = [EFFECTS] * operator.has_effect
        is_lasting = operator.has_effect and not operator.is_transient
        self.has_host_state |= is_lasting and bool(node.signature.is_stateful) and node.op not in _CHECKS
        gives_reference = bool(updated) and any(each.is_ref for each in node.signature.output_arg)
        labels = node.outputs[gives_reference:]

        def build(scope: Scope, *values: Value) -> list[Value]:
            rest = iter(values)
            tensors = [next(rest) if isinstance(each, str) else each for each in arguments]
            held = {variable: Variable(variable, next(rest), next(rest)) for variable in variables}
            given = [_opened(each, held) if isinstance(each, Handle) else each for each in tensors]
            results = call_translation(NodeContext(node, scope.graph, scope.files, name, self.notes), given)
            if len(results) != len(labels):
                raise InvalidModelError(f"it gives {len(results)} tensors, but its attributes call for {len(labels)}.")
            return [*results, *(held[variable].held for variable in updated), *rest]

        read = [each for each in arguments if isinstance(each, str)]
        read += [slot for variable in variables for slot in self._slots_of(variable)]
        read += [self.block[each] for each in token]
        names = self.add(node.source, read, [*labels, *updated, *token], build, is_implicit=False)
        self.block.latest.update(zip([*updated, *token], names[len(labels) :]))
        for variable in updated:
            self.block.latest[flag_of(variable)] = self.constant(True)
        return [*handles[:gives_reference], *names[: len(labels)]]


def _resolved(binding: Binding, kind: str) -> Handle:
    if isinstance(binding, str):
        raise UnsupportedError("only a run could tell which variable or table it is given.")
    if (found := "variable" if len(binding.variables) == 1 else "table") != kind:
        raise InvalidModelError(f"it is given a {found}, but it takes a {kind}.")
    return binding


def _opened(handle: Handle, held: Mapping[str, Variable]) -> Variable | Table:
    variables = [held[name] for name in handle.variables]
    return variables[0] if len(variables) == 1 else Table(*variables)

"""The ways into a model: a plan for each choice of outputs, found by what a call feeds and asks for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opweave.errors import InvalidInputError, InvalidModelError, listed, printable, quoted, unknown_name
from opweave.feeds import check_shape
from opweave.frontends.source import SourceModel, TensorSpec, container_type
from opweave.frontends.translation import Scope, translate
from opweave.ir.dims import MAX_OPEN_DIM, Bindings, Symbol
from opweave.ir.graph import Graph
from opweave.ir.types import TensorType, Type, UnknownType
from opweave.providers.locks import COMPILING
from opweave.runtime.compiler import compile_graph
from opweave.runtime.placement import Placement
from opweave.runtime.plan import Plan

MAX_ENTRIES = 8  # Each holds its own copy of the weights.
MAX_ROUTES = 1024
_MISSING = object()


@dataclass(frozen=True)
class Entry:
    inputs: tuple[TensorSpec, ...]  # Only those that the outputs depend on.
    open_dims: tuple[tuple[int, int, Symbol], ...]  # The input, the axis, and the symbol for its size.
    outputs: tuple[str, ...]
    output_types: tuple[Type, ...]
    plan: Plan

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> Bindings | None:
        """None if sizes differ that this plan takes to be equal."""
        bindings: Bindings = {}
        for at, axis, symbol in self.open_dims:
            if bindings.setdefault(symbol, shapes[at][axis]) != shapes[at][axis]:
                return None
        return bindings


def _compile_entry(
    source: SourceModel,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[str],
    placement: Placement,
    *,
    trust_names: bool,
) -> Entry:
    """With `trust_names`, open dims of one name are taken to be equal. That gives better code, but files may lie."""
    source.files.check_unchanged()
    wanted = [*(source.aliases.get(name, name) for name in outputs), *source.effects]
    operations = source.graph.needed_for(wanted)
    read = {name for operation in operations for name in operation.reads()}.union(wanted)
    needed = tuple(spec for spec in inputs if spec.name in read)
    scope = Scope(Graph(), source.files, source.graph.constants)
    named: dict[object, Symbol] = {}
    open_dims = []
    for at, spec in enumerate(needed):
        if spec.containers or spec.dtype is None or spec.shape is None:
            scope.values[spec.name] = scope.graph.add_input(container_type(spec) if spec.containers else UnknownType())
            continue
        symbols = {}
        for axis, size in enumerate(spec.shape):
            if not isinstance(size, int):
                key = size if trust_names and size and size[0].isalpha() else (at, axis)
                symbol = Symbol(printable(size or f"{spec.name}.shape[{axis}]"), high=MAX_OPEN_DIM)
                symbols[axis] = named.setdefault(key, symbol)
                open_dims.append((at, axis, symbols[axis]))
        shape = tuple(size if isinstance(size, int) else symbols[axis].dim for axis, size in enumerate(spec.shape))
        scope.values[spec.name] = scope.graph.add_input(TensorType(spec.dtype, shape))
    scope.graph.outputs = translate(scope, operations, wanted)
    types = tuple(value.type for value in scope.graph.outputs[: len(outputs)])
    return Entry(needed, tuple(open_dims), tuple(outputs), types, compile_graph(scope.graph, placement))


Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # By name, in the order that they are fed.


class Route(NamedTuple):
    """How to serve one kind of call."""

    plan: Plan
    bindings: Bindings
    feeds: tuple[int, ...]  # For each input of the plan, which feed it is.
    results: tuple[tuple[str, int], ...]  # For each output asked for, which of the plan's it is.
    gives_only_tensors: bool


class Entries:
    """The plans of one signature."""

    def __init__(self, source: SourceModel, inputs: Sequence[TensorSpec], placement: Placement) -> None:
        self.source, self.placement, self.inputs = source, placement, inputs
        self.specs = {spec.name: spec for spec in (*inputs, *source.defaulted)}
        self.optional = {spec.name: None for spec in inputs if spec.containers[:1] == ("optional",)}
        self.declared = tuple(spec.name for spec in source.outputs)
        self._entries: dict[object, Entry | None] = {}  # None where trusting the names of dims made no valid model.
        self._routes: dict[object, Route] = {}
        self.main = next(self._candidates(self.declared, ()))

    def route(self, outputs: tuple[str, ...], shapes: Shapes) -> Route:
        if (route := self._routes.get((outputs, shapes))) is None:
            route = self._new_route(outputs, dict(shapes))
            if len(self._routes) >= MAX_ROUTES:
                self._routes.clear()
            self._routes[outputs, shapes] = route
        return route

    def _new_route(self, outputs: tuple[str, ...], shapes: dict[str, tuple[int, ...]]) -> Route:
        file = self.source.files.name
        for name in outputs:
            if not self.source.graph.defines(self.source.aliases.get(name, name)):
                raise unknown_name(file, "output", name, self.declared)
        for name, shape in shapes.items():
            if not self.specs[name].containers:
                check_shape(file, self.specs[name], shape)
        replaced = tuple(spec for spec in self.source.defaulted if spec.name in shapes)
        is_declared = set(outputs) == set(self.declared)
        for entry in self._candidates(self.declared if is_declared else tuple(sorted(set(outputs))), replaced):
            needed = [spec.name for spec in entry.inputs]
            if missing := [name for name in needed if name not in shapes]:
                raise InvalidInputError(f"{file}: input {quoted(missing[0])} was not fed. It needs {listed(needed)}.")
            if (bindings := entry.bind([shapes[name] for name in needed])) is not None:
                fed, made = ({name: at for at, name in enumerate(names)} for names in (shapes, entry.outputs))
                results = tuple((name, made[name]) for name in outputs)
                only_tensors = all(isinstance(each, TensorType) for each in entry.output_types)
                return Route(entry.plan, bindings, tuple(fed[name] for name in needed), results, only_tensors)
        raise AssertionError("a plan that trusts no names takes any sizes")

    def _candidates(self, outputs: tuple[str, ...], replaced: tuple[TensorSpec, ...]) -> Iterator[Entry]:
        """The entry that trusts the names of dims, then the one that does not. Each is compiled when reached."""
        for trust_names in (True, False):
            key = (outputs, replaced, trust_names)
            if (entry := self._entries.get(key, _MISSING)) is _MISSING:
                with COMPILING:
                    entry = self._entries[key] if key in self._entries else self._compile(*key)
                    self._remember(key, entry)
            if isinstance(entry, Entry):
                yield entry

    def _compile(self, outputs: tuple[str, ...], replaced: tuple[TensorSpec, ...], trust_names: bool) -> Entry | None:
        try:
            inputs = (*self.inputs, *replaced)
            return _compile_entry(self.source, inputs, outputs, self.placement, trust_names=trust_names)
        except InvalidModelError:
            if not trust_names:
                raise
            return None

    def _remember(self, key: object, entry: Entry | None) -> None:
        self._entries[key] = entry
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(old for old, kept in self._entries.items() if kept is not self.main)]
            self._routes.clear()

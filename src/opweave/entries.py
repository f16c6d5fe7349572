"""A plan for each choice of outputs, found by what a call feeds and asks for."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

from opweave.entry import Entry, Purpose, Route, Shapes
from opweave.errors import InvalidInputError, InvalidModelError, listed, quoted, unknown_name
from opweave.feeds import check_shape
from opweave.frontends.source import SourceModel, State, TensorSpec
from opweave.ir.dtypes import Array
from opweave.ir.origins import SourceNode
from opweave.ir.types import TensorType
from opweave.limits import compiling_for_a_run
from opweave.locks import COMPILING
from opweave.model_cache import ModelCache
from opweave.model_state import ModelState
from opweave.providers.memory import give_back_garbage
from opweave.runtime.observer import UNOBSERVED, Observer
from opweave.runtime.placement import FALLBACKS, Placement

MAX_ENTRIES = 8  # Each holds its own copy of the weights.
MAX_ROUTES = 1024
MIN_BYTES_TO_COLLECT = 4 << 20  # Compiling a smaller model leaves too little to be worth the time.
_MISSING = object()


class Entries:
    """The plans of one signature."""

    def __init__(
        self,
        source: SourceModel,
        inputs: Sequence[TensorSpec],
        placement: Placement,
        state: ModelState,
        cache: ModelCache,
        carried: tuple[tuple[str, str], ...] = (),
    ) -> None:
        self._cache, self._carried = cache, carried if placement.order[0] in FALLBACKS and not placement.devices else ()
        self.source, self.placement, self.inputs, self.state = source, placement, inputs, state
        self.specs = {spec.name: spec for spec in (*inputs, *source.defaulted)}
        self.optional = {spec.name: None for spec in inputs if spec.containers[:1] == ("optional",)}
        self.declared = tuple(spec.name for spec in source.outputs)
        # Of every plan so far. One from the cache has its own copy of each node.
        self.nodes: dict[tuple[str, str, int], dict[SourceNode, None]] = {}
        self._entries: dict[
            tuple[Purpose, bool], Entry | None
        ] = {}  # None where trusting the names of dims made no valid model.
        self._routes: dict[object, Route] = {}
        self._main = Purpose(self.declared, carried=self._carried)
        self.output_types = next(self._candidates(self._main, state.resources)).output_types

    def prepare(self, outputs: tuple[str, ...]) -> None:
        next(self._candidates(Purpose(self._in_order(outputs), carried=self._carried), self.state.resources))

    def observe(self, observer: Observer) -> None:
        """Forget every plan, so that the observer sees each one compiled."""
        self.placement.observer = observer
        self._entries.clear()
        self._routes.clear()

    def _in_order(self, outputs: tuple[str, ...]) -> tuple[str, ...]:
        return self.declared if set(outputs) == set(self.declared) else tuple(sorted(set(outputs)))

    def spec(self, name: object) -> TensorSpec:
        """For a name that `specs` does not have yet."""
        pruner = self.source.pruner
        if pruner is None or not isinstance(name, str) or (found := pruner.feedable(name)) is None:
            raise unknown_name(self.source.files.name, "input", name, [spec.name for spec in self.inputs])
        self.specs[name] = self.specs.setdefault(found.name, found)
        return self.specs[name]

    def route(
        self, outputs: tuple[str, ...], targets: tuple[str, ...], shapes: Shapes, resources: Mapping[str, Array]
    ) -> Route:
        route = self._routes.get((outputs, targets, shapes))
        if route is None or ((route.access.frozen or route.access.present) and route.access.is_stale(resources)):
            route = self._new_route(outputs, targets, shapes, resources)
            if len(self._routes) >= MAX_ROUTES:
                self._routes.clear()
            self._routes[outputs, targets, shapes] = route
        return route

    def _new_route(
        self, outputs: tuple[str, ...], targets: tuple[str, ...], given: Shapes, resources: Mapping[str, Array]
    ) -> Route:
        file, shapes = self.source.files.name, dict(given)
        if len(shapes) < len(given):
            raise InvalidInputError(f"{file}: one tensor is fed twice, under two names.")
        for name, shape in shapes.items():
            if not self.specs[name].containers:
                check_shape(file, self.specs[name], shape)
        replaced = tuple(self.specs[name] for name in sorted(shapes.keys() - {spec.name for spec in self.inputs}))
        omitted = self.source.omissible.difference(shapes)
        purpose = Purpose(self._in_order(outputs), tuple(sorted(set(targets))), replaced, omitted, self._carried)
        for entry in self._candidates(purpose, resources):
            needed = [spec.name for spec in entry.inputs]
            if missing := [name for name in needed if name not in shapes]:
                raise InvalidInputError(f"{file}: input {quoted(missing[0])} was not fed. It needs {listed(needed)}.")
            if (bindings := entry.bind([shapes[name] for name in needed])) is not None:
                fed, made = ({name: at for at, name in enumerate(names)} for names in (shapes, entry.outputs))
                results = tuple((name, made[name]) for name in outputs)
                only_tensors = all(isinstance(each, TensorType) for each in entry.output_types)
                return Route(
                    entry.plan,
                    bindings,
                    tuple(fed[name] for name in needed),
                    results,
                    only_tensors,
                    entry.access,
                    entry.growing,
                )
        raise AssertionError("a plan that trusts no names takes any sizes")

    def _candidates(self, purpose: Purpose, resources: Mapping[str, Array]) -> Iterator[Entry]:
        """The entry that trusts the names of dims, then the one that does not. Each is compiled when reached."""
        for trust_names in (True, False):
            key = (purpose, trust_names)
            if (entry := self._current(key, resources)) is _MISSING:
                with COMPILING, compiling_for_a_run():
                    if (entry := self._current(key, resources)) is _MISSING:
                        self._remember(key, entry := self._compile(purpose, resources, trust_names=trust_names))
            if isinstance(entry, Entry):
                yield entry

    def _current(self, key: tuple[Purpose, bool], resources: Mapping[str, Array]) -> object:
        entry = self._entries.get(key, _MISSING)
        if isinstance(entry, Entry) and entry.access.is_stale(resources):
            self.state.thaw(entry.access.frozen)
            return _MISSING
        return entry

    def _compile(self, purpose: Purpose, resources: Mapping[str, Array], *, trust_names: bool) -> Entry | None:
        try:
            entry = self._cached_or_new(purpose, resources, trust_names=trust_names)
        except InvalidModelError:
            if not trust_names or self.source.pruner is not None:  # Such a format gives its dims no names.
                raise
            return None
        namesakes = Counter[tuple[str, str]]()
        for node in entry.nodes:
            namesakes[node.name, node.op] += 1
            self.nodes.setdefault((node.name, node.op, namesakes[node.name, node.op]), {})[node] = None
        return entry

    def _cached_or_new(self, purpose: Purpose, resources: Mapping[str, Array], *, trust_names: bool) -> Entry:
        specs = [astuple(each) for each in (*self.inputs, *purpose.replaced)]
        request = purpose.outputs, purpose.targets, sorted(purpose.omitted), specs, purpose.carried, trust_names
        key = self._cache.plan_key(request, resources) if self.state.is_as_loaded(resources) else None
        key = key if self.placement.observer is UNOBSERVED else None
        if found := self._cache.fetch_plan(key):
            entry, decisions = found
            self.placement.adopt(decisions)
            return replace(entry, access=replace(entry.access, arrays=tuple(map(resources.get, entry.access.frozen))))
        from opweave.entry_compiler import compile_entry  # A model from the cache needs none of the compiler.

        began, state = time.perf_counter(), State(resources, self.state.changing)
        entry = compile_entry(self.source, self.inputs, purpose, state, self.placement, trust_names=trust_names)
        record = replace(entry, access=replace(entry.access, arrays=())), self.placement.latest
        self._cache.keep_plan(key, record, self.source, time.perf_counter() - began)
        if self.source.files.size >= MIN_BYTES_TO_COLLECT:
            give_back_garbage()
        return entry

    def _remember(self, key: tuple[Purpose, bool], entry: Entry | None) -> None:
        self._entries[key] = entry
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(old for old in self._entries if old[0] != self._main)]
            self._routes.clear()

"""Runs a model while it hands out chosen inner tensors, those of branches, loops and functions too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.translation import Scope
from opweave.ir.dtypes import Array
from opweave.ir.graph import Value
from opweave.ir.origins import SourceNode
from opweave.ir.primitive import Primitive
from opweave.ir.types import TensorType, Type
from opweave.model import Model
from opweave.model_access import observe
from opweave.runtime.observer import Observer

MAX_READINGS = 256  # A loop gives one for each iteration.

Place = tuple[tuple[int, int], ...]  # The way to a subgraph: at each level, which operation and which of its graphs.


class Listing(NamedTuple):
    """What a run needs of one source graph. Every load of a file gives the same order and the same names."""

    graph: SourceGraph
    operations: list[Operation]
    ends: tuple[str, ...]

    def within(self, place: Place) -> Listing:
        listing = self
        for operation, subgraph in place:
            listing = listing_of(graph := listing.operations[operation].subgraphs[subgraph], graph.outputs)
        return listing

    def alive_after(self, position: int) -> list[str]:
        """What has been computed up to this operation, and is still needed after it."""
        needed = {name for operation in self.operations[position + 1 :] for name in operation.reads()}.union(self.ends)
        return [name for operation in self.operations[: position + 1] for name in operation.outputs if name in needed]

    def used(self) -> list[str]:
        needed = {name for operation in self.operations for name in operation.reads()}.union(self.ends)
        return [name for operation in self.operations for name in operation.outputs if name in needed]


def listing_of(graph: SourceGraph, ends: Sequence[str]) -> Listing:
    return Listing(graph, [each for each in graph.needed_for(ends) if each not in graph.taps], tuple(ends))


class Reading(NamedTuple):
    place: Place
    tensors: dict[int, Array]  # By the position of the name among those that were chosen.


Choice = Mapping[Place, Callable[[Listing], Collection[str]]]


@dataclass(frozen=True)
class Tap(Primitive):
    receive: Callable[[Sequence[Array]], None]
    has_effect = is_bookkeeping = True

    def infer(self, *operands: Type) -> tuple[()]:
        return ()

    def reference(self, *arrays: Array) -> tuple[()]:
        self.receive(arrays)
        return ()


class Tapper(Observer):
    """One tap at the end of a graph takes all that is chosen there, so the graph is still compiled as one region."""

    listing: Listing
    aliases: Mapping[str, str]

    def __init__(self, choice: Choice) -> None:
        self._choice, self._tapped = choice, list[SourceGraph]()
        self.readings: list[Reading] = []

    def run(self, model: Model, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Any]:
        model.reset_state()
        observe(model, self)
        try:
            return model.run(feeds, outputs)
        finally:
            for graph in self._tapped:
                graph.taps = ()

    def see_source(self, graph: SourceGraph, outputs: Mapping[str, str], effects: Sequence[str]) -> None:
        self.listing, self.aliases = listing_of(graph, (*outputs.values(), *effects)), outputs
        for place, choose in self._choice.items():
            listing = self.listing.within(place)
            names = list(choose(listing))
            source = SourceNode("", "tap", "tap", "a debugger's tap")
            listing.graph.taps = [Operation(source, tuple(names), (), partial(self._tap, place), is_implicit=True)]
            self._tapped.append(listing.graph)

    def _tap(self, place: Place, scope: Scope, values: Sequence[Value | None]) -> Sequence[Value]:
        computed = {at: x for at, x in enumerate(values) if x and isinstance(x.type, TensorType) and x.constant is None}

        def receive(arrays: Sequence[Array]) -> None:
            if len(self.readings) < MAX_READINGS:  # In a loop, their memory may be used again.
                self.readings.append(Reading(place, dict(zip(computed, map(np.array, arrays) if place else arrays))))

        return scope.graph.emit(Tap(receive), *computed.values())

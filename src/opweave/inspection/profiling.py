"""Times each kernel of a model."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from opweave.frontends.source import SourceGraph
from opweave.ir.dims import Bindings, Symbol
from opweave.ir.dtypes import Array
from opweave.ir.graph import Graph
from opweave.ir.origins import Origins, SourceNode
from opweave.model import Model
from opweave.model_access import file_of, observe, threads_of
from opweave.providers.cpu.attribution import add_fused_origins
from opweave.providers.cpu.machine.timing import TimedLaunch, TimedRegion
from opweave.providers.cpu.provider import CpuProvider
from opweave.providers.provider import Provider
from opweave.runtime.observer import Observer
from opweave.runtime.plan import AccessResource, Action, OnHost

WARM_UP_RUNS = 2  # The first run sizes the arena, and the second touches its pages.
MIN_RUNS, MAX_RUNS, MAX_TRACED_EVENTS = 5, 2000, 20_000
HOST = "host"  # In place of a provider, for what the runtime does itself.


class Event(NamedTuple):
    key: Hashable  # The same for each launch of one kernel.
    kernel: str
    provider: str
    origins: Origins
    start: float
    seconds: float
    operations: int = 0  # Counted only for the kernels of `cpu`, as bytes are.
    bytes: int = 0


class TimedRun(NamedTuple):
    start: float
    seconds: float
    events: list[Event]


@dataclass(frozen=True)
class Kernel:
    """Its figures are for all of its launches in one run."""

    name: str
    provider: str
    origins: Origins
    launches: int
    seconds: float
    operations: int
    bytes: int

    @property
    def gflops(self) -> float | None:
        return self.operations / self.seconds / 1e9 if self.operations and self.seconds else None

    @property
    def gigabytes_per_second(self) -> float | None:
        return self.bytes / self.seconds / 1e9 if self.bytes and self.seconds else None


@dataclass(frozen=True)
class Profile:
    file: str
    threads: int
    runs: int
    seconds: float  # The median of runs that are not taken apart.
    kernels: list[Kernel]  # In the order that they first run.
    traced: list[TimedRun]
    sources: dict[SourceNode, list[SourceNode]]  # For each node, those whose results it reads.

    @property
    def kernel_seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def share(self, seconds: float) -> float:
        return seconds / (self.kernel_seconds or 1)

    def summary(self) -> str:
        whole = f"A run takes {duration(self.seconds)} on {self.threads} thread{'s' * (self.threads > 1)}."
        counted = "kernel takes" if len(self.kernels) == 1 else f"{len(self.kernels)} kernels take"
        parts = f"its {counted} {duration(self.kernel_seconds)}"
        return f"{whole} Timed one by one, {parts} (medians of {self.runs} runs)."


def profile_model(
    model: Model,
    feeds: Mapping[str, Any],
    outputs: Sequence[str] | None,
    seconds: float,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Profile:
    """A fifth of the time goes to plain runs. The model is left compiled with its timers."""
    timer, run = _Timer(), partial(model.run, feeds, outputs)
    plain = [each.seconds for each in timer.runs(run, seconds / 5, lambda share: on_progress(share / 5))]
    observe(model, timer)
    firsts: dict[Hashable, tuple[Event, int, int, int]] = {}
    times: dict[Hashable, list[float]] = defaultdict(list)
    traced: list[TimedRun] = []
    count = 0
    for timed in timer.runs(run, seconds * 4 / 5, lambda share: on_progress((1 + 4 * share) / 5)):
        count += 1
        if len(traced) < MIN_RUNS and sum(len(each.events) for each in traced) < MAX_TRACED_EVENTS:
            traced.append(timed)
        by_key: dict[Hashable, list[Event]] = defaultdict(list)
        for event in timed.events:
            by_key[event.key].append(event)
        for key, events in by_key.items():
            times[key].append(sum(each.seconds for each in events))
            if key not in firsts:
                work = sum(each.operations for each in events), sum(each.bytes for each in events)
                firsts[key] = events[0], len(events), *work
    kernels = [
        Kernel(event.kernel, event.provider, event.origins, launches, statistics.median(times[key]), *work)
        for key, (event, launches, *work) in firsts.items()
    ]
    return Profile(file_of(model), threads_of(model), count, statistics.median(plain), kernels, traced, timer.sources)


class _Timer(Observer):
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.sources: dict[SourceNode, list[SourceNode]] = {}

    def runs(
        self, run: Callable[[], object], seconds: float, on_progress: Callable[[float], object]
    ) -> Iterator[TimedRun]:
        for _ in range(WARM_UP_RUNS):
            run()
        began = time.perf_counter()
        for count in range(MAX_RUNS):
            self.events = []
            if (start := time.perf_counter()) >= began + seconds and count >= MIN_RUNS:
                return
            run()
            yield TimedRun(start, time.perf_counter() - start, self.events)
            on_progress(min(1, (start - began) / (seconds or 1)))

    def see_source(self, graph: SourceGraph, outputs: Mapping[str, str], effects: Sequence[str]) -> None:
        self._link(graph, {}, [])

    def _link(
        self, graph: SourceGraph, outer: Mapping[str, SourceNode], arguments: list[SourceNode]
    ) -> list[SourceNode]:
        """Gives the makers of the graph's outputs. A subgraph's inputs may be any of its owner's, the `arguments`."""
        makers = {**outer, **{name: each.source for name, each in graph.producers.items()}}
        for operation in graph.operations:
            read = [makers[name] for name in operation.inputs if name in makers]
            read += arguments * any(name in graph.inputs for name in operation.inputs)
            inner = [node for each in operation.subgraphs for node in self._link(each, makers, read)]
            known = self.sources.get(operation.source, [])
            self.sources[operation.source] = list(dict.fromkeys([*known, *read, *inner]))
        return [makers[name] for name in graph.outputs if name in makers]

    def compile_region(self, provider: Provider, region: Graph, exports: Sequence[Symbol]) -> Any:
        if isinstance(provider, CpuProvider):
            add_fused_origins(region)
            return TimedRegion(provider.compile_region(region, exports).program, partial(self._launched, object()))
        origins = tuple(dict.fromkeys(origin for node in region.walk() for origin in node.origins))
        event = Event(object(), "region", provider.name, origins, 0, 0)
        return _WholeRegion(provider.compile_region(region, exports), partial(self._timed, event))

    def step(self, action: Action) -> Action:
        inner = action.action if isinstance(action, OnHost) else action
        if not isinstance(inner, AccessResource):
            return action
        return partial(self._timed, Event(object(), inner.op.name, HOST, inner.origins, 0, 0), action)

    def _launched(self, region: object, launch: TimedLaunch) -> None:
        self.events.append(Event((region, launch.position), launch.kernel, "cpu", *launch[2:]))

    def _timed(self, event: Event, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        self.events.append(event._replace(start=start, seconds=time.perf_counter() - start))
        return result


@dataclass(frozen=True)
class _WholeRegion:
    inner: Any
    timed: Callable[..., Any]

    def run(self, inputs: Sequence[Array], bindings: Bindings, threads: int, flush_denormals: bool) -> list[Array]:
        return self.timed(self.inner.run, inputs, bindings, threads, flush_denormals)

    def run_on_device(self, inputs: Sequence[Any], bindings: Bindings, stays: Sequence[bool]) -> list[Any]:
        return self.timed(self.inner.run_on_device, inputs, bindings, stays)


def operators_of(origins: Origins) -> str:
    return "+".join(dict.fromkeys(node.op for node in origins))


def duration(seconds: float) -> str:
    unit, name = next((each for each in ((1, "s"), (1e-3, "ms")) if seconds >= each[0] * 0.9995), (1e-6, "us"))
    return f"{seconds / unit:.3g} {name}"


def rate(number: float | None) -> str:
    return "-" if number is None else f"{number:.0f}" if number >= 100 else f"{number:.1f}"

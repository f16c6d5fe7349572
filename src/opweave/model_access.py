"""What the package's own tools need of a model beyond its public interface."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opweave.entries import Entries
from opweave.feeds import as_array
from opweave.limits import DEFAULT_LIMITS, enforcing
from opweave.model import Model
from opweave.providers.provider import DeviceProvider
from opweave.runtime.observer import Observer
from opweave.runtime.plan import Call


def file_of(model: Model) -> str:
    """Its name, for messages."""
    return model._file


def threads_of(model: Model) -> int:
    return model._threads


def gpu_of(model: Model) -> DeviceProvider | None:
    """Where `on_device` leaves its results."""
    return model._device


def entries_of(model: Model) -> Entries:
    """The source, the plans and the state of the signature that it was loaded with."""
    return model._held().default


def flush_denormals(model: Model) -> None:
    """Whatever its format's own runtime does. Call it before the first run."""
    model._flushes = True


def observe(model: Model, observer: Observer) -> None:
    """The next run compiles the model anew, with the observer taking part."""
    held = model._held()
    held.shortcut = held.last_call = None
    held.default.observe(observer)


def run_in_order(model: Model) -> Callable[[Iterable[Any]], list[Any]]:
    """From inputs to outputs, for a caller that knows the shapes to be the declared ones. It skips most checks."""
    held, specs, file = model._held(), model.inputs, model._file
    shapes: Any = tuple((spec.name, spec.shape) for spec in specs)
    route = held.default.route(held.default.declared, (), shapes, held.state.resources)
    if route.access.changes_state or route.growing or model._limits != DEFAULT_LIMITS or not route.gives_only_tensors:
        return lambda feeds: list(model.run(list(feeds)).values())
    call = Call(route.bindings, model._threads, held.state.resources, model._flushes)
    run_plan, reads, places = route.plan.prepared(len(route.feeds), call)
    used, order = [route.feeds[at] for at in reads], [places[at] for _, at in route.results]

    def run(feeds: Iterable[Any]) -> list[Any]:
        arrays = list(map(as_array, itertools.repeat(file), specs, feeds))
        try:
            results = run_plan([arrays[at] for at in used])
        except Exception:
            with enforcing(file, DEFAULT_LIMITS):
                raise
        return [results[at] for at in order]

    return run


def compile_for(model: Model, outputs: Sequence[str] | None) -> None:
    """What a first run for these outputs would compile. For a model that declares none, they default to its ends."""
    entries = model._held().default
    pruner = entries.source.pruner
    with enforcing(model._file, model._limits, is_load=True):
        entries.prepare(tuple(outputs or entries.declared or (pruner.ends() if pruner else ())))

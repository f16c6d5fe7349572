"""`load` and `Model`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from opweave.carry import Carrier, pairs_of
from opweave.entries import Entries
from opweave.entry import Shapes
from opweave.errors import InvalidInputError, OpweaveError, listed, printable
from opweave.explanation import Explanation, NodeExplanation
from opweave.feeds import as_array, as_container, as_device_array, pinned
from opweave.frontends.source import SourceModel, TensorSpec
from opweave.ir.containers import unshared
from opweave.ir.device_arrays import Growing, on_host
from opweave.ir.dims import Dim, Symbol, as_atom
from opweave.ir.types import TensorType, Type
from opweave.limits import DEFAULT_LIMITS, Limits, compiling_for_a_run, current_limits, enforcing
from opweave.locks import COMPILING
from opweave.model_cache import ModelCache
from opweave.model_state import ModelState
from opweave.pickling import Parcel, files_of, options_among
from opweave.providers.registry import MAX_THREADS
from opweave.providers.threads import default_threads
from opweave.runtime.placement import Decision, Placement
from opweave.runtime.plan import Call
from opweave.shortcut import Shortcut, shortcut_for
from opweave.state_file import read_state, write_state


def load(
    source: str | os.PathLike[str] | bytes,
    providers: Sequence[str] = ("cpu",),
    threads: int | None = None,
    precision: str = "exact",
    signature: str | None = None,
    strict: bool = False,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    carry: Mapping[str, str] | None = None,
    limits: Limits | None = None,
) -> Model:
    """Read a model from a path or from bytes, and compile its declared outputs.

    `providers` is an order of preference. What they cannot run goes to "cpu" and then to "reference", or is an error
    if `strict`; for a deferred node, when a run reaches it.
    With `precision="bf16"`, products may round their operands to bfloat16, where the CPU multiplies those faster.
    `signature` picks one of a SavedModel's or a TFLite file's; by default "serving_default", or the first subgraph.
    `threads` defaults to the cores that this process may use. `shapes` pins open dims, by input name.
    `carry` maps outputs to inputs: once fed, they stay in the model from run to run. `limits` bounds its size.
    """
    options = options_among(locals())
    if not (isinstance(providers, list | tuple) and providers and all(isinstance(name, str) for name in providers)):
        raise InvalidInputError(f'providers is {providers!r}, but it must be a list of names, such as ["cpu"].')
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= MAX_THREADS):
        raise InvalidInputError(f"threads is {threads!r}, but it must be None or a number from 1 to {MAX_THREADS}.")
    if not isinstance(precision, str) or precision not in ("exact", "bf16"):
        raise InvalidInputError(f'precision is {precision!r:.60}, but it must be "exact" or "bf16".')
    placement = Placement(providers, strict=strict, precision=precision)
    if limits is not None and not isinstance(limits, Limits):
        raise InvalidInputError(f"limits is {limits!r:.60}, but it must be None or an opweave.Limits.")
    with enforcing((files := files_of(source)).name, limits or DEFAULT_LIMITS, is_load=True):
        read = (cache := ModelCache(files, signature, placement)).read()
        if read.pruner is not None and isinstance(shapes, Mapping):
            shapes = {_input_name(read, name): shape for name, shape in shapes.items()}
        inputs = pinned(files.name, read.inputs, {} if shapes is None else shapes)
        entries = Entries(read, inputs, placement, ModelState(read.initial_state), cache, pairs_of(carry))
        model = Model(entries, signature, int(threads or min(default_threads(), MAX_THREADS)), carry)
    model._options = options
    return model


def _input_name(source: SourceModel, name: str) -> str:
    """A graph's "x:0" may be called "x"."""
    names = {spec.name for spec in source.inputs}
    return f"{name}:0" if name not in names and f"{name}:0" in names else name


class _Open:
    """All that a model holds until it is closed."""

    def __init__(self, entries: Entries, signature: str | None) -> None:
        self.default = entries
        self.by_signature = {signature: entries}
        self.state = entries.state
        self.shortcut: Shortcut | None = None
        self.last_call: object = None
        self.repeats = 0  # Of that kind of call.

    def entries(self, signature: str) -> Entries:
        if not isinstance(signature, str) or signature not in self.by_signature:
            with COMPILING, compiling_for_a_run():
                chosen = self.default.source.with_signature(signature)
                cache = ModelCache(chosen.files, signature, placement := self.default.placement)
                entries = Entries(chosen, chosen.inputs, placement, self.state, cache)
            self.state.add_initial(chosen.initial_state)
            self.by_signature.setdefault(signature, entries)
        return self.by_signature[signature]


class Model:
    """A compiled model, made by `load`. `run` may be called from many threads at once."""

    _options: dict[str, Any]  # As `load` was given them.

    def __init__(self, entries: Entries, signature: str | None, threads: int, carry: Mapping[str, str] | None) -> None:
        self._limits = current_limits()
        self._open: _Open | None = _Open(entries, signature)
        self._file, self._threads = entries.source.files.name, threads
        self._flushes = entries.source.flushes_denormals
        self._device = next(iter(entries.placement.devices.values()), None)
        self.inputs = list(entries.inputs)
        self.outputs = list(map(_output_spec, entries.source.outputs, entries.output_types))
        self._carrier = None if carry is None or carry == {} else Carrier(self._file, carry, self.inputs, self.outputs)

    def run(
        self,
        feeds: Mapping[str, Any] | Sequence[Any],
        outputs: Sequence[str] | None = None,
        targets: Sequence[str] = (),
        signature: str | None = None,
        timeout: float | None = None,
        on_device: bool = False,
    ) -> dict[str, Any]:
        """Run on feeds given by name, or in the order of `inputs`. `outputs` may name any tensors, inner ones too.

        `targets` names TensorFlow nodes to run for their effects. With `on_device`, results stay on the GPU, as
        DLPack arrays that can be fed again. After `timeout` seconds, it stops with a `TimedOutError`.
        """
        held = self._open or self._held()
        is_plain = signature is None and type(targets) is tuple and not targets and not on_device and timeout is None
        try:
            if is_plain and (shortcut := held.shortcut) and (results := shortcut(feeds, outputs)):
                return results
        except Exception:
            with enforcing(self._file, self._limits):  # Only now, as it takes longer than a small model.
                raise
        with enforcing(self._file, self._limits, timeout):
            return self._run_checked(held, feeds, outputs, targets, signature, on_device)

    def _run_checked(
        self,
        held: _Open,
        feeds: Any,
        outputs: Any,
        targets: Any,
        signature: str | None,
        on_device: bool,
    ) -> dict[str, Any]:
        entries = held.default if signature is None else held.entries(signature)
        wanted = entries.declared if outputs is None else _names("outputs", outputs)
        targets = () if targets is None or targets == () else _names("targets", targets)
        if outputs is None and not wanted and not targets and entries.source.pruner:
            choice = f"Name those to compute, such as {listed(entries.source.pruner.ends())}."
            if signatures := entries.source.signatures:
                choice = f"Pick one of its signatures: {listed(signatures)}."
            raise InvalidInputError(f"{self._file} declares no outputs. {choice}")
        if (carrier := self._carrier) is None or entries is not held.default:
            arrays, shapes = self._checked(entries, feeds)
            results = self._run(entries, arrays, shapes, wanted, targets, on_device)
            # The shortcut puts no other limits in force.
            if signature is None and not targets and not on_device and self._limits == DEFAULT_LIMITS:
                self._notice_repeats(held, feeds, arrays, outputs, (wanted, (), shapes))
        else:
            is_short = isinstance(feeds, list | tuple) and len(feeds) == len(carrier.uncarried)
            results = carrier.run(
                held.state,
                self._by_name(feeds, carrier.uncarried if is_short else entries.inputs),
                carrier.returned if outputs is None else wanted,
                lambda fed, names: self._run(entries, *self._checked(entries, fed), names, targets, True),
            )
            results = results if on_device else {name: on_host(each) for name, each in results.items()}
        if on_device and (device := self._device):
            return {name: device.upload(each) if device.can_hold(each) else each for name, each in results.items()}
        return results

    def _notice_repeats(
        self, held: _Open, feeds: Any, arrays: list[Any], outputs: Sequence[str] | None, kind: tuple[Any, Any, Shapes]
    ) -> None:
        """The second call of a kind in a row makes the shortcut. One that is not taken is made ever more seldom."""
        repeats = held.repeats = held.repeats + 1 if held.last_call == kind else 0
        held.last_call, resources = kind, held.state.resources
        if repeats.bit_count() == 1 and not (route := held.default.route(*kind, resources)).access.changes_state:
            call = Call(route.bindings, self._threads, resources, self._flushes)
            held.shortcut = shortcut_for(route, feeds, arrays, outputs, held.state, call)

    def _checked(self, entries: Entries, feeds: Any) -> tuple[list[Any], Shapes]:
        arrays: list[Any] = []
        shapes: list[tuple[str, tuple[int, ...]]] = []
        feeds = feeds if type(feeds) is dict else self._by_name(feeds, entries.inputs)
        for name, fed in ({**entries.optional, **feeds} if entries.optional else feeds).items():
            spec = entries.specs.get(name) or entries.spec(name)
            if type(fed) is Growing:
                arrays.append(fed)
                shapes.append((spec.name, fed.shape))
                continue
            if spec.containers:
                arrays.append(as_container(self._file, spec, fed))
                shapes.append((spec.name, ()))
                continue
            if self._device and (kept := as_device_array(self._file, spec, fed, self._device)) is not None:
                arrays.append(kept)
                shapes.append((spec.name, kept.shape))
                continue
            array = as_array(self._file, spec, fed)
            if array.shape == (1,) and spec.shape == ():  # Other runtimes allow this, so programs rely on it.
                array = array.reshape(())
            arrays.append(array)
            shapes.append((spec.name, array.shape))
        return arrays, tuple(shapes)

    def _run(
        self,
        entries: Entries,
        arrays: list[Any],
        shapes: Shapes,
        wanted: tuple[str, ...],
        targets: tuple[str, ...],
        on_device: bool,
    ) -> dict[str, Any]:
        state, resources = entries.state, entries.state.resources
        route = entries.route(wanted, targets, shapes, resources)
        if route.access.changes_state:
            with state.lock:
                if state.resources is not resources:  # Another run has changed them since.
                    route = entries.route(wanted, targets, shapes, state.resources)
                # Its writes count all at once, and only if it ends well.
                call = Call(route.bindings.copy(), self._threads, dict(state.resources), self._flushes, on_device)
                results = route.plan.run_for_caller(route.inputs(arrays), call)
                state.commit(call.resources, route.access.written)
        else:
            call = Call(route.bindings.copy(), self._threads, resources, self._flushes, on_device)
            results = route.plan.run_for_caller(route.inputs(arrays), call)
        results = results if route.gives_only_tensors else list(map(unshared, results))
        return {name: results[at] for name, at in route.results}

    def explain(self) -> Explanation:
        """Where each node of the file runs, and why. Printing it gives a table."""
        entries = self._held().default
        folded = Decision(entries.placement.order[0], "folded at load, merged with a neighbour or not needed")
        known = entries.placement.decisions
        decisions = [
            (next(iter(copies)), next((known[each] for each in copies if each in known), folded))
            for copies in entries.nodes.values()
        ]
        return Explanation(tuple(NodeExplanation(n.name, n.op, each.provider, each.reason) for n, each in decisions))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Write the variables, tables and random generators to a safetensors file, which is replaced atomically."""
        write_state(path, self._held().state.arrays())

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Carry on from what `save_state` wrote for this model. If the file does not suit it, nothing changes."""
        held, saved = self._held(), read_state(path)
        source = held.default.source
        if source.pruner is None:  # Each signature of such a file may have variables that the others lack.
            with enforcing(self._file, self._limits, is_load=True), COMPILING:
                for signature in source.signatures:
                    held.state.add_initial(source.with_signature(signature).initial_state)
        try:
            held.state.restore(saved, source.pruner.variables() if source.pruner else {})
        except InvalidInputError as error:
            raise InvalidInputError(f"{printable(str(path))} is not a state of {self._file}: {error}") from None

    def reset_state(self) -> None:
        """Put variables, recurrent states and random generators back as they were when the model was loaded."""
        self._held().state.reset()

    def close(self) -> None:
        """Give back the model's memory. Runs that have begun still finish."""
        self._open = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Its files, options and state are pickled, and it is compiled anew for the machine that unpickles it."""
        return Parcel.open, (Parcel(self),)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _held(self) -> _Open:
        if (held := self._open) is None:
            raise OpweaveError(f"{self._file} has been closed. Load it again to use it.")
        return held

    def _by_name(self, feeds: Any, inputs: Sequence[TensorSpec]) -> Mapping[str, Any]:
        names = [spec.name for spec in inputs]
        if isinstance(feeds, Mapping):
            return feeds
        if isinstance(feeds, list | tuple) and len(feeds) == len(names):
            return dict(zip(names, feeds))
        found = f"has {len(feeds)} items" if isinstance(feeds, list | tuple) else f"is a {type(feeds).__name__}"
        raise InvalidInputError(f"{self._file}: feeds {found}, but it must be a dict or a list for {listed(names)}.")


def _names(argument: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidInputError(f"{argument} is {names!r:.60}, but it must be a list of names.")
    return tuple(names)


def _output_spec(declared: TensorSpec, inferred: Type) -> TensorSpec:
    """What was inferred wins; the file only adds names."""
    if declared.containers or not isinstance(inferred, TensorType):
        return declared
    labels = declared.shape if declared.shape and len(declared.shape) == inferred.rank else (None,) * inferred.rank

    def size(dim: Dim, label: int | str | None) -> int | str | None:
        if isinstance(dim, int):
            return dim
        if isinstance(label, str):
            return label
        symbol = as_atom(dim)
        return symbol.name if isinstance(symbol, Symbol) and symbol.name.isidentifier() else None

    return TensorSpec(declared.name, inferred.dtype, tuple(map(size, inferred.shape, labels)))

"""`load` and `Model`."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from opweave.entry import Entry, compile_entry
from opweave.errors import InvalidInputError, InvalidModelError, OpweaveError, quoted
from opweave.explanation import Explanation, NodeExplanation
from opweave.feeds import as_array, check_shape, listed, pinned, unknown_name
from opweave.frontends import read_model
from opweave.frontends.source import SourceModel, TensorSpec
from opweave.ir.dims import Bindings, Dim, as_atom
from opweave.ir.dtypes import Array
from opweave.ir.types import TensorType, Type
from opweave.providers.registry import MAX_THREADS
from opweave.runtime.placement import Decision, Placement
from opweave.runtime.plan import Call, Plan
from opweave.runtime.threads import default_threads

MAX_REMEMBERED_CALLS = 1024


def load(
    source: str | os.PathLike[str] | bytes,
    providers: Sequence[str] = ("cpu",),
    threads: int | None = None,
    *,
    signature: str | None = None,
    strict: bool = False,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
) -> Model:
    """Read a model from a path or from bytes, and compile its declared outputs.

    `providers` is an order of preference. What they cannot run goes to "cpu" and then to "reference", or is an error
    if `strict`. `threads` defaults to the cores that this process may use. `shapes` pins open dims, by input name.
    """
    if isinstance(providers, str) or not isinstance(providers, Sequence) or not providers:
        raise InvalidInputError(f'providers is {providers!r}, but it must be a list of names, such as ["cpu"].')
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= MAX_THREADS):
        raise InvalidInputError(f"threads is {threads!r}, but it must be None or a number from 1 to {MAX_THREADS}.")
    placement = Placement(providers, strict=strict)
    read = read_model(source)
    _refuse_signature(read, signature)
    inputs = pinned(read.files.name, read.inputs, {} if shapes is None else shapes)
    return Model(read, inputs, placement, int(threads or min(default_threads(), MAX_THREADS)))


def _refuse_signature(source: SourceModel, signature: str | None) -> None:
    if signature is not None:
        raise InvalidInputError(f"signature is {signature!r}, but {source.format} models have none. Leave it out.")


class Model:
    """A compiled model, made by `load`. `run` may be called from many threads at once."""

    def __init__(self, source: SourceModel, inputs: Sequence[TensorSpec], placement: Placement, threads: int) -> None:
        self._open: SourceModel | None = source
        self._file, self._placement, self._threads = source.files.name, placement, threads
        self._specs = {spec.name: spec for spec in (*inputs, *source.defaulted)}
        self._declared = tuple(spec.name for spec in source.outputs)
        self._entries: dict[Any, Entry] = {}
        self._calls: dict[Any, tuple[Plan, tuple[int, ...], Bindings]] = {}
        self._resources: dict[str, Array] = {}
        self._compiling = threading.Lock()
        self.inputs = list(inputs)
        try:
            entry = self._entry(self._declared, (), trust_names=True)
        except InvalidModelError:
            entry = self._entry(self._declared, (), trust_names=False)
        self.outputs = list(map(_output_spec, source.outputs, entry.output_types))

    def run(
        self,
        feeds: Mapping[str, Any] | Sequence[Any],
        outputs: Sequence[str] | None = None,
        targets: Sequence[str] = (),
        signature: str | None = None,
    ) -> dict[str, Array]:
        """Run on feeds given by name, or in the order of `inputs`. `outputs` may name any tensors, inner ones too."""
        if targets or signature is not None:
            _refuse_signature(self._source, signature)
            raise InvalidInputError(f"targets is {targets!r}, but {self._source.format} nodes have no effects to run.")
        by_name = feeds if type(feeds) is dict else self._by_name(feeds)
        names = self._declared if outputs is None else self._output_names(outputs)
        arrays, kinds = [], []
        for name, fed in by_name.items():
            array = as_array(self._file, self._spec(name), fed)
            arrays.append(array)
            kinds.append((name, array.shape))
        key = (names, *kinds)
        plan, order, bindings = self._calls.get(key) or self._prepare(key, names, dict(kinds))
        call = Call(bindings.copy(), self._threads, self._resources)
        return dict(zip(names, plan.run_for_caller([arrays[at] for at in order], call)))

    def explain(self) -> Explanation:
        """Where each node of the file runs, and why. Printing it gives a table."""
        folded = Decision(self._placement.order[0], "folded at load, merged with a neighbour or not needed")
        decisions = [(node, self._placement.decisions.get(node, folded)) for node in self._source.graph.walk()]
        return Explanation(tuple(NodeExplanation(n.name, n.op, each.provider, each.reason) for n, each in decisions))

    def close(self) -> None:
        """Give back the model's memory. Runs that have begun still finish."""
        self._open = None
        self._entries, self._calls, self._resources = {}, {}, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _source(self) -> SourceModel:
        if (source := self._open) is None:
            raise OpweaveError(f"{self._file} has been closed. Load it again to use it.")
        return source

    def _spec(self, name: str) -> TensorSpec:
        if name not in self._specs:
            raise unknown_name(self._file, "input", name, [spec.name for spec in self.inputs])
        return self._specs[name]

    def _by_name(self, feeds: Any) -> Mapping[str, Any]:
        names = [spec.name for spec in self.inputs]
        if isinstance(feeds, Mapping):
            return feeds
        if isinstance(feeds, list | tuple) and len(feeds) == len(names):
            return dict(zip(names, feeds))
        found = f"has {len(feeds)} items" if isinstance(feeds, list | tuple) else f"is a {type(feeds).__name__}"
        raise InvalidInputError(f"{self._file}: feeds {found}, but it must be a dict or a list for {listed(names)}.")

    def _output_names(self, outputs: Any) -> tuple[str, ...]:
        if not isinstance(outputs, list | tuple) or not all(isinstance(name, str) for name in outputs):
            raise InvalidInputError(f"outputs is {outputs!r:.60}, but it must be a list of names.")
        return tuple(outputs)

    def _prepare(
        self, key: Any, outputs: tuple[str, ...], shapes: Mapping[str, tuple[int, ...]]
    ) -> tuple[Plan, tuple[int, ...], Bindings]:
        """Check a kind of call that is new, and find the plan for it."""
        source = self._source
        for name in outputs:
            if not source.graph.defines(name):
                raise unknown_name(self._file, "output", name, self._declared)
        for name, shape in shapes.items():
            check_shape(self._file, self._specs[name], shape)
        replaced = tuple(spec for spec in source.defaulted if spec.name in shapes)
        for trust_names in (True, False):
            try:
                entry = self._entry(outputs, replaced, trust_names=trust_names)
            except InvalidModelError:
                if trust_names:
                    continue
                raise
            if missing := [spec.name for spec in entry.inputs if spec.name not in shapes]:
                needed = listed([spec.name for spec in entry.inputs])
                raise InvalidInputError(f"{self._file}: input {quoted(missing[0])} was not fed. It needs {needed}.")
            if (bindings := entry.bind([shapes[spec.name] for spec in entry.inputs])) is not None:
                break
        assert bindings is not None
        if len(self._calls) >= MAX_REMEMBERED_CALLS:
            self._calls.clear()
        self._calls[key] = found = entry.plan, tuple(list(shapes).index(spec.name) for spec in entry.inputs), bindings
        return found

    def _entry(self, outputs: tuple[str, ...], replaced: tuple[TensorSpec, ...], *, trust_names: bool) -> Entry:
        key = (outputs, replaced, trust_names)
        with self._compiling:
            if key not in self._entries:
                inputs = (*self.inputs, *replaced)
                entry = compile_entry(self._source, inputs, outputs, self._placement, trust_names=trust_names)
                self._entries[key] = entry
            return self._entries[key]


def _output_spec(declared: TensorSpec, inferred: Type) -> TensorSpec:
    """What was inferred wins; the file only adds names."""
    if not isinstance(inferred, TensorType):
        return declared
    labels = declared.shape if declared.shape and len(declared.shape) == inferred.rank else (None,) * inferred.rank

    def size(dim: Dim, label: int | str | None) -> int | str | None:
        if isinstance(dim, int):
            return dim
        symbol = as_atom(dim)
        return (
            label if isinstance(label, str) else name if (name := getattr(symbol, "name", "")).isidentifier() else None
        )

    return TensorSpec(declared.name, inferred.dtype, tuple(map(size, inferred.shape, labels)))

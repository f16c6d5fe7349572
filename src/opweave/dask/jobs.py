"""What a worker does with its rows, and what can be told of the results beforehand."""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, OutOfMemoryError, UnsupportedError, quoted
from opweave.ir.dtypes import Array
from opweave.limits import excess
from opweave.model import Model
from opweave.model_access import entries_of, file_of
from opweave.providers.registry import MAX_THREADS

_BATCH_BYTES = 1 << 17  # Of inputs: one image, a few hundred sentences or a few thousand rows of a table.
_MODELS_KEPT = 4  # By each process.

Rows = dict[str, Any]  # By name: an array, or a list with an item for each row.


class Shipment:
    """Dask takes it to be small, and so does not crowd the tasks onto the first worker that has it."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled, self.digest = pickled, hashlib.sha256(pickled).hexdigest()


_opened: OrderedDict[tuple[str, str | None], tuple[Model, threading.Lock]] = OrderedDict()
_opening = threading.Lock()


def _on_this_worker(shipment: Shipment) -> tuple[Model, threading.Lock]:
    """A run uses all of the worker's threads, so its tasks take turns under the lock."""
    address, options = None, {}
    with suppress(ImportError, ValueError):  # One of Dask's local schedulers is running the task.
        from distributed import get_worker

        address, options = get_worker().address, {"threads": min(get_worker().state.nthreads, MAX_THREADS)}
    with _opening:
        if (key := (shipment.digest, address)) not in _opened:
            _opened[key] = pickle.loads(shipment.pickled).open(**options), threading.Lock()
        _opened.move_to_end(key)
        while len({digest for digest, _ in _opened}) > _MODELS_KEPT:
            _opened.popitem(last=False)
        return _opened[key]


@dataclass(frozen=True)
class Job:
    outputs: list[str] | None
    batch_size: int | None

    def on_worker(self, shipment: Shipment, feeds: Mapping[str, Array]) -> Rows:
        model, turn = _on_this_worker(shipment)
        with turn:
            return self.run(model, feeds)

    def run(self, model: Model, feeds: Mapping[str, Array]) -> Rows:
        """For at least one row. Where the model fixes the size of a batch, the last row is repeated to fill it."""
        count, state = len(next(iter(feeds.values()))), entries_of(model).state
        firsts = (spec.shape[0] for spec in model.inputs if spec.shape and spec.name in feeds)
        fixed = next((size for size in firsts if isinstance(size, int)), None)
        row_bytes = sum(array[:1].nbytes for array in feeds.values())
        size = fixed or self.batch_size or max(1, _BATCH_BYTES // max(1, row_bytes))
        if fixed and (too_much := excess(fixed * (row_bytes + 8))):  # Each row has an index too.
            raise OutOfMemoryError(f"{file_of(model)} takes batches of {fixed:,} rows, so {too_much}")
        parts: dict[str, list[Any]] = {}
        for start in range(0, count, size):
            rows = np.arange(start, start + size) if fixed else np.arange(start, min(start + size, count))
            before = state.resources
            results = model.run({name: array.take(rows, 0, mode="clip") for name, array in feeds.items()}, self.outputs)
            if state.resources is not before:
                state.resources = before
                cause = "a run changes its state, so a row's result would depend on which worker got it"
                raise UnsupportedError(f"{file_of(model)} cannot be mapped over batches: {cause}.")
            for name, result in results.items():
                if not (isinstance(result, list) or np.ndim(result)) or len(result) != len(rows):
                    found = f"output {quoted(name)} does not have a row for each of the {len(rows)} that were fed"
                    raise InvalidInputError(f"{file_of(model)}: {found}. Leave it out with outputs=[...].")
                parts.setdefault(name, []).append(result[: count - start])
        return {name: _joined(name, each) for name, each in parts.items()}


def _joined(name: str, parts: list[Any]) -> Any:
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    for part in parts:
        check_row_shape(name, part, parts[0].shape[1:])
    return np.concatenate(parts)


def check_row_shape(name: str, result: Array, wanted: tuple[int, ...]) -> None:
    if result.shape[1:] != wanted:
        found = f"the rows of output {quoted(name)} have shapes {list(wanted)} and {list(result.shape[1:])}"
        raise InvalidInputError(f"{found}, but they must all have one.")


def declared_results(model: Model, job: Job, shapes: Mapping[str, Sequence[int]]) -> Rows | None:
    """Results of no rows, if the model's specs and the shapes of its feeds tell their types."""
    sizes = {
        label: size
        for spec in model.inputs
        for label, size in zip((spec.shape or ())[1:], shapes.get(spec.name, ())[1:])
        if isinstance(label, str)
    }
    specs, blanks = {spec.name: spec for spec in model.outputs}, Rows()
    for name in specs if job.outputs is None else job.outputs:
        if (spec := specs.get(name)) is None or spec.containers or spec.dtype is None or not spec.shape:
            return None
        row: list[Any] = [sizes.get(size) if isinstance(size, str) else size for size in spec.shape[1:]]
        if None in row:
            return None
        blanks[name] = np.empty((0, *row), spec.dtype)
    return blanks or None


def as_column(result: Any) -> Array:
    return np.fromiter(result, object, len(result)) if isinstance(result, list) else result


def sampled(model: Model, job: Job, first_row: Mapping[str, Array]) -> Rows:
    if not len(next(iter(first_row.values()))):
        raise InvalidInputError(
            f"{file_of(model)}: only a run can tell the types of its outputs, and there are no rows."
        )
    return job.run(model, first_row)

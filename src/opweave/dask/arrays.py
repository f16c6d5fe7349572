"""Dask arrays as a model's inputs and outputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from opweave.dask.jobs import Job, Rows, Shipment, as_column, check_row_shape, declared_results, sampled
from opweave.errors import InvalidInputError, listed, quoted
from opweave.feeds import as_array, check_shape
from opweave.ir.dtypes import Array
from opweave.model import Model
from opweave.model_access import entries_of, file_of


def map_arrays(model: Model, shipped: Any, job: Job, data: Any) -> Any:
    import dask.array as da

    arrays = {name: da.asarray(each) for name, each in _by_input(model, data).items()}
    specs = {spec.name: spec for spec in model.inputs}
    for name, array in arrays.items():
        if array.ndim == 0 or any(map(math.isnan, array.shape)):
            advice = "Call its compute_chunk_sizes()." if array.ndim else "Give each row a value."
            raise InvalidInputError(f"the number of rows for input {quoted(name)} is not known. {advice}")
        if name in specs:
            as_array(file_of(model), specs[name], np.empty(0, array.dtype))
            check_shape(file_of(model), specs[name], ("rows", *array.shape[1:]))
    if len(counts := {len(array) for array in arrays.values()}) > 1:
        raise InvalidInputError(
            f"the arrays have {' and '.join(map(str, sorted(counts)))} rows, but must have as many."
        )
    chunks = next(iter(arrays.values())).chunks[0]
    arrays = {name: array.rechunk((chunks, *array.shape[1:])) for name, array in arrays.items()}
    if (blanks := declared_results(model, job, {name: array.shape for name, array in arrays.items()})) is None:
        first = {name: np.asarray(array[:1]) for name, array in arrays.items()}
        blanks = {name: as_column(each)[:0] for name, each in sampled(model, job, first).items()}

    # One block of dicts serves all the outputs. Each input's other axes are whole, and have indices of their own.
    indexed = [
        part
        for at, array in enumerate(arrays.values())
        for part in (array, ("row", *(f"{at}.{axis}" for axis in range(1, array.ndim))))
    ]
    settings = {"job": job, "names": list(arrays), "blanks": blanks}
    blocks = da.blockwise(
        _run_block, ("row",), shipped, None, *indexed, concatenate=True, meta=np.empty(0, object), **settings
    )
    results = {
        name: blocks.map_blocks(
            operator.itemgetter(name),
            chunks=(chunks, *blank.shape[1:]),
            new_axis=list(range(1, blank.ndim)),
            meta=np.empty((0,) * blank.ndim, blank.dtype),
        )
        for name, blank in blanks.items()
    }
    return next(iter(results.values())) if len(results) == 1 else results


def _by_input(model: Model, data: Any) -> dict[str, Any]:
    names = [spec.name for spec in model.inputs]
    if isinstance(data, Mapping) and data:
        entries = entries_of(model)
        return {(entries.specs.get(name) or entries.spec(name)).name: each for name, each in data.items()}
    given = data if isinstance(data, list | tuple) else [data]
    if len(given) != len(names) or not names or not all(hasattr(each, "shape") for each in given):
        raise InvalidInputError(
            f"{file_of(model)}: data must be a data frame, or an array for each of {listed(names)}."
        )
    return dict(zip(names, given))


def _run_block(shipment: Shipment, *arrays: Array, job: Job, names: list[str], blanks: Rows) -> Rows:
    if not len(arrays[0]):
        return blanks
    results = {name: as_column(each) for name, each in job.on_worker(shipment, dict(zip(names, arrays))).items()}
    for name, result in results.items():
        check_row_shape(name, result, blanks[name].shape[1:])
    return results

"""Data frames as a model's inputs and outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from opweave.dask.jobs import Job, Rows, Shipment, as_column, declared_results, sampled
from opweave.errors import InvalidInputError, listed, quoted, unknown_name
from opweave.feeds import folded, row_size
from opweave.frontends.source import TensorSpec
from opweave.ir.dtypes import FLOATS, STRING, Array, dtype_name
from opweave.model import Model
from opweave.model_access import file_of


def map_frame(model: Model, shipped: Any, job: Job, frame: Any) -> Any:
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):  # It would turn cells that hold arrays into text.
        frame = frame if hasattr(frame, "dask") else dd.from_pandas(frame, npartitions=1, sort=False)
    sources = _columns_by_input(model, frame.dtypes)
    if (blanks := declared_results(model, job, {})) is None:
        first = frame.head(1)
        first = first if len(first) else frame.head(1, npartitions=-1)
        blanks = {name: each[:0] for name, each in sampled(model, job, _frame_feeds(first, sources)).items()}
    meta = _as_frame(blanks, frame._meta.index)
    return frame.map_partitions(_run_partition, shipped, job, sources, meta, meta=meta, enforce_metadata=False)


class _Sources(dict[str, tuple[TensorSpec, list[Any]]]):
    """The columns that make each input. Dask would search a plain dict for its own collections."""


def _columns_by_input(model: Model, dtypes: Any) -> _Sources:
    sources, columns = _Sources(), list(dtypes.index)
    for spec in model.inputs:
        alike = [column for column in columns if folded(str(column)) == folded(spec.name)]
        if len(chosen := [column for column in alike if column == spec.name] or alike) > 1:
            raise InvalidInputError(f"the data frame has {len(chosen)} columns that are called {quoted(spec.name)}.")
        if len(model.inputs) > 1 and not chosen:
            raise unknown_name("the data frame", "column", spec.name, list(map(str, columns)))
        # A lone matrix "X" is not the column of numbers "x", but that one and its neighbours "y" and "z".
        if len(model.inputs) == 1 and (not chosen or (row_size(spec) != 1 and dtypes[chosen[0]].kind in "biuf")):
            chosen, width = columns, row_size(spec)
            if width not in (None, len(columns)):
                found = f"input {quoted(spec.name)} takes {width} columns, but the data frame has {len(columns)}"
                raise InvalidInputError(f"{file_of(model)}: {found}. Select them, in the model's order.")
        sources[spec.name] = spec, chosen
    return sources


def _frame_feeds(frame: Any, sources: _Sources) -> dict[str, Array]:
    feeds = {}
    for name, (spec, columns) in sources.items():
        try:
            if len(columns) == 1:  # Its cells may be arrays.
                array = np.array(frame[columns[0]].tolist(), STRING if spec.dtype == STRING else None)
            else:
                array = frame[columns].to_numpy()
            with np.errstate(all="ignore"):
                cast = array if spec.dtype is None else array.astype(spec.dtype)
            if cast.dtype not in FLOATS and not np.array_equal(cast, array):
                raise ValueError(f"some values are not {dtype_name(cast.dtype)}")
            sizes = (spec.shape or cast.shape)[1:]
            if cast.ndim - 1 != len(sizes):
                cast = cast.reshape(len(frame), *(size if isinstance(size, int) else -1 for size in sizes))
        except (ValueError, TypeError) as error:
            found = f"the columns {listed(list(map(str, columns)))} do not make input {quoted(name)}"
            raise InvalidInputError(f"{found}: {error}.") from None
        feeds[name] = cast
    return feeds


def _run_partition(frame: Any, shipment: Shipment, job: Job, sources: _Sources, blank: Any) -> Any:
    return _as_frame(job.on_worker(shipment, _frame_feeds(frame, sources)), frame.index) if len(frame) else blank


def _as_frame(results: Rows, index: Any) -> Any:
    """A vector is spread over the columns "name_0" and so on. Anything larger is one cell."""
    import pandas as pd

    columns = {}
    for name, result in results.items():
        if isinstance(result, list) or result.ndim > 2:
            columns[name] = as_column(list(result))
        elif result.ndim == 1 or result.shape[1] == 1:
            columns[name] = result.reshape(len(result))
        else:
            columns |= {f"{name}_{at}": column for at, column in enumerate(result.T)}
    return pd.DataFrame({name: pd.Series(each, dtype=each.dtype) for name, each in columns.items()}).set_axis(index)

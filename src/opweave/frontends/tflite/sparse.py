"""Sparse constants. Each level of the storage is an axis, of blocks or within one, and is dense or compressed."""

from __future__ import annotations

import numpy as np

from opweave.errors import InvalidModelError
from opweave.frontends.flatbuffer import Table
from opweave.ir.dtypes import INT64, STRING, Array

_INDEX_KINDS = {1: "int32", 2: "uint16", 3: "uint8"}


def densified(values: Array, shape: tuple[int, ...], sparsity: Table) -> Array:
    order, blocked, levels = sparsity.integers(0), sparsity.integers(1), sparsity.tables(2, "sparse level")
    if sorted(order) != list(range(len(shape) + len(blocked))) or len(levels) != len(order):
        raise InvalidModelError(f"its sparse axes are {list(order)}, but must name each axis and block axis once.")
    if len(set(blocked)) != len(blocked) or not all(0 <= axis < len(shape) for axis in blocked):
        raise InvalidModelError(f"its sparse blocks are on axes {list(blocked)}, but it has {len(shape)} axes.")
    sizes = {axis: level.scalar(1, "int32") for axis, level in zip(order, levels) if not level.scalar(0, "int8")}
    blocks = {axis: sizes.get(inner, 0) for inner, axis in enumerate(blocked, len(shape))}
    for axis, size in enumerate(shape):
        if axis in sizes and (found := sizes[axis] * blocks.get(axis, 1)) != size:
            raise InvalidModelError(f"its sparse levels give axis {axis} size {found}, but its shape is {list(shape)}.")
    try:
        # Each position on a level has at least one value or index in the file, and a byte holds at most four.
        coordinates = dict(zip(order, _coordinates(levels, 4 * len(sparsity.content))))
        for inner, axis in enumerate(blocked, len(shape)):
            coordinates[axis] = coordinates[axis] * blocks[axis] + coordinates[inner]
        places = np.ravel_multi_index([coordinates[axis] for axis in range(len(shape))], shape)
        if values.size < places.size or values.dtype == STRING:
            raise ValueError(f"they need {places.size} numbers")
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[places] = values[: places.size]
    except (ValueError, IndexError) as error:
        raise InvalidModelError(f"its sparse indices do not fit its shape, {list(shape)} ({error}).") from None
    return dense


def _coordinates(levels: list[Table], most: int) -> list[Array]:
    """Of each stored value, on each level."""
    columns: list[Array] = []
    count = 1
    for level in levels:
        if level.scalar(0, "int8"):
            segments, indices = level_indices(level, 2), level_indices(level, 4)
            children, column = np.diff(segments[: count + 1]), indices[segments[0] : segments[count]]
        elif not 0 <= max(count, 1) * (size := level.scalar(1, "int32")) <= most:
            raise ValueError(f"a level has size {size}")
        else:
            children, column = np.full(count, size), np.tile(np.arange(size), count)
        if children.sum() != column.size:
            raise ValueError("its segments and indices disagree")
        columns, count = [*(np.repeat(each, children) for each in columns), column], column.size
    return columns


def level_indices(level: Table, slot: int) -> Array:
    kind, table = _INDEX_KINDS.get(code := level.scalar(slot, "uint8")), level.table(slot + 1)
    if kind is None:
        raise InvalidModelError(f"the type of its sparse indices is {code}, but it must be 1, 2 or 3.")
    return np.empty(0, INT64) if table is None else table.vector(0, kind).astype(INT64)

"""Sparse tensors as three serialised tensors each: the indices, the values and the dense shape."""

from __future__ import annotations

import itertools

import numpy as np

from opweave.errors import InvalidInputError
from opweave.frontends.tensorflow.records import parsed_tensor, serialised_tensor
from opweave.frontends.tensorflow.tensors import TYPE_NAMES, require_room
from opweave.ir.dtypes import INT64, STRING, Array
from opweave.limits import check_time

_INT64 = next(number for number, name in TYPE_NAMES.items() if name == "int64")
_ROW_BYTES = 300  # About what Python takes for one that has no entries.


def pack(indices: Array, values: Array, shape: Array, type_number: int) -> Array:
    return np.array(list(map(serialised_tensor, (indices, values, shape), (_INT64, type_number, _INT64))), STRING)


def pack_each_row(indices: Array, values: Array, shape: Array, type_number: int) -> Array:
    """The indices are in order."""
    require_room(int(shape[0]) * _ROW_BYTES)
    rows = []
    for start, end in itertools.pairwise(np.searchsorted(indices[:, 0], np.arange(shape[0] + 1))):
        check_time()
        rows.append(pack(indices[start:end, 1:], values[start:end], shape[1:], type_number))
    return np.array(rows, STRING).reshape(-1, 3)


def _unpacked(parts: Array, type_number: int) -> tuple[Array, Array, Array]:
    if not all(isinstance(each, bytes) for each in parts):
        raise InvalidInputError("it is given objects that are not the parts of a sparse tensor.")
    indices, values, shape = map(parsed_tensor, parts, (_INT64, type_number, _INT64))
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (values.size, shape.size):
        found = f"{list(indices.shape)}, {list(values.shape)} and {list(shape.shape)}"
        raise InvalidInputError(f"the parts have shapes {found}, but need [entries, rank], [entries] and [rank].")
    return indices, values, shape


def unpack(packed: Array, type_number: int) -> tuple[Array, Array, Array]:
    """One tensor, whose outer axes are those of `packed`, and whose other sizes are the largest of any."""
    tensors, total = [], 0
    for each in packed.reshape(-1, 3):
        check_time()
        tensors.append(_unpacked(each, type_number))
        require_room(total := total + sum(part.nbytes for part in tensors[-1]))  # A few bytes may stand for any size.
    indices, values, shapes = zip(*tensors)
    if len(ranks := {each.size for each in shapes}) > 1:
        raise InvalidInputError(f"the sparse tensors have ranks {sorted(ranks)}, but they must all have the same.")
    places = np.array(list(np.ndindex(packed.shape[:-1])), INT64).repeat(list(map(len, values)), 0)
    shape = np.array([*packed.shape[:-1], *np.max(shapes, 0)], INT64)
    return np.hstack([places, np.concatenate(indices)]), np.concatenate(values), shape

"""Ragged tensors as host objects, so that each can be one element of a tensor or one item of a list."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import OBJECT_BYTES, reserve
from opweave.ir.containers import HostObject, ObjectType, kind_of
from opweave.ir.dtypes import INT64, STRING, Array, DType
from opweave.ir.objects import boxed, expect


@dataclass(frozen=True, eq=False)
class PackedRows(HostObject):
    values: Array
    nested: tuple[Array, ...]  # The splits of each level, outermost first.

    @property
    def type(self) -> ObjectType:
        return ObjectType("ragged tensor", (kind_of(self.values),))

    def count(self) -> int:
        return len(self.nested[0]) - 1 if self.nested else len(self.values)

    def row(self, at: int) -> PackedRows:
        if not self.nested:
            return PackedRows(self.values[at, ...], ())
        (start, end), inner = self.nested[0][at : at + 2], []
        for splits in self.nested[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return PackedRows(self.values[start:end], tuple(inner))


def pack(values: Array, *nested: Array) -> Array:
    return boxed(PackedRows(values.copy(), tuple(each.copy() for each in nested)))


def pack_each_row(values: Array, *nested: Array) -> Array:
    whole = pack(values, *nested).item()
    reserve(whole.count() * OBJECT_BYTES)
    return np.fromiter(map(whole.row, range(whole.count())), STRING)


def _splits(lengths: Any) -> Array:
    return np.fromiter(itertools.accumulate(lengths, initial=0), INT64)


def unpack(packed: Any, levels: int, dtype: DType) -> tuple[Array, ...]:
    """The splits and the values of one tensor with `levels`, whose outer axes are those of `packed`."""
    shape = (packed := boxed(packed)).shape
    items = [expect(each, PackedRows, "a ragged tensor") for each in packed.flat]
    inner = max(levels - len(shape), 0)
    if any(len(each.nested) != inner for each in items) or len(shape) > max(levels, 1):
        raise InvalidInputError(f"the ragged tensors and their {len(shape)} outer axes must make {levels} levels.")
    if not shape:
        return *items[0].nested, items[0].values
    parts = [each.values if levels else each.values[None] for each in items]
    if len({(each.ndim, each.shape[1:]) for each in parts}) > 1 or not all(each.ndim for each in parts):
        raise InvalidInputError("the values of the ragged tensors must have a first axis, and differ on no other.")
    nested = [np.arange(math.prod(shape[:at]) + 1) * shape[at] for at in range(1, len(shape))]
    nested += [_splits(each.count() for each in items)] * bool(levels)
    nested += [_splits(size for each in items for size in np.diff(each.nested[at])) for at in range(inner)]
    return *nested, np.concatenate(parts) if parts else np.empty(0, dtype)

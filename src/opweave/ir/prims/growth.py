"""Tensors that grow along one axis from run to run, within memory that has room to spare."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import OutOfMemoryError
from opweave.ir import dims
from opweave.ir.budget import reserve
from opweave.ir.device_arrays import Growing
from opweave.ir.dims import Dim, Symbol
from opweave.ir.dtypes import Array
from opweave.ir.primitive import Primitive, Requirement
from opweave.ir.prims.state import Stateful
from opweave.ir.types import TensorType

MIN_SPARE = 32


@dataclass(frozen=True)
class MakeRoom(Stateful):
    """Takes new lengths, and a tensor for each. Gives their memories, then the tensors as they are going to be."""

    axes: tuple[int, ...]
    results: tuple[TensorType, ...]
    capacities: tuple[Symbol, ...]

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.capacities

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def access(self, resources: dict[str, Array], lengths: Array, *tensors: Any) -> list[Any]:
        grown = list(map(_lengthened, tensors, self.axes, lengths.tolist()))
        return [*(each.memory for each in grown), *grown]


def _lengthened(old: Array | Growing, axis: int, length: int) -> Growing:
    """What `old` holds is never changed, so a run that fails loses nothing."""
    if isinstance(old, Growing) and old.axis == axis and length <= old.memory.shape[axis]:
        return Growing(old.memory, axis, length)
    shape = (*old.shape[:axis], length + length // 2 + MIN_SPARE, *old.shape[axis + 1 :])
    reserve(math.prod(shape) * old.dtype.itemsize)
    try:
        memory = np.empty(shape, old.dtype)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"there is no memory for a carried tensor of shape {list(shape)}.") from None
    Growing(memory, axis, old.shape[axis]).view[...] = old.view if isinstance(old, Growing) else old
    return Growing(memory, axis, length)


@dataclass(frozen=True)
class WriteInto(Primitive):
    """Writes a part into the very memory that `MakeRoom` gave, beyond all that has been read of it."""

    axis: int
    start: Dim

    has_effect = True

    def infer(self, memory: TensorType, part: TensorType) -> TensorType:
        return memory

    def requirements(self, memory: TensorType, part: TensorType) -> Iterator[Requirement]:
        end = self.start + part.shape[self.axis]
        yield Requirement(dims.at_most(end, memory.shape[self.axis]), "there is no room for {} items.", (end,))

    def reference(self, memory: Array, part: Array) -> Array:
        memory.swapaxes(0, self.axis)[self.start : self.start + part.shape[self.axis]] = part.swapaxes(0, self.axis)
        return memory

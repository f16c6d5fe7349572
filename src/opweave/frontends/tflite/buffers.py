"""The data of constants, and the memory that tensors take beyond the file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from opweave.errors import InvalidModelError, OutOfMemoryError
from opweave.frontends.flatbuffer import Table, span
from opweave.frontends.tflite.sparse import densified
from opweave.ir.dtypes import BOOL, STRING, SUB_BYTE_INTEGERS, Array, DType
from opweave.ir.types import TensorType
from opweave.limits import excess, memory_excess

MAX_UNSTORED_BYTES = 1 << 31


class Unstored:
    """Adds up arrays whose size the file's own does not bound, such as variables and sparse constants."""

    def __init__(self) -> None:
        self._total = 0

    def admit(self, shape: tuple[int, ...], dtype: DType) -> None:
        if min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) * dtype.itemsize > MAX_UNSTORED_BYTES:
            raise InvalidModelError(f"its shape is {list(shape)}, but it must have known sizes and take at most 2 GiB.")
        self._total += (size := math.prod(shape) * dtype.itemsize)
        if cause := excess(size) or memory_excess(self._total):
            raise OutOfMemoryError(cause)


class Buffers:
    """Those of one file. Many tensors may share one, which is then unpacked once."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables, self.unstored = tables, Unstored()
        self._values: dict[tuple[int, int, DType], Array] = {}

    def raw(self, index: int) -> memoryview:
        buffer = self.tables[index]
        offset, size = buffer.scalar(1, "uint64"), buffer.scalar(2, "uint64")
        return span(buffer.content, offset, size, buffer.what) if offset > 1 else buffer.bytes(0)

    def constant(self, index: int, dtype: DType, shape: tuple[int, ...], sparsity: Table | None) -> Array:
        raw = self.raw(index)
        if min(shape, default=0) < 0:
            raise InvalidModelError(f"its shape is {list(shape)}, but no size of a constant may be negative.")
        # By address, because the converter gives equal buffers one offset.
        if (key := (np.frombuffer(raw, np.uint8).ctypes.data, len(raw), dtype)) not in self._values:
            self.tables[index].spend(len(raw))
            self._values[key] = _strings(raw) if dtype == STRING else _numbers(raw, dtype)
        values = self._values[key]
        if sparsity or 0 in shape:
            self.unstored.admit(shape, dtype)
        if sparsity:
            return densified(values, shape, sparsity)
        if values.size < math.prod(shape):
            raise InvalidModelError(f"its {len(raw)} bytes are too few for a {TensorType(dtype, shape)}.")
        return values[: math.prod(shape)].reshape(shape)


def _numbers(raw: memoryview, dtype: DType) -> Array:
    if dtype not in SUB_BYTE_INTEGERS:
        values = np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)
        return values.view(np.uint8) != 0 if dtype == BOOL else values
    bits = ml_dtypes.iinfo(dtype).bits  # The first element has the lowest bits of a byte.
    fields = np.frombuffer(raw, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (fields & (1 << bits) - 1).ravel().view(dtype)


def _strings(raw: memoryview) -> Array:
    """A count, the offset of each string and of the end, then the text."""
    count = int.from_bytes(span(raw, 0, 4, "its count of strings"), "little")
    offsets = np.frombuffer(span(raw, 4, 4 * count + 4, "its table of strings"), "<u4").tolist()
    if offsets != sorted(offsets):
        raise InvalidModelError("it is damaged: the offsets of its strings must not decrease.")
    return np.array([bytes(span(raw, a, b - a, "a string")) for a, b in itertools.pairwise(offsets)], STRING)

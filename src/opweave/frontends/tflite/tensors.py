"""The tensors of a subgraph: their types and their quantisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opweave.errors import InvalidModelError, OpweaveError, UnsupportedError, quoted
from opweave.frontends.flatbuffer import Table
from opweave.frontends.tflite.buffers import Buffers
from opweave.frontends.tflite.encodings import Encoding
from opweave.ir.dtypes import (
    FLOAT32,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    STRING,
    Array,
    DType,
    dtype_name,
    dtype_named,
    extremes,
)
from opweave.ir.graph import limit_rank

RESOURCE, VARIANT = 13, 14
_DTYPE_NAMES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    5: "string",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float64",
    11: "complex128",
    12: "uint64",
    15: "uint32",
    16: "uint16",
    17: "int4",
    18: "bfloat16",
    19: "int2",
    20: "uint4",
    21: "float8_e4m3fn",
    22: "float8_e5m2",
    -1: "uint4",  # Negative numbers are Circle's.
}
_LACKING = {
    14: "variant",
    -2: "GGML Q4_0",
    -3: "GGML Q4_1",
    -4: "GGML Q8_0",
    -5: "GGML Q8_1",
    -6: "MXFP4",
    -7: "MXINT8",
}


def tflite_dtype(code: int) -> DType:
    if code in _LACKING:
        raise UnsupportedError(f"the tensor type {_LACKING[code]} is not supported.")
    if code not in _DTYPE_NAMES:
        raise InvalidModelError(f"{code} is not the number of a tensor type.")
    return dtype_named(_DTYPE_NAMES[code])


@dataclass(frozen=True, eq=False)
class Tensor:
    """What the file says of a tensor. The shape of one that is computed may be out of date."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...] | None  # None for an open size or rank.
    example_shape: tuple[int, ...]  # With a size, usually 1, in each open place.
    encoding: Encoding | None
    data: Array | None
    is_variable: bool
    is_resource: bool
    was_sparse: bool = False
    refusal: str = ""  # Why a model that uses it cannot run. The other fields then mean nothing.


def item(items: Sequence[object], index: int, what: str) -> int:
    """The index, checked."""
    if not 0 <= index < len(items):
        raise InvalidModelError(f"it refers to {what} {index}, but there are only {len(items)}.")
    return index


class TensorReader:
    def __init__(self, subgraph: Table, buffers: Buffers, *, is_circle: bool, has_flex: bool) -> None:
        self._has_flex = has_flex  # Only TensorFlow's own operators make variants, which are objects as strings are.
        self._tables, self._buffers, self._is_circle = subgraph.tables(0, "tensor"), buffers, is_circle
        # Only files that ever say has_rank can tell a scalar from a tensor of unknown rank.
        self._says_ranks = any(table.has(8) for table in self._tables)

    def read_all(self) -> list[Tensor]:
        return list(map(self._tensor_or_refusal, self._tables))

    def _tensor_or_refusal(self, table: Table) -> Tensor:
        name = table.string(3)
        try:
            return self._tensor(table)
        except UnsupportedError as error:
            # It may be unused, or belong to an unsupported operator, which is the better thing to report.
            return Tensor(name, INT32, None, (), None, None, False, False, refusal=f"tensor {quoted(name)}: {error}")
        except OpweaveError as error:
            raise type(error)(f"tensor {quoted(name)}: {error}") from None

    def _tensor(self, table: Table) -> Tensor:
        code, example, signature = table.scalar(1, "int8"), table.integers(0), table.integers(7)
        dtype = INT32 if code == RESOURCE else STRING if code == VARIANT and self._has_flex else tflite_dtype(code)
        if table.scalar(10, "uint8" if self._is_circle else "uint32"):
            raise UnsupportedError("its data is compressed or lies in another file. Convert the model without that.")
        limit_rank(len(example))
        sizes = signature if len(signature) == len(example) else example
        has_rank = example or table.scalar(8, "bool") or not self._says_ranks
        shape = tuple(None if min(size, fixed) < 0 else fixed for size, fixed in zip(sizes, example))
        data, is_variable = self._data(table), table.scalar(5, "bool", False)
        encoding = self._encoding(table.table(4), dtype, example) if dtype in INTEGERS else None
        known_shape = shape if has_rank else None
        flags = is_variable, code == RESOURCE, table.has(6)
        return Tensor(table.string(3), dtype, known_shape, example, encoding, data, *flags)

    def _data(self, table: Table) -> Array | None:
        code, index = table.scalar(1, "int8"), table.scalar(2, "uint32")
        if not (index or self._buffers.tables):
            return None
        raw, sparsity = self._buffers.raw(item(self._buffers.tables, index, "buffer")), table.table(6)
        # A sparse constant that is all zeros stores no values.
        if not (len(raw) or (sparsity and index)) or code == RESOURCE:
            return None
        return self._buffers.constant(index, tflite_dtype(code), table.integers(0), sparsity)

    def _encoding(self, table: Table | None, dtype: DType, shape: tuple[int, ...]) -> Encoding | None:
        if table is None:
            return None
        kind, details = table.scalar(4, "uint8"), table.table(5)
        if details and kind == (3 if self._is_circle else 2):
            return self._blockwise(details, dtype, shape)
        if kind > 1:
            raise UnsupportedError("it has a kind of quantisation other than per tensor, per axis or by blocks.")
        scales, zero_points, axis = table.vector(2, "float32"), table.vector(3, "int64"), table.scalar(6, "int32")
        if not scales.any():  # Converters write a scale of 0 for plain integers.
            return None
        if zero_points.size not in (0, 1, scales.size):
            raise InvalidModelError(f"it has {scales.size} scales but {zero_points.size} zero points.")
        axis = 0 if len(shape) == 1 else axis  # TFLite Micro's biases name the axis of their weights.
        if scales.size > 1 and shape and not (0 <= axis < len(shape) and shape[axis] == scales.size):
            raise InvalidModelError(f"it has {scales.size} scales for axis {axis}, but its shape is {list(shape)}.")
        return _checked(Encoding(dtype, scales, np.resize(zero_points, scales.size), axis))

    def _blockwise(self, details: Table, dtype: DType, shape: tuple[int, ...]) -> Encoding:
        size = details.scalar(2, "int32")
        if details.integers(3) not in ((), (*(1,) * (len(shape) - 1), size)):
            raise UnsupportedError("its quantisation has blocks that span more than the last axis.")
        if min(shape, default=0) < 1 or size < 1 or shape[-1] % size:
            raise InvalidModelError(f"its shape is {list(shape)}, but it must end in a multiple of its block, {size}.")
        blocks = (*shape[:-1], shape[-1] // size)

        def parameters(index: int, kind: DType) -> Array:
            data = self._data(self._tables[item(self._tables, index, "tensor")])
            if data is None or data.size != math.prod(blocks) or data.dtype not in FLOATS | INTEGERS:
                raise InvalidModelError(f"tensor {index} must hold a number for each of its {list(blocks)} blocks.")
            self._buffers.unstored.admit(blocks, kind)
            return data.astype(kind).reshape(blocks)

        scales, zeros_at = parameters(details.scalar(0, "int32"), FLOAT32), details.scalar(1, "int32")
        zero_points = np.zeros(blocks, INT64) if zeros_at < 0 else parameters(zeros_at, INT64)
        return Encoding(dtype, scales, zero_points, len(shape) - 1, size)


def _checked(encoding: Encoding) -> Encoding:
    scales, zero_points, (least, most) = encoding.scales, encoding.zero_points, extremes(encoding.dtype)
    if (wrong := scales[~(np.isfinite(scales) & (scales >= 0))]).size:
        raise InvalidModelError(f"a scale is {wrong[0]}, but it must be finite and not negative.")
    if (wrong := zero_points[(zero_points < least) | (zero_points > min(most, 2**63 - 1))]).size:
        raise InvalidModelError(f"a zero point is {wrong[0]}, which {dtype_name(encoding.dtype)} cannot hold.")
    return encoding

"""ONNX's dtypes and stored tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from opweave.errors import InvalidModelError, OutOfMemoryError, UnsupportedError, quoted
from opweave.frontends.files import Files
from opweave.frontends.onnx.wire import text
from opweave.ir.dtypes import ALL, STRING, Array, DType, bit_width
from opweave.ir.graph import limit_rank
from opweave.ir.types import TensorType
from opweave.limits import excess


def onnx_dtype(code: int) -> DType:
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidModelError(f"{code} is not the number of an ONNX data type.") from None
    if dtype not in ALL:
        raise UnsupportedError(f"the data type {dtype} is not supported.")
    return dtype


def read_tensor(tensor: TensorProto, files: Files) -> Array:
    return TensorReader(files).dense(tensor)


@dataclass
class TensorReader:
    """Counts the memory that tensors take beyond the files, because many may unpack the same external bytes."""

    files: Files
    unpacked_bytes: int = 0

    def dense(self, tensor: TensorProto, raw: memoryview | None = None) -> Array:
        """`raw` stands in for the message's raw data. Whole-byte data is viewed, not copied."""
        with _naming("tensor", tensor):
            wanted = TensorType(dtype := onnx_dtype(tensor.data_type), shape := _shape(tensor.dims))
            count, bits = math.prod(shape), bit_width(dtype)
            if tensor.data_location == TensorProto.EXTERNAL:
                raw = _external_data(tensor, self.files, (count * bits + 7) // 8)
            if raw is not None and dtype != STRING and bits >= 8 and len(raw) == count * dtype.itemsize > 0:
                return np.frombuffer(raw, dtype).reshape(shape)
            if raw is not None:
                self._reserve(len(raw) * max(8 // bits, 1))
                tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(raw))
            try:
                return numpy_helper.to_array(tensor).astype(dtype, copy=False)
            except (ValueError, TypeError, OverflowError) as error:
                raise InvalidModelError(f"its data does not make a {wanted} ({error}).") from None

    def sparse(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.dense(sparse.values), self.dense(sparse.indices)
        with _naming("sparse tensor", sparse.values):
            count = math.prod(shape := _shape(sparse.dims))
            places = ((values.size,), (values.size, len(shape)))
            if values.ndim != 1 or indices.shape not in places or indices.dtype.kind not in "iu":
                found = " and ".join(str(TensorType(each.dtype, each.shape)) for each in (values, indices))
                raise InvalidModelError(f"it is malformed: values and indices of {found} do not suit {list(shape)}.")
            self._reserve(count * values.itemsize)
            try:
                dense = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
                if values.size:
                    flat = np.ravel_multi_index(np.atleast_2d(indices.T), shape if indices.ndim == 2 else (count,))
                    dense.reshape(-1)[flat] = values
            except (ValueError, TypeError) as error:
                raise InvalidModelError(f"it is malformed ({error}).") from None
            return dense

    def _reserve(self, byte_count: int) -> None:
        if cause := excess(byte_count, lambda: self.unpacked_bytes):
            raise OutOfMemoryError(cause)
        self.unpacked_bytes += byte_count


@contextlib.contextmanager
def _naming(kind: str, tensor: TensorProto) -> Iterator[None]:
    try:
        yield
    except (InvalidModelError, OutOfMemoryError, MemoryError) as error:
        raised = InvalidModelError if isinstance(error, InvalidModelError) else OutOfMemoryError
        raise raised(f"{kind} {quoted(text(tensor.name))}: {error}") from None


def _shape(sizes: Sequence[int]) -> tuple[int, ...]:
    limit_rank(len(sizes))
    if min(sizes, default=0) < 0:
        raise InvalidModelError(f"its shape is {list(sizes)}, but no size may be negative.")
    return tuple(sizes)


def _external_data(tensor: TensorProto, files: Files, whole_length: int) -> memoryview:
    fields = {entry.key: text(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    numbers = [fields.get(key) or "0" for key in ("offset", "length")]
    if not location or not all(number.isdecimal() and len(number) < 100 for number in numbers):
        raise InvalidModelError(f"external data needs a location, and whole numbers for offset and length: {fields}.")
    offset, length = map(int, numbers)
    content = files.beside(location)
    if offset + length > len(content):
        raise InvalidModelError(
            f"its data ends at byte {offset + length} of {quoted(location)}, which is truncated at {len(content)}."
        )
    return content[offset : offset + (length or whole_length)]

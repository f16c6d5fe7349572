"""ONNX's dtypes and stored tensors."""

from __future__ import annotations

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.files import Files
from opweave.ir.dtypes import ALL, STRING, Array, DType, bit_width
from opweave.ir.types import TensorType


def onnx_dtype(code: int) -> DType:
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidModelError(f"{code} is not the number of an ONNX data type.") from None
    if dtype not in ALL:
        raise UnsupportedError(f"the data type {dtype} is not supported.")
    return dtype


def read_tensor(tensor: TensorProto, files: Files, raw: memoryview | None = None) -> Array:
    """`raw` stands in for the message's raw data. Whole-byte data is viewed, not copied."""
    try:
        dtype, shape = onnx_dtype(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise InvalidModelError(f"its shape is {list(shape)}, but no size may be negative.")
        bits = bit_width(dtype)
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = _external_data(tensor, files, math.ceil(math.prod(shape) * bits / 8))
        if raw is not None and dtype != STRING and bits >= 8 and len(raw) == math.prod(shape) * dtype.itemsize > 0:
            return np.frombuffer(raw, dtype).reshape(shape)
        if raw is not None:
            tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(raw), name=tensor.name)
        try:
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
        except (ValueError, TypeError) as error:
            raise InvalidModelError(f"its data does not make a {TensorType(dtype, shape)} ({error}).") from None
    except InvalidModelError as error:
        raise InvalidModelError(f"tensor {quoted(str(tensor.name))}: {error}") from None


def read_sparse_tensor(sparse: SparseTensorProto, files: Files) -> Array:
    values, indices = read_tensor(sparse.values, files), read_tensor(sparse.indices, files)
    try:
        dense = np.full(tuple(sparse.dims), "" if values.dtype == STRING else 0, values.dtype)
        where = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.reshape(-1)[where] = values
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise InvalidModelError(f"sparse tensor {quoted(str(sparse.values.name))} is malformed ({error}).") from None
    return dense


def _external_data(tensor: TensorProto, files: Files, whole_length: int) -> memoryview:
    fields = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = fields.get("location", "")
    numbers = [fields.get(key) or "0" for key in ("offset", "length")]
    if not location or not all(number.isdecimal() for number in numbers):
        raise InvalidModelError(f"external data needs a location, and whole numbers for offset and length: {fields}.")
    offset, length = map(int, numbers)
    content = files.beside(location)
    if offset + length > len(content):
        raise InvalidModelError(
            f"its data ends at byte {offset + length} of {quoted(location)}, which is truncated at {len(content)}."
        )
    return content[offset : offset + (length or whole_length)]

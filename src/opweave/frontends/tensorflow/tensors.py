"""TensorFlow's types, shapes and stored tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np

from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.tensorflow.messages import Message, enum_numbers
from opweave.frontends.tensorflow.wire import varints
from opweave.ir.dtypes import ALL, COMPLEX, FLOATS, STRING, Array, DType, dtype_name, dtype_named
from opweave.ir.types import format_shape
from opweave.limits import excess

RESOURCE, VARIANT = "resource", "variant"
DataType: TypeAlias = DType | str  # One of the two names above, where it is no tensor of ours.
DeclaredShape: TypeAlias = tuple[int | None, ...] | None

_MAX_RANK, _MAX_ELEMENTS = 64, 1 << 58  # NumPy counts the other sizes even where one is 0.
_REFERENCE_OFFSET = 100
_RENAMED = {"float": "float32", "double": "float64", "half": "float16"}
_FIELDS = {"float32": "float_val", "float64": "double_val", "complex64": "scomplex_val", "complex128": "dcomplex_val"}
_FIELDS |= {"int64": "int64_val", "uint32": "uint32_val", "uint64": "uint64_val", "bool": "bool_val"}
_FIELDS |= {"float16": "half_val", "bfloat16": "half_val", "string": "string_val"}

TYPE_NAMES = {number: name[3:].lower() for name, number in enum_numbers("DataType").items()}


def _data_type(name: str) -> DataType | None:
    """Quantised types are their plain integers."""
    name = _RENAMED.get(name, name).removeprefix("q")
    return name if name in (RESOURCE, VARIANT) else dtype_named(name) if name in map(dtype_name, ALL) else None


_DATA_TYPES = {number: found for number, name in TYPE_NAMES.items() if (found := _data_type(name)) is not None}


def data_type(number: int) -> DataType:
    if (found := _DATA_TYPES.get(number - _REFERENCE_OFFSET if number > _REFERENCE_OFFSET else number)) is None:
        raise InvalidModelError(f"it has the data type {number}, which TensorFlow does not define.")
    return found


def declared_shape(shape: Message) -> DeclaredShape:
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def can_be_array(sizes: Sequence[int]) -> bool:
    return len(sizes) <= _MAX_RANK and math.prod(filter(None, sizes)) <= _MAX_ELEMENTS


def stored_shape(shape: Message) -> tuple[int, ...]:
    sizes = tuple(dim.size for dim in shape.dim)
    if shape.unknown_rank or min(sizes, default=0) < 0:
        raise InvalidModelError(f"a stored tensor has shape {format_shape(sizes)}, but its sizes must all be known.")
    if not can_be_array(sizes):
        raise InvalidModelError(f"a stored tensor has shape {format_shape(sizes):.200}, which no array can have.")
    return sizes


def require_room(size: int, other_bytes: int = 0) -> None:
    """For what Python is about to allocate. Whoever knows the node turns the error into an `OutOfMemoryError`."""
    if cause := excess(size, lambda: other_bytes):
        raise MemoryError(cause)


def stored_bytes(tensor: Message) -> int:
    dtype = data_type(tensor.dtype)
    return 0 if isinstance(dtype, str) else math.prod(stored_shape(tensor.tensor_shape)) * dtype.itemsize


def stored_array(tensor: Message) -> Array:
    """The contents of a `TensorProto`."""
    dtype, shape = data_type(tensor.dtype), stored_shape(tensor.tensor_shape)
    if isinstance(dtype, str):
        raise UnsupportedError(f"it stores a tensor of type {dtype}, which only TensorFlow's own process can read.")
    count = math.prod(shape)
    require_room(count * dtype.itemsize)  # A file may give one value for a tensor of any size.
    if content := tensor.tensor_content:
        flat = _packed_strings(content, count) if dtype == STRING else from_bytes(content, dtype, count)
        return flat.reshape(shape)
    listed = _listed_values(tensor, dtype)[:count]
    if len(listed) == count:
        return listed.reshape(shape)
    filled = np.full(count, listed[-1] if len(listed) else b"" if dtype == STRING else 0, dtype)  # The last repeats.
    if dtype == STRING and len(listed):
        filled.fill(listed[-1])  # `full` drops trailing NULs.
    filled[: len(listed)] = listed
    return filled.reshape(shape)


def from_bytes(content: bytes | memoryview, dtype: DType, count: int) -> Array:
    if len(content) != count * dtype.itemsize:
        raise InvalidModelError(f"a stored tensor has {len(content)} bytes for {count} values of {dtype_name(dtype)}.")
    return np.frombuffer(content, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(content, dtype)


def _listed_values(tensor: Message, dtype: DType) -> Array:
    if dtype in FLOATS and dtype.name not in _FIELDS:
        return np.frombuffer(tensor.float8_val, dtype)
    field = _FIELDS.get(dtype_name(dtype), "int_val")
    values = list(getattr(tensor, field))
    if field == "half_val":
        return np.array(values, np.int64).astype(np.uint16).view(dtype)
    if dtype in COMPLEX:
        return np.array(values[: len(values) // 2 * 2], ml_dtypes.finfo(dtype).dtype).view(dtype)
    return np.array(values, np.int64).astype(dtype) if field == "int_val" else np.array(values, dtype)


def _packed_strings(content: bytes, count: int) -> Array:
    lengths, at = varints(content, count)
    return strings_from(content[at:], lengths)


def strings_from(content: bytes | memoryview, lengths: list[int]) -> Array:
    if sum(lengths) != len(content):
        raise InvalidModelError(
            f"stored strings have {len(content)} bytes, but their lengths add up to {sum(lengths)}."
        )
    return np.array([bytes(content[end - size : end]) for size, end in zip(lengths, np.cumsum(lengths))], STRING)

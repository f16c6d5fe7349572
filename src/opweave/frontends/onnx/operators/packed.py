"""Pack, Unpack and DequantizePacked."""

from __future__ import annotations

import math

from onnx import TensorProto

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import one_dim
from opweave.frontends.onnx.signatures import Ints, one_of, onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT8, UINT32, DType, dtype_name
from opweave.ir.graph import Value
from opweave.ops import bit_streams, gguf
from opweave.ops.bit_streams import Coding
from opweave.ops.shapes import as_size


def _dtype_among(name: str, dtype: DType, *allowed: DType) -> DType:
    if dtype not in allowed:
        raise InvalidModelError(f"{name} is {dtype_name(dtype)}, but it must be {' or '.join(map(str, allowed))}.")
    return dtype


def _coding(bits: int | None, radix: int | None, group_size: int | None) -> Coding:
    if bits is not None and radix is None and group_size is None:
        if not 1 <= bits <= 8:
            raise InvalidModelError(f"bits is {bits}, but it must be from 1 to 8.")
        return Coding(2**bits)
    if bits is not None or radix is None or group_size is None:
        raise InvalidModelError("it must have either bits, or both radix and group_size.")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise InvalidModelError(
            f"radix is {radix} and group_size {group_size}, but radix must be from 2 to 256, group_size at least 1, "
            "and radix ** group_size below 2 ** 63."
        )
    return Coding(radix, group_size)


@onnx_op("Pack", since=29)
def pack(
    x: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    output_type: int = TensorProto.UINT8,
) -> Value:
    _dtype_among("the input", x.dtype, UINT8)
    word = _dtype_among("output_type", onnx_dtype(output_type), UINT8, UINT32)
    words = bit_streams.pack(ops.move_axis(x, axis, -1), _coding(bits, radix, group_size), word)
    return ops.move_axis(words, -1, axis)


@onnx_op("Unpack", since=29)
def unpack(
    x: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Value:
    _dtype_among("the input", x.dtype, UINT8, UINT32)
    length = as_size(x.graph, one_dim(count, "count"))
    codes = bit_streams.unpack(ops.move_axis(x, axis, -1), _coding(bits, radix, group_size), length)
    return ops.move_axis(codes, -1, axis)


@onnx_op("DequantizePacked", since=29)
def dequantize_packed(x: Value, *, format: str, shape: Ints, output_dtype: int = TensorProto.FLOAT) -> Value:
    _dtype_among("the input", x.dtype, UINT8)
    dtype = _dtype_among("output_dtype", onnx_dtype(output_dtype), FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
    layout = gguf.FORMATS[one_of("format", format, [f"gguf:{name}" for name in gguf.FORMATS]).removeprefix("gguf:")]
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise InvalidModelError(
            f"shape is {list(shape)}, but no size may be negative and the last must be a multiple of {layout.elements}."
        )
    count = math.prod(shape) // layout.elements
    blocks = ops.reshape(ops.require_shape(x, (count * layout.size,), "the input"), (count, layout.size))
    return ops.reshape(ops.cast(layout.decode(blocks), dtype), shape)

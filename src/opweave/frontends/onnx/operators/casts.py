"""Conversions between dtypes."""

from __future__ import annotations

from onnx import TensorProto

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir.dtypes import BOOL, FLOAT64, FLOATS, STRING, SUB_BYTE_INTEGERS, TINY_FLOATS, UINT8, DType, dtype_name
from opweave.ir.graph import Value
from opweave.ops import quantization

POWERS_OF_TWO = onnx_dtype(TensorProto.FLOAT8E8M0)
SUB_BYTE = SUB_BYTE_INTEGERS | {dtype for dtype in TINY_FLOATS if not dtype.name.startswith("float8")}


def float_dtype(attribute: str, code: int) -> DType:
    dtype = onnx_dtype(code)
    if dtype not in FLOATS:
        raise InvalidModelError(f"{attribute} is {dtype_name(dtype)}, but it must be a float type.")
    return dtype


def at_least(x: Value, attribute: str, code: int) -> Value:
    """`x` for a computation in the precision that an attribute asks for, or better: `ops` never uses below float32."""
    return ops.cast(x, FLOAT64) if float_dtype(attribute, code) == FLOAT64 else x


def convert(x: Value, dtype: DType, saturate: int = 1) -> Value:
    if x.dtype == dtype:
        return x
    if STRING in (x.dtype, dtype) or dtype == POWERS_OF_TWO:
        raise UnsupportedError(f"casting {dtype_name(x.dtype)} to {dtype_name(dtype)} is not supported.")
    # Floats of fewer than 8 bits have no infinity or NaN to overflow to.
    if dtype in TINY_FLOATS and (saturate or dtype in SUB_BYTE):
        return quantization.saturate(x, dtype)
    return ops.cast(x, dtype)


@onnx_op("Cast", since=1, through=5)
def cast_by_name(x: Value, *, to: str) -> Value:
    if to.upper() not in list(TensorProto.DataType.keys()):
        raise InvalidModelError(f"to is {quoted(to)}, but it must name an ONNX data type, such as FLOAT or INT64.")
    return cast(x, to=TensorProto.DataType.Value(to.upper()))


@onnx_op("Cast", since=6)
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    one_of("round_mode", round_mode, ("up", "down", "nearest"))  # Only for float8e8m0, which `convert` refuses.
    return convert(x, onnx_dtype(to), saturate)


@onnx_op("CastLike", since=15)
def cast_like(x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    one_of("round_mode", round_mode, ("up", "down", "nearest"))
    return convert(x, target.dtype, saturate)


@onnx_op("BitCast", since=26)
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = onnx_dtype(to)
    if x.dtype != dtype and {x.dtype, dtype} & SUB_BYTE:
        raise UnsupportedError(f"reading {x.type} as {dtype_name(dtype)} is not supported: both need whole bytes.")
    x = ops.cast(x, UINT8) if x.dtype == BOOL else x
    return ops.cast(ops.bitcast(x, UINT8 if dtype == BOOL else dtype), dtype)

"""Each dtype in memory and in registers, and the conversions between dtypes.

In registers a bool is one bit, and a half float is a float32 that has been rounded. Half floats are converted with
integer operations, because LLVM would call helpers that are not there.
"""

from __future__ import annotations

from opweave.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALF_FLOATS,
    INTEGERS,
    SIGNED,
    SUB_BYTE_INTEGERS,
    UINT64,
    DType,
)
from opweave.ir.prims.elementwise import truncation_dtype
from opweave.providers.cpu.codegen.builder import Reg, Type

NATIVE_DTYPES = (INTEGERS - SUB_BYTE_INTEGERS) | HALF_FLOATS | {BOOL, FLOAT32, FLOAT64}
_EXPONENT_GAP = (127 - 15) << 23  # Between the biases of float32 and float16.


def memory_type(dtype: DType, lanes: int = 1) -> Type:
    return Type("float" if dtype == FLOAT32 else "double" if dtype == FLOAT64 else f"i{8 * dtype.itemsize}", lanes)


def register_type(dtype: DType, lanes: int = 1) -> Type:
    return Type("i1" if dtype == BOOL else "float" if dtype in HALF_FLOATS else memory_type(dtype).element, lanes)


def from_memory(stored: Reg, dtype: DType) -> Reg:
    if dtype == BOOL:
        return stored.differs(0)
    if dtype not in HALF_FLOATS:
        return stored
    f, bits = stored.function, stored.convert("zext", "i32")
    if dtype == BFLOAT16:
        return (bits << 16).convert("bitcast", "float")
    magnitude = bits & 0x7FFF
    denormal = (magnitude.convert("sitofp", "float") * 2.0**-24).convert("bitcast", "i32")
    normal = f.select(magnitude >= 0x7C00, magnitude << 13 | 0x7F800000, (magnitude << 13) + _EXPONENT_GAP)
    return (f.select(magnitude < 0x400, denormal, normal) | (bits & 0x8000) << 16).convert("bitcast", "float")


def to_memory(value: Reg, dtype: DType) -> Reg:
    if dtype == BOOL:
        return value.convert("zext", "i8")
    if dtype not in HALF_FLOATS:
        return value
    f, bits = value.function, value.convert("bitcast", "i32")
    is_nan = value.differs(value)
    if dtype == BFLOAT16:
        return f.select(is_nan, bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).convert("trunc", "i16")
    magnitude = bits & 0x7FFFFFFF
    normal = f.minimum((magnitude - _EXPONENT_GAP + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00)
    # Beside 0.5, float32's last place is float16's least denormal, so the addition does the rounding.
    denormal = (magnitude.convert("bitcast", "float") + 0.5).convert("bitcast", "i32") - 0x3F000000
    half = f.select(is_nan, 0x7E00, f.select(magnitude < _EXPONENT_GAP + (1 << 23), denormal, normal))
    return (half | (bits >> 16 & 0x8000)).convert("trunc", "i16")


def rounded(value: Reg, dtype: DType) -> Reg:
    return from_memory(to_memory(value, dtype), dtype) if dtype in HALF_FLOATS else value


def bitcast(value: Reg, source: DType, target: DType) -> Reg:
    return from_memory(to_memory(value, source).convert("bitcast", memory_type(target).element), target)


def cast(value: Reg, source: DType, target: DType) -> Reg:
    """As the `Cast` primitive defines it."""
    element = register_type(target).element
    if target == BOOL:
        return value.differs(0)
    if target in FLOATS:
        on_floats = "fpext" if target == FLOAT64 else "fptrunc"
        instruction = on_floats if source in FLOATS else "sitofp" if source in SIGNED else "uitofp"
        return rounded(value.convert(instruction, element), target)
    if source in FLOATS:
        source = truncation_dtype(target)
        f, limit = value.function, 2.0 ** (8 * source.itemsize - 1)
        if target == UINT64:
            value = f.select((value >= limit) & (value < 2 * limit), value - 2 * limit, value)
        value = f.select((value >= -limit) & (value < limit), value, -limit)
        value = value.convert("fptosi", register_type(source).element)
    is_narrowing = target.itemsize < source.itemsize
    return value.convert("trunc" if is_narrowing else "sext" if source in SIGNED else "zext", element)

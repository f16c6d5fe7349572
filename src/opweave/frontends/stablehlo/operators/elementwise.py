"""Functions of elements, and conversions."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.stablehlo.signatures import COMPOSITES, NodeContext, hlo_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import (
    BOOL,
    COMPLEX,
    FLOATS,
    INT32,
    INTEGERS,
    SIGNED,
    Array,
    DType,
    bit_width,
    dtype_named,
    extremes,
)
from opweave.ir.graph import Value
from opweave.ir.prims.movement import Broadcast, Reshape
from opweave.ops import arithmetic, bits, reinterpretation
from opweave.ops.combining import total_order_key
from opweave.ops.reinterpretation import imaginary_part, real_part

_MAX_STRIDE = 1 << 10  # A greater multiple of a size is more likely a hash than part of a shape.
UNARY: dict[str, Callable[[Value], Value]] = {
    "ceil": ops.ceil,
    "cosine": ops.cos,
    "exponential": ops.exp,
    "exponential_minus_one": ops.expm1,
    "floor": ops.floor,
    "is_finite": ops.is_finite,
    "log": ops.log,
    "log_plus_one": ops.log1p,
    "logistic": arithmetic.logistic,
    "negate": operator.neg,
    "not": operator.invert,
    "round_nearest_afz": ops.round_half_away,
    "round_nearest_even": ops.round_half_even,
    "rsqrt": arithmetic.inverse_sqrt,
    "sine": ops.sin,
    "sqrt": ops.sqrt,
    "tan": ops.tan,
    "tanh": ops.tanh,
}
for name, unary in UNARY.items():
    hlo_op(name, 1, 2)(unary)  # The second version adds a wanted accuracy, and ours is the best there is.

BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "and": operator.and_,
    "complex": reinterpretation.from_parts,
    "or": operator.or_,
    "power": ops.power,
    "shift_left": ops.shift_left,
    "subtract": operator.sub,
    "xor": operator.xor,
}
for name, binary in BINARY.items():
    hlo_op(name)(binary)


def _of_reals(function: Callable[[Value], Value]) -> Callable[[Value], Value | None]:
    return lambda x: function(x) if x.dtype in FLOATS else None


for name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh"):
    COMPOSITES[f"chlo.{name}"] = _of_reals(getattr(ops, name))


@hlo_op("add")
def add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == BOOL else a + b


@hlo_op("multiply")
def multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else a * b


def _wrapped(x: Value) -> Value:
    """Sums and products of open sizes are kept as whole numbers, so int32 ones must wrap before any other use."""

    def within_int32(dim: Dim) -> Dim:
        low, high = dims.bounds(dim)
        if low >= -(2**31) and high < 2**31:
            return dim
        if any(len(factors) > 1 or abs(scale) > _MAX_STRIDE for factors, scale in dims.terms_of(dim).items()):
            return (dim + 2**31) % 2**32 - 2**31
        # This may be part of a shape, which wrapping would hide.
        x.graph.require(dims.equal((dim + 2**31) // 2**32, 0), "a size is {}, but it must fit in int32.", dim)
        return dim

    if x.dtype != INT32 or x.constant is not None or x.symbolic is None:
        return x
    return x.graph.from_dims(np.frompyfunc(within_int32, 1, 1)(x.symbolic), INT32)


def _by_any_integer(divide: Callable[[Value, Value], Value], a: Value, b: Value, by_zero: Value | int) -> Value:
    a, b = _wrapped(a), _wrapped(b)
    if a.dtype not in INTEGERS or (b.constant is not None and b.constant.all()):
        return divide(a, b)
    return ops.where(ops.equal(b, 0), by_zero, divide(a, ops.where(ops.equal(b, 0), 1, b)))


@hlo_op("divide")
def divide(a: Value, b: Value) -> Value:
    """As in XLA, an integer over zero has all its bits set."""
    return _by_any_integer(operator.truediv, a, b, -1 if a.dtype not in INTEGERS - SIGNED else extremes(a.dtype)[1])


@hlo_op("remainder")
def remainder(a: Value, b: Value) -> Value:
    return _by_any_integer(ops.remainder, a, b, a)


def _is_less(a: Value, b: Value) -> Value:
    """Complex numbers go by their real parts first."""
    if a.dtype not in COMPLEX:
        return a < b
    return (real_part(a) < real_part(b)) | (
        ops.equal(real_part(a), real_part(b)) & (imaginary_part(a) < imaginary_part(b))
    )


def _known_elements(x: Value) -> Array | None:
    while isinstance(x.op, Broadcast | Reshape):
        x = x.operands[0]
    return x.constant


def _extreme(a: Value, b: Value, *, greatest: bool) -> Value:
    """0 counts as greater than -0."""
    result = (ops.maximum if greatest else ops.minimum)(_wrapped(a), _wrapped(b))
    known = [each for each in map(_known_elements, (a, b)) if each is not None]
    if a.dtype not in FLOATS or any(each.all() for each in known):
        return result
    if greatest and any(not any(each.tobytes()) for each in known):
        return result + 0.0  # This turns -0 into 0, and is all that a ReLU needs.
    a, b = ops.widen(a), ops.widen(b)
    merged = (operator.and_ if greatest else operator.or_)(_as(a, "uint"), _as(b, "uint"))
    return ops.where(ops.equal(a, b), ops.cast(ops.bitcast(merged, a.dtype), result.dtype), result)


@hlo_op("maximum")
def maximum(a: Value, b: Value) -> Value:
    return ops.where(_is_less(a, b), b, a) if a.dtype in COMPLEX else _extreme(a, b, greatest=True)


@hlo_op("minimum")
def minimum(a: Value, b: Value) -> Value:
    return ops.where(_is_less(b, a), b, a) if a.dtype in COMPLEX else _extreme(a, b, greatest=False)


@hlo_op("clamp")
def clamp(low: Value, x: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


@hlo_op("compare")
def compare(a: Value, b: Value, *, compare_type: str, comparison_direction: str) -> Value:
    a, b = map(total_order_key, (a, b)) if compare_type == "TOTALORDER" else map(_wrapped, (a, b))
    if comparison_direction in ("EQ", "NE"):
        return ops.equal(a, b) if comparison_direction == "EQ" else ops.logical_not(ops.equal(a, b))
    a, b = (a, b) if comparison_direction in ("LT", "LE") else (b, a)
    if comparison_direction in ("LT", "GT"):
        return _is_less(a, b)
    return _is_less(a, b) | ops.equal(a, b) if a.dtype in COMPLEX else a <= b


@hlo_op("select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    return ops.where(condition, if_true, if_false)


@hlo_op("abs")
def absolute(x: Value) -> Value:
    return reinterpretation.magnitude(x) if x.dtype in COMPLEX else ops.absolute(_wrapped(x))


@hlo_op("sign")
def sign(x: Value) -> Value:
    return arithmetic.direction(x) if x.dtype in COMPLEX else ops.sign(_wrapped(x))


@hlo_op("real")
def real(x: Value) -> Value:
    return real_part(x) if x.dtype in COMPLEX else x


@hlo_op("imag")
def imaginary(x: Value) -> Value:
    return imaginary_part(x) if x.dtype in COMPLEX else ops.full_like(x, 0)


@hlo_op("atan2")
def atan2(y: Value, x: Value) -> Value:
    return -1j * ops.log((x + 1j * y) / ops.sqrt(x * x + y * y)) if y.dtype in COMPLEX else ops.atan2(y, x)


@hlo_op("cbrt", 1, 2)
def cube_root(x: Value) -> Value:
    return arithmetic.cube_root(x)


def _as(x: Value, kind: str) -> Value:
    return ops.bitcast(x, dtype_named(f"{kind}{bit_width(x.dtype)}"))


@hlo_op("shift_right_arithmetic")
def shift_right_arithmetic(x: Value, count: Value) -> Value:
    return ops.bitcast(ops.shift_right(_as(x, "int"), _as(count, "int")), x.dtype)


@hlo_op("shift_right_logical")
def shift_right_logical(x: Value, count: Value) -> Value:
    return ops.bitcast(ops.shift_right(_as(x, "uint"), _as(count, "uint")), x.dtype)


@hlo_op("popcnt")
def population_count(x: Value) -> Value:
    return ops.cast(bits.count_ones(x), x.dtype)


@hlo_op("count_leading_zeros")
def count_leading_zeros(x: Value) -> Value:
    return ops.cast(bits.count_leading_zeros(_as(x, "uint")), x.dtype)


def converted(x: Value, dtype: DType) -> Value:
    """As in XLA, floats saturate on their way to integers, and NaN becomes 0."""
    x = real_part(x) if x.dtype in COMPLEX and dtype not in COMPLEX | {BOOL} else x
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return ops.cast(x if dtype == x.dtype else _wrapped(x), dtype)
    x, (low, high) = ops.widen(x), extremes(dtype)
    inside = ops.cast(ops.where(ops.is_nan(x), 0, ops.maximum(x, float(low))), dtype)
    return ops.where(x >= float(high), x.graph.constant(high, dtype), inside)


@hlo_op("convert")
def convert(x: Value, *, node: NodeContext) -> Value:
    return converted(x, node.dtype)


@hlo_op("bitcast_convert")
def bitcast_convert(x: Value, *, node: NodeContext) -> Value:
    return reinterpretation.reinterpret(x, node.dtype)


@hlo_op("reduce_precision")
def reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    if exponent_bits < 1 or mantissa_bits < 0:
        found = f"exponent_bits is {exponent_bits} and mantissa_bits {mantissa_bits}"
        raise InvalidModelError(f"{found}, but they must be at least 1 and 0.")
    return bits.with_precision(x, exponent_bits, mantissa_bits)

"""Linear quantisation: real = (stored - zero point) * scale. Scales and zero points broadcast against the data."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from opweave import ops
from opweave.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    UINT8,
    DType,
    compute_dtype,
    extremes,
)
from opweave.ir.graph import Value, apply
from opweave.ir.prims.control import Composite
from opweave.ir.types import TensorType
from opweave.ops import fixed_point


def _float_that_holds(integers: DType) -> DType:
    return FLOAT32 if integers.itemsize <= 2 else FLOAT64


def uncontracted(product: Value) -> Value:
    """A product above -2 ** 100, kept out of a fused multiply-add, which could change the integer that it leads to."""
    return ops.maximum(product, -(2.0**100))


def saturate(x: Value, dtype: DType) -> Value:
    """Cast to a float type or to integers of up to 32 bits. What is out of range becomes the nearest finite value."""
    if dtype in INTEGERS:
        x, (least, most) = ops.cast(x, _float_that_holds(dtype)), extremes(dtype)
        # NaN becomes the least, as in ONNX Runtime and onnx.reference.
        return ops.cast(ops.where(x > least, ops.minimum(x, most), least), dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    return ops.cast(ops.clip(ops.widen(x) if x.dtype in FLOATS else ops.cast(x, FLOAT32), -largest, largest), dtype)


def _float_beside_same_powers(x: Value) -> Value:
    """`x` as a float that lies on the same side as `x` of every number with few significant bits."""
    if x.dtype in FLOATS:
        return ops.widen(x)
    if x.dtype.itemsize == 8:  # The 11 bits for which float64 may have no room become one.
        spare = x.graph.constant(0x7FF, x.dtype)
        x = ops.where(ops.absolute(ops.cast(x, FLOAT64)) < 2.0**53, x, (x | (x & spare) + spare) & ~spare)
    return ops.cast(x, _float_that_holds(x.dtype))


def biased_exponent(x: Value, rounding: str, *, saturating: bool) -> Value:
    """The uint8 n for which 2 ** (n - 127) is |x| rounded "up", "down" or to the "nearest"; 255 stands for NaN."""
    size = ops.absolute(_float_beside_same_powers(x))
    least, most, info = 2.0**-127, 2.0**127, ml_dtypes.finfo(size.dtype)
    unit = 1 << info.nmant  # One step of the exponent.
    carry = {"up": unit - 1, "nearest": unit // 2, "down": 0}[rounding]
    bits = ops.bitcast(ops.clip(size, least, most), INT32 if size.dtype == FLOAT32 else INT64)
    # The least power is a denormal float32, whose bits need doubling and an exponent of 0 to round like the rest.
    bits = ops.where(bits < unit, 2 * bits - unit, bits)
    is_valid = ~ops.is_nan(size) if saturating else (size >= least) & (size <= most)
    return ops.cast(ops.where(is_valid, ops.shift_right(bits + carry, info.nmant) - (info.maxexp - 128), 255), UINT8)


def quantize(x: Value, scale: Value, zero_point: Value | None, dtype: DType, *, saturating: bool = True) -> Value:
    """The division has the precision of `x` and `scale`, and halves round to even."""
    steps = ops.widen(x / scale)
    if dtype in INTEGERS:
        steps = ops.cast(ops.round_half_even(steps), _float_that_holds(dtype))
    steps = steps if zero_point is None else steps + ops.cast(zero_point, steps.dtype)
    return saturate(steps, dtype) if saturating else ops.cast(steps, dtype)


def centred(x: Value, zero_point: Value | None, dtype: DType) -> Value:
    """Bytes are centred in int16, which holds any difference of two, and which integer products read as it is."""
    if zero_point is None:
        return ops.cast(x, dtype)
    exact = INT16 if x.dtype in INTEGERS and x.dtype.itemsize == 1 and dtype in INTEGERS else dtype
    return ops.cast(ops.cast(x, exact) - ops.cast(zero_point, exact), dtype)


def uncentred(steps: Value, zero_point: int, dtype: DType) -> Value:
    """The inverse of `centred`, in a form that cancels against it. The result must be within range."""
    exact = ops.cast(steps, INT16) if dtype.itemsize == 1 else steps
    return ops.cast(exact + zero_point if zero_point else exact, dtype)


def dequantize(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    wide = compute_dtype(dtype)
    exact = INT64 if x.dtype in INTEGERS and x.dtype.itemsize > 2 and zero_point is not None else wide
    return ops.cast(ops.cast(centred(x, zero_point, exact), wide) * ops.cast(scale, wide), dtype)


@dataclass(frozen=True)
class DequantizedWeights(Composite):
    """Keeps constant bytes from being folded into floats until a product has had the chance to take them."""

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        return TensorType(FLOAT32, x.shape)

    def decompose(self, x: Value, scale: Value, zero_point: Value) -> Value:
        return dequantize(x, scale, zero_point, FLOAT32)


def dequantize_lazily(x: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    """`dequantize`, for a result that may be the weights of a product."""
    zeros = zero_point or x.graph.constant(0, x.dtype)
    is_stored = all(each.constant is not None for each in (x, scale, zeros))
    if (
        not is_stored
        or x.rank < 2
        or x.dtype not in INTEGERS
        or x.dtype.itemsize > 1
        or {scale.dtype, dtype} != {FLOAT32}
    ):
        return dequantize(x, scale, zero_point, dtype)
    return apply(DequantizedWeights(), x, *(ops.stretch_to(each, x.shape) for each in (scale, zeros)))


def fit_range(x: Value, dtype: DType) -> tuple[Value, Value]:
    """The scale and the zero point with which the integers of `dtype` cover all of `x`, and 0."""
    least, most = extremes(dtype)
    low, high = ops.minimum(ops.reduce_min(x), 0), ops.maximum(ops.reduce_max(x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / (most - least))
    return scale, saturate(ops.round_half_even(least - low / scale), dtype)


def fake_quantize(x: Value, reals: tuple[float, float], integers: tuple[int, int]) -> Value:
    """The nearest of the levels that spread `integers` over `reals`, which are moved so that zero is a level."""
    (least, most), (first, last) = np.array([reals, integers], FLOAT32)
    step = (most - least) / (last - first)
    zero = fixed_point.round_away(np.clip(first - least / step, first, last))
    low, high = (float((end - zero) * step) for end in (first, last))
    steps = ops.round_half_away((ops.clip(ops.widen(x), low, high) - low) * float(1 / step))
    return ops.cast(steps * float(step) + low, x.dtype)


def centred_matmul(a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None) -> Value:
    """Accumulates in int32, or in float32 if a factor is a float."""
    wide = INT32 if {a.dtype, b.dtype} <= INTEGERS else FLOAT32
    return ops.matmul(centred(a, a_zero_point, wide), centred(b, b_zero_point, wide))


def requantize(sums: Value, factor: Value, zero_point: Value) -> Value:
    """Sums in the type of `zero_point`. `factor` is the size of their step over that of the result's."""
    steps = ops.cast(sums, factor.dtype) * factor
    steps = ops.round_half_even(steps) if zero_point.dtype in INTEGERS else steps
    return saturate(steps + ops.cast(zero_point, steps.dtype), zero_point.dtype)

"""The parts of a number: its bytes, and the real and imaginary parts of a complex one."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir.broadcasting import Operand, elementwise
from opweave.ir.dtypes import BOOL, COMPLEX, UINT8, DType, bit_width, dtype_name, dtype_named, part_dtype
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype


def reinterpret(x: Value, dtype: DType) -> Value:
    """The same little-endian bytes. A narrower type adds a last axis, and a wider one takes it away."""
    if BOOL in (x.dtype, dtype):
        x = ops.cast(x, UINT8) if x.dtype == BOOL else x
        return ops.cast(reinterpret(x, UINT8), BOOL) if dtype == BOOL else reinterpret(x, dtype)
    before, after = bit_width(x.dtype), bit_width(dtype)
    if before == after:
        return ops.bitcast(x, dtype)
    if before == 128 and after >= 8:
        parts_last = ops.stack([real_part(x), imaginary_part(x)], -1)
        return ops.reshape(reinterpret(parts_last, dtype), (*x.shape, before // after))
    if after == 128 and before >= 8:
        x = ops.require_shape(x, (*x.shape[:-1], after // before), "the input")
        halves = reinterpret(x if before == 64 else ops.reshape(x, (*x.shape[:-1], 2, 64 // before)), part_dtype(dtype))
        return ops.squeeze(from_parts(ops.narrow(halves, -1, 0, 1), ops.narrow(halves, -1, 1, 1)), [-1])
    if 6 in (before, after) or 128 in (before, after):
        raise InvalidModelError(f"{x.type} cannot be read as {dtype_name(dtype)}: their widths do not fit each other.")
    bits, unsigned = ops.bitcast(x, dtype_named(f"uint{before}")), dtype_named(f"uint{after}")
    if before > after:
        counts = x.graph.constant(np.arange(0, before, after).astype(bits.dtype))
        return ops.bitcast(ops.cast(ops.shift_right(ops.unsqueeze(bits, [-1]), counts), unsigned), dtype)
    bits = ops.cast(ops.require_shape(bits, (*x.shape[:-1], after // before), "the input"), unsigned)
    parts = (ops.shift_left(ops.narrow(bits, -1, at, 1), at * before) for at in range(after // before))
    return ops.bitcast(ops.squeeze(functools.reduce(operator.or_, parts), [-1]), dtype)


def real_part(z: Value) -> Value:
    return ops.cast(z, part_dtype(common_dtype("a part", z.tensor, allowed=COMPLEX)))


def imaginary_part(z: Value) -> Value:
    common_dtype("a part", z.tensor, allowed=COMPLEX)
    return elementwise("imaginary", z)


def from_parts(real: Operand, imaginary: Operand) -> Value:
    """A complex number from two of float32 or two of float64."""
    return elementwise("complex", real, imaginary)


def conjugate(z: Value) -> Value:
    """Real numbers stay as they are."""
    return from_parts(real_part(z), -imaginary_part(z)) if z.dtype in COMPLEX else z


def angle(z: Value) -> Value:
    return ops.atan2(imaginary_part(z), real_part(z))


def magnitude(z: Value) -> Value:
    """No square overflows on the way."""
    a, b = ops.absolute(real_part(z)), ops.absolute(imaginary_part(z))
    greater = ops.maximum(a, b)
    ratio = ops.where(greater > 0, ops.minimum(a, b) / greater, 0)
    return ops.where(ops.equal(a, math.inf) | ops.equal(b, math.inf), math.inf, greater * ops.sqrt(1 + ratio * ratio))


def modulus(x: Value) -> Value:
    """Of real or complex numbers."""
    return magnitude(x) if x.dtype in COMPLEX else ops.absolute(x)

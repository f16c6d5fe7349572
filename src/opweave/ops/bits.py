"""The bits of integers and floats."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import UINT8, bit_width, dtype_named
from opweave.ir.graph import Value


def rotate_left(x: Value, count: int) -> Value:
    """Of unsigned integers. A negative count turns them to the right."""
    count %= bit_width(x.dtype)
    return ops.shift_left(x, count) | ops.shift_right(x, bit_width(x.dtype) - count)


def count_ones(x: Value) -> Value:
    """As uint8. Pairs of bits are counted first, then nibbles, then bytes."""
    bits, width = ops.bitcast(x, np.dtype(f"u{x.dtype.itemsize}")), 8 * x.dtype.itemsize
    each_byte = (2**width - 1) // 255
    pairs = bits - (ops.shift_right(bits, 1) & 0x55 * each_byte)
    nibbles = (pairs & 0x33 * each_byte) + (ops.shift_right(pairs, 2) & 0x33 * each_byte)
    counts = (nibbles + ops.shift_right(nibbles, 4)) & 0x0F * each_byte
    return ops.cast(ops.shift_right(counts * each_byte, width - 8), UINT8)  # The product adds them up in its top byte.


def pack_into_bytes(flags: Value) -> Value:
    """Eight bools of the last axis make a uint8, with the first as its highest bit."""
    length = flags.shape[-1]
    flags.graph.require(dims.equal(length % 8, 0), "the last size is {}, but it must be a multiple of 8.", length)
    groups = ops.reshape(ops.cast(flags, UINT8), (*flags.shape[:-1], length // 8, 8))
    return ops.reduce_sum(groups * flags.graph.constant(128 >> np.arange(8), UINT8), [-1])


def next_after(x: Value, target: Value) -> Value:
    """The float beside `x` in the direction of `target`."""
    whole = np.dtype(f"i{x.dtype.itemsize}")
    # Floats of one sign are ordered as their bits are. A step from 0 starts at the zero with the target's sign.
    start = ops.where(ops.equal(x, 0), ops.bitcast(target, whole) & np.iinfo(whole).min, ops.bitcast(x, whole))
    is_outward = ops.equal(x < target, start >= 0)
    moved = ops.bitcast(ops.where(is_outward, start + 1, start - 1), x.dtype)
    return ops.where(ops.is_nan(x) | ops.is_nan(target), math.nan, ops.where(ops.equal(x, target), target, moved))


def count_leading_zeros(x: Value) -> Value:
    """Of unsigned integers, as uint8. The highest one is first copied into every bit below it."""
    for step in range((bit_width(x.dtype) - 1).bit_length()):
        x = x | ops.shift_right(x, 1 << step)
    return count_ones(~x)


def with_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """Rounded to a float format that has no denormals, and kept in its own dtype."""
    info, rounded = ml_dtypes.finfo(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        word = ops.bitcast(x, dtype_named(f"uint{info.bits}"))
        nudged = word + (ops.shift_right(word, dropped) & 1) + ((1 << dropped - 1) - 1)
        rounded = ops.bitcast(ops.shift_left(ops.shift_right(nudged, dropped), dropped), x.dtype)
    if exponent_bits < info.nexp:
        bias, size = (1 << exponent_bits - 1) - 1, ops.absolute(rounded)
        rounded = ops.where(
            size >= 2.0 ** (bias + 1), x * math.inf, ops.where(size < 2.0 ** (1 - bias), x * 0, rounded)
        )
    return ops.where(ops.is_nan(x), x, rounded)

"""Elementary functions of fixed-point numbers, with the roundings that gemmlowp's have.

A number is an int16 or an int32 of which `integer_bits` lie between the sign and the point. A fraction has none.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from opweave import ops
from opweave.ir.dtypes import FLOAT32, INT16, INT32, INT64, Array, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point, tabulation
from opweave.ops.fixed_point import round_away, shift_right_rounding


def _point(x: Value, integer_bits: int = 0) -> int:
    """How many bits lie behind the point."""
    return 8 * x.dtype.itemsize - 1 - integer_bits


def _number(real: float, like: Value, integer_bits: int = 0) -> Value:
    """The nearest number there is."""
    raw = round_away(real * 2 ** _point(like, integer_bits))
    return like.graph.constant(min(raw, extremes(like.dtype)[1]), like.dtype)


def multiply(a: Value, b: Value) -> Value:
    """The product has the integer bits of both. Halves round up."""
    if a.dtype == INT32:
        return fixed_point.multiply_high(a, b)
    return ops.cast(ops.shift_right(ops.cast(a, INT32) * ops.cast(b, INT32) + (1 << 14), 15), INT16)


def shift_left_saturating(x: Value, count: int) -> Value:
    least, most = extremes(x.dtype)
    return ops.where(x > most >> count, most, ops.shift_left(ops.maximum(x, least >> count), count))


def bit_length(x: Value) -> Value:
    """Of an int32 that is not negative."""
    # Clearing the bit below the highest keeps the float from rounding up to the next power of two.
    exponent = ops.shift_right(ops.bitcast(ops.cast(x & ~ops.shift_right(x, 1), FLOAT32), INT32), 23)
    return ops.maximum(exponent - 126, 0)


def exp_of_negative(x: Value, integer_bits: int) -> Value:
    """The fraction exp(x), for x of at most 0."""
    point = _point(x, integer_bits)
    quarter = 1 << point - 2
    rest = (x & quarter - 1) - quarter
    # Taylor's series about -1/8 serves from -1/4 to 0.
    offset = ops.shift_left(rest, integer_bits) + _number(1 / 8, x)
    square = multiply(offset, offset)
    higher = shift_right_rounding(multiply(square, square), 2) + multiply(square, offset)
    series = offset + shift_right_rounding(multiply(higher, _number(1 / 3, x)) + square, 1)
    centre, one = _number(math.exp(-1 / 8), x), _number(1, x)
    result = centre + ops.minimum(multiply(centre, series), one - centre)
    quarters = rest - x
    for power in range(-2, min(integer_bits, 5)):
        factor = _number(math.exp(-(2.0**power)), x)
        result = ops.where((quarters & 1 << point + power) > 0, multiply(result, factor), result)
    result = ops.where(x < -(32 << point), 0, result) if integer_bits > 5 else result
    return ops.where(ops.equal(x, 0), one, result)


def _two_over_one_plus(x: Value) -> Value:
    """With two integer bits, by three steps of Newton's method from the best straight line."""
    half = ops.shift_right(x, 1) + _number(1 / 2, x)
    guess = _number(48 / 17, x, 2) + multiply(half, _number(-32 / 17, x, 2))
    for _ in range(3):
        guess = guess + ops.shift_left(multiply(guess, _number(1, x, 2) - multiply(half, guess)), 2)
    return guess


def one_over_one_plus(x: Value) -> Value:
    """Of a fraction that is not negative."""
    return shift_left_saturating(_two_over_one_plus(x), 1)


def reciprocal(x: Value) -> tuple[Value, Value]:
    """A fraction and a count, such that 1 / x = fraction / 2 ** count, for a positive int32."""
    count = bit_length(x) - 1
    return one_over_one_plus(ops.shift_left(x, 31 - count) & 2**31 - 1), count


def inverse_sqrt(x: Value) -> tuple[Value, Value]:
    """The multiplier and the exponent of 1 / sqrt(x) for `scale_by_values`. An int32 below 1 counts as 1."""
    pairs = ops.shift_right(bit_length(x), 1) - 14  # By which x lies above the span from 2 ** 27 to 2 ** 29.
    normal = ops.shift_left(ops.shift_right(x, 2 * ops.maximum(pairs, 0)), 2 * ops.maximum(-pairs, 0))
    half, guess = shift_right_rounding(ops.shift_right(normal, 1), 1), _number(1, x, 3)
    for _ in range(5):
        cube = shift_left_saturating(multiply(multiply(guess, guess), guess), 6)
        guess = shift_left_saturating(multiply(_number(1.5, x, 3), guess) - multiply(half, cube), 3)
    exponent = -11 - pairs
    multiplier = ops.shift_left(multiply(guess, _number(math.sqrt(0.5), x)), ops.maximum(exponent, 0))
    return ops.where(x > 1, multiplier, _number(1, x)), ops.where(x > 1, ops.minimum(exponent, 0), 0)


def log(x: Value, integer_bits: int, result_bits: int) -> Value:
    """Of an int32 number of at least 1. The result has `result_bits` integer bits."""
    root, point = 2**0.25, 30 - result_bits
    # Of two ways to write x as a fraction times a power of sqrt(2), one leaves the fraction near 1 / root.
    length, lesser_length = bit_length(x), bit_length(multiply(x, _number(math.sqrt(0.5), x)))
    odd = shift_left_saturating(multiply(ops.shift_left(x, 31 - length), _number(math.sqrt(0.5), x)), 1)
    even = ops.where(lesser_length < length, _number(1, x), ops.shift_left(x, 31 - length))
    fraction = ops.minimum(odd, even)
    quarters = ops.maximum(4 * length - 3, 4 * lesser_length - 1) - 4 * _point(x, integer_bits)
    whole = multiply(ops.shift_left(quarters, point - 2), _number(math.log(2), x))
    # A rational function of the distance from there gives the rest.
    centre = _number(1 / root, x)
    mean = ops.cast(ops.shift_right(ops.cast(fraction, INT64) + ops.cast(centre, INT64) + 1, 1), INT32)
    gap = 2 * (fraction - centre)
    square = multiply(gap, gap)
    above = multiply(gap, fraction) + multiply(multiply(gap, square), _number(11 / 240 * root, x))
    slope = _number(2 / root - root, x) + gap + multiply(square, _number(root / 20, x))
    below = multiply(mean, slope) + multiply(gap, _number(root / 4, x))
    rest = multiply(shift_right_rounding(above, result_bits + 1), one_over_one_plus(below))
    return shift_left_saturating(whole + rest, 1)


def _logistic(x: Value, integer_bits: int) -> Value:
    upper = one_over_one_plus(exp_of_negative(ops.minimum(x, -x), integer_bits))
    return ops.where(x > 0, upper, ops.where(x < 0, _number(1, x) - upper, _number(1 / 2, x)))


def _tanh(x: Value, integer_bits: int) -> Value:
    # With one more integer bit, the same bits stand for twice the number.
    ratio = _two_over_one_plus(exp_of_negative(ops.minimum(x, -x), integer_bits + 1))
    size = shift_left_saturating(ratio - _number(1, x, 2), 2)
    return ops.where(x > 0, size, ops.where(x < 0, -size, 0))


@functools.cache
def _table(function: Callable[[Value, int], Value], integer_bits: int) -> Array:
    return tabulation.table_of(lambda x: function(x, integer_bits), INT16)


def logistic(x: Value, integer_bits: int) -> Value:
    """A fraction of the same dtype."""
    return tabulation.read(_table(_logistic, integer_bits), x) if x.dtype == INT16 else _logistic(x, integer_bits)


def tanh(x: Value, integer_bits: int) -> Value:
    """A fraction of the same dtype."""
    return tabulation.read(_table(_tanh, integer_bits), x) if x.dtype == INT16 else _tanh(x, integer_bits)

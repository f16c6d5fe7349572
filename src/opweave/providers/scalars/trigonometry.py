"""The circular functions of any angle, and their inverses."""

from __future__ import annotations

import math
from itertools import pairwise

from opweave.providers.scalars import fits
from opweave.providers.scalars.precision import (
    DOUBLE,
    SINGLE,
    bits_of,
    choose,
    from_bits,
    high_product,
    magnitude,
    pieces,
    polynomial,
    precision_of,
    with_sign,
)
from opweave.providers.scalars.registers import Reg

_PLACES = 1400  # The largest double needs some 1,200 binary places of π.
# Euler's: π/4 is atan(1/2) + atan(1/3).
_HALF_PI = 2 * sum(
    (-1) ** (k // 2) * ((1 << _PLACES) // (k * base**k)) for base in (2, 3) for k in range(1, _PLACES, 2)
)
# By precision and whether `fma` is fused: an angle, and the bits in pieces of π/2 that reduce all angles up to it.
_SHORT_REDUCTIONS = {
    (SINGLE, False): (2.0**12, (12, 12, 12, 24)),
    (SINGLE, True): (2.0**20, (24, 24, 24)),
    (DOUBLE, False): (2.0**23, (30, 30, 30, 53)),
    (DOUBLE, True): (2.0**40, (53, 53, 53)),
}


def _turns_per_unit(exponent: Reg) -> list[Reg]:
    """Three words of the fraction of a turn in the last place of a float, whose biased exponent is at least bias."""
    f, p = exponent.function, precision_of(exponent)
    count = (p.bias + 1) // p.width
    digits = (1 << _PLACES + (count + 3) * p.width - p.mantissa) // (4 * _HALF_PI)
    words = [f.constant(digits >> at * p.width & (1 << p.width) - 1, exponent.type) for at in range(count + 2, -1, -1)]
    place = exponent - p.bias
    while count := count // 2:
        is_further = (place & count * p.width).differs(0)
        words = [f.select(is_further, far, near) for near, far in zip(words, words[count:])]
    shift = place & p.width - 1
    return [word << shift | following >> 1 >> (shift ^ p.width - 1) for word, following in pairwise(words)]


def _long_reduction(size: Reg) -> tuple[Reg, Reg]:
    """Payne and Hanek's: in a product of integers the whole turns overflow, and two words of the fraction remain."""
    f, p, bits = size.function, precision_of(size), bits_of(size)
    mantissa = bits & (1 << p.mantissa) - 1 | 1 << p.mantissa
    first, second, third = _turns_per_unit(bits >> p.mantissa)
    carried = high_product(mantissa, third)
    low = mantissa * second + carried
    high = mantissa * first + high_product(mantissa, second) + f.compare("ult", low, carried).convert("zext", p.integer)
    quadrant = (high + (1 << p.width - 3)) >> p.width - 2
    high = high - (quadrant << p.width - 2)
    sign = f.binary("ashr", high, p.width - 1)
    high, low = high ^ sign, low ^ sign
    # The leading digits are multiplied by π/2 exactly.
    leading = high & -(1 << p.width - 3 - p.half)
    most, rest, least = (part.convert("sitofp", p.element) for part in (leading, high - leading, low >> 1))
    unit, unit_rest = pieces(_HALF_PI, _PLACES + p.width - 2, (p.half, p.mantissa + 1))
    r = f.fma(most, unit, f.fma(f.fma(least, 2.0 ** (1 - p.width), rest), unit + unit_rest, most * unit_rest))
    return f.select(sign.equals(0), r, -r), quadrant


def _quarter_turns(x: Reg) -> tuple[Reg, Reg, Reg]:
    """sin(r), cos(r), and an integer whose low two bits are n, such that |x| is r + n * π/2."""
    f, p, size = x.function, precision_of(x), magnitude(x)
    limit, sizes = _SHORT_REDUCTIONS[p, f.fuses_products]
    shifted = f.fma(size, 2 / math.pi, p.rounding_shift)
    count, r = shifted - p.rounding_shift, size
    first, *middle, last = pieces(_HALF_PI, _PLACES, sizes)
    r, lost = f.fma(count, -first, r), count * -last
    for piece in middle:
        before, r = r, f.fma(count, -piece, r)
        # Unfused, there are more pieces, whose roundings would add up.
        lost = lost if f.fuses_products else lost + ((before - r) - count * piece)
    r = f.fma(count, -last, r) if f.fuses_products else r + lost
    angle, quadrant, is_large = f.variable(r), f.variable(bits_of(shifted)), size > limit
    with f.when(f.any_lane(is_large)):
        long_angle, long_quadrant = _long_reduction(size)
        angle.set(f.select(is_large, f.select(size < math.inf, long_angle, math.nan), r))
        quadrant.set(f.select(is_large, long_quadrant, quadrant.get()))
    r = angle.get()
    square = r * r
    sine = f.fma(r * square, polynomial(square, fits.SINE), r)
    return sine, f.fma(square, polynomial(square, fits.COSINE), 1), quadrant.get()


def _flipped(x: Reg, bits: Reg) -> Reg:
    """Negated where the highest of the bits is set."""
    return from_bits(bits_of(x) ^ bits & 1 << precision_of(x).width - 1)


def sin(x: Reg) -> Reg:
    sine, cosine, n = _quarter_turns(x)
    return _flipped(x.function.select((n & 1).equals(0), sine, cosine), n << precision_of(x).width - 2 ^ bits_of(x))


def cos(x: Reg) -> Reg:
    sine, cosine, n = _quarter_turns(x)
    return _flipped(x.function.select((n & 1).equals(0), cosine, sine), (n + 1) << precision_of(x).width - 2)


def tan(x: Reg) -> Reg:
    f, (sine, cosine, n) = x.function, _quarter_turns(x)
    is_even = (n & 1).equals(0)
    ratio = f.select(is_even, sine, cosine) / f.select(is_even, cosine, sine)
    return _flipped(ratio, n << precision_of(x).width - 1 ^ bits_of(x))


def _after_right_angles(count: Reg, leading: Reg, rest: Reg) -> Reg:
    """count * π/2 + leading + rest, for a count of 0, 1 or 2."""
    f, digits = count.function, precision_of(count).mantissa + 1
    high, low = pieces(_HALF_PI, _PLACES, (digits, digits))
    return f.fma(count, high, leading) + f.fma(count, low, rest)


def _small_arcsine(x: Reg) -> tuple[Reg, Reg, Reg]:
    """Whether |x| is over 1/2, and the two terms of acos|x| if it is, or else of asin|x|."""
    f, size = x.function, magnitude(x)
    is_steep = size > 0.5
    square = f.select(is_steep, f.fma(size, -0.5, 0.5), x * x)
    leading = f.select(is_steep, 2 * f.intrinsic("sqrt", square), size)
    return is_steep, leading, square * polynomial(square, fits.ASIN)


def asin(x: Reg) -> Reg:
    is_steep, leading, share = _small_arcsine(x)
    leading = x.function.select(is_steep, -leading, leading)
    return with_sign(_after_right_angles(choose(is_steep, 1, 0, x), leading, leading * share), x)


def acos(x: Reg) -> Reg:
    f, (is_steep, leading, share) = x.function, _small_arcsine(x)
    leading = with_sign(leading, f.select(is_steep, x, -x))
    return _after_right_angles(f.select(is_steep, choose(x < 0, 2, 0, x), 1), leading, leading * share)


def _arctangent(right_angles: Reg, slope: Reg) -> Reg:
    square = slope * slope
    return _after_right_angles(right_angles, slope, slope * square * polynomial(square, fits.ATAN))


def atan(x: Reg) -> Reg:
    size = magnitude(x)
    is_steep = size > 1
    return with_sign(_arctangent(choose(is_steep, 1, 0, x), x.function.select(is_steep, -1 / size, size)), x)


def atan2(y: Reg, x: Reg) -> Reg:
    f, rise, run = x.function, magnitude(y), magnitude(x)
    is_steep, is_backward = rise > run, bits_of(x) < 0
    short, long = f.select(is_steep, run, rise), f.select(is_steep, rise, run)
    scale = choose(long > 2.0**100, 0.125, 1, x)  # A GPU may multiply by the reciprocal, which must not be denormal.
    slope = f.select(short.equals(long), choose(long > 0, 1, 0, x), (short * scale) / (long * scale))
    right_angles = f.select(is_steep, 1, choose(is_backward, 2, 0, x))
    return with_sign(_arctangent(right_angles, f.select(is_steep ^ is_backward, -slope, slope)), y)

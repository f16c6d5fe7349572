"""How float32 and float64 are laid out, and the steps that all of their transcendental functions are made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave.providers.scalars.fits import Fit
from opweave.providers.scalars.registers import Number, Reg


@dataclass(frozen=True)
class Precision:
    element: str
    width: int
    mantissa: int  # The bits that are stored, which are all but the leading one.
    bias: int

    @property
    def integer(self) -> str:
        return f"i{self.width}"

    @property
    def half(self) -> int:
        """Two numbers of this many bits have an exact product."""
        return (self.mantissa + 1) // 2

    @property
    def epsilon(self) -> float:
        """The greatest relative error of one rounding."""
        return 2.0 ** -(self.mantissa + 1)

    @property
    def rounding_shift(self) -> float:
        """Adding it rounds to an integer, which is left in the low bits."""
        return 1.5 * 2.0**self.mantissa


SINGLE, DOUBLE = Precision("float", 32, 23, 127), Precision("double", 64, 52, 1023)


def precision_of(x: Reg) -> Precision:
    """Of a float, or of an integer that is as wide."""
    return SINGLE if x.type.element_bytes == 4 else DOUBLE


def bits_of(x: Reg) -> Reg:
    return x.convert("bitcast", precision_of(x).integer)


def from_bits(bits: Reg) -> Reg:
    return bits.convert("bitcast", precision_of(bits).element)


def magnitude(x: Reg) -> Reg:
    return x.function.intrinsic("fabs", x)


def with_sign(size: Reg, like: Reg) -> Reg:
    return size.function.intrinsic("copysign", size, like)


def choose(condition: Reg, a: Number, b: Number, like: Reg) -> Reg:
    """A selection in which both sides may be plain numbers."""
    return like.function.select(condition, like.function.coerce(a, like.type), b)


def clamped(x: Reg, low: float, high: float) -> Reg:
    return x.function.minimum(high, x.function.maximum(low, x))  # In this order NaN passes through.


def polynomial(x: Reg, fit: Fit | Sequence[float]) -> Reg:
    coefficients = fit[x.type.element] if isinstance(fit, dict) else fit
    total = x.function.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = x.function.fma(total, x, coefficient)
    return total


def head(x: Reg) -> Reg:
    """The leading half of the digits. Products of heads are exact, whether or not `fma` is fused."""
    p = precision_of(x)
    return from_bits(bits_of(x) & -(1 << p.mantissa + 1 - p.half))


def exact_sum(large: Reg, small: Reg) -> tuple[Reg, Reg]:
    """The rounded sum and what it lacks. `large` may also be 0."""
    total = large + small
    return total, (large - total) + small


def high_product(a: Reg, b: Reg) -> Reg:
    """The upper word of an unsigned product."""
    half = precision_of(a).width // 2
    mask = (1 << half) - 1
    a_low, a_high, b_low, b_high = a & mask, a >> half, b & mask, b >> half
    middle = a_high * b_low + (a_low * b_low >> half)
    return a_high * b_high + (middle >> half) + ((a_low * b_high + (middle & mask)) >> half)


def pieces(numerator: int, shift: int, sizes: Sequence[int]) -> list[float]:
    """Numbers of so many bits each, whose sum is as near as can be to numerator / 2**shift."""
    result = []
    for size in sizes:
        dropped = numerator.bit_length() - size
        piece = (numerator + (1 << dropped - 1)) >> dropped << dropped
        result.append(piece / (1 << shift))
        numerator -= piece
    return result


def power_of_two(n: Reg) -> Reg:
    """Only as many low bits of n count as the exponent and the sign have."""
    p = precision_of(n)
    return from_bits((n + p.bias) << p.mantissa)


def scaled(x: Reg, n: Reg) -> Reg:
    """x * 2**n, in two factors because 2**n alone is out of range where the result is denormal or nearly infinite."""
    half = n >> 1
    return x * power_of_two(half) * power_of_two(n - half)


def unpacked(x: Reg, least: float) -> tuple[Reg, Reg]:
    """m from `least` to twice that, and an integer n, such that a positive x is m * 2**n. `least` is from 1/2 to 1."""
    f, p = x.function, precision_of(x)
    is_denormal = x < 2.0 ** (1 - p.bias)
    bits = bits_of(f.select(is_denormal, x * 2.0**p.mantissa, x))
    n = f.binary("ashr", bits - ((p.bias - 2 << p.mantissa) + int(least * 2 ** (p.mantissa + 1))), p.mantissa)
    return from_bits(bits - (n << p.mantissa)), f.select(is_denormal, n - p.mantissa, n)

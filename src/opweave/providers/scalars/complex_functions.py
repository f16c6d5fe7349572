"""Roots and transcendental functions of a + bi, as a real and an imaginary part.

On a branch cut the sign of a zero chooses the side. The inverse functions follow Kahan's "Branch cuts for complex
elementary functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from opweave.providers.scalars import float_math
from opweave.providers.scalars.precision import with_sign
from opweave.providers.scalars.registers import Reg

Parts = tuple[Reg, Reg]

_abs, _sqrt, _exp, _expm1, _log, _log1p, _sin, _cos, _atan2, _asinh = (
    partial(float_math.compute, name)
    for name in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "atan2", "asinh")
)


def _times(x: Reg, y: Reg) -> Reg:
    """A zero wins over an infinity."""
    product = x * y
    return x.function.select(product.differs(product) & (x.equals(0) | y.equals(0)), 0, product)


def _proportions(a: Reg, b: Reg) -> Parts:
    """The greater magnitude m and a square s, such that |a + bi| is m * sqrt(1 + s)."""
    f, a, b = a.function, _abs(a), _abs(b)
    is_infinite = a.equals(math.inf) | b.equals(math.inf)
    greater = f.select(is_infinite, math.inf, float_math.compute("maximum", a, b))
    ratio = f.select(is_infinite | greater.equals(0), 0, f.minimum(a, b) / greater)
    return greater, ratio * ratio


def sqrt(a: Reg, b: Reg) -> Parts:
    f, (greater, square) = a.function, _proportions(a, b)
    share = f.select(_abs(a) < greater, _abs(a) / greater, 1)
    root = _sqrt(greater) * _sqrt(0.5 * (share + _sqrt(1 + square)))  # Two factors, so that nothing overflows.
    is_steep = _abs(b).equals(math.inf)
    other = f.select(is_steep | root.equals(0), root, 0.5 * (_abs(b) / root))
    return f.select(a < 0, other, root), with_sign(f.select(a < 0, root, other), b)


def _log_of_size(a: Reg, b: Reg, excess: Reg) -> Reg:
    """`excess` is a² + b² - 1, which near the unit circle keeps digits that the size has lost."""
    f, (greater, square) = a.function, _proportions(a, b)
    is_near = _abs(excess) < 0.75
    return f.select(is_near, 0, _log(greater)) + 0.5 * _log1p(f.select(is_near, excess, square))


def log(a: Reg, b: Reg) -> Parts:
    is_flat = _abs(a) > _abs(b)
    long, short = a.function.select(is_flat, a, b), a.function.select(is_flat, b, a)
    return _log_of_size(a, b, (long - 1) * (long + 1) + short * short), _atan2(b, a)


def log1p(a: Reg, b: Reg) -> Parts:
    return _log_of_size(a + 1, b, a * (a + 2) + b * b), _atan2(b, a + 1)


def exp(a: Reg, b: Reg) -> Parts:
    # In two halves, because a part may be finite where exp(a) is not.
    half = _exp(0.5 * a)
    cosine = a.function.select(a.equals(math.inf) & ~(_abs(b) < math.inf), 1, _cos(b))
    return _times(_times(half, cosine), half), _times(_times(half, _sin(b)), half)


def expm1(a: Reg, b: Reg) -> Parts:
    (real, imaginary), sine = exp(a, b), _sin(0.5 * b)
    return a.function.select(_abs(a) < 1, _expm1(a) * _cos(b) - 2 * sine * sine, real - 1), imaginary


def _hyperbolic(a: Reg, of_sinh: Reg, of_cosh: Reg) -> Parts:
    """sinh(a) and cosh(a), each times its factor. Both are a bounded number times exp(|a|)."""
    half, odd = _exp(0.5 * _abs(a)), -0.5 * _expm1(-2 * _abs(a))
    return _times(_times(half, with_sign(odd, a) * of_sinh), half), _times(_times(half, (1 - odd) * of_cosh), half)


def sinh(a: Reg, b: Reg) -> Parts:
    return _hyperbolic(a, _cos(b), _sin(b))


def cosh(a: Reg, b: Reg) -> Parts:
    imaginary, real = _hyperbolic(a, _sin(b), _cos(b))
    return real, imaginary


def tanh(a: Reg, b: Reg) -> Parts:
    """sinh(a) cosh(a) + i sin(b) cos(b) over sinh²(a) + cos²(b), all times 4 exp(-2|a|) so that nothing overflows."""
    f, decay, gap, cosine = a.function, _exp(-2 * _abs(a)), -_expm1(-2 * _abs(a)), _cos(b)
    weight = _times(4 * decay, cosine)
    divisor = gap * gap + _times(weight, cosine)
    real = f.select(a.equals(0), a, with_sign(gap * (2 - gap) / divisor, a))
    return real, f.select(b.equals(0), b, _times(weight, _sin(b)) / divisor)


def _halved_roots(a: Reg, b: Reg, c: Reg, d: Reg) -> tuple[Reg, Reg, Reg, Reg]:
    """Half the roots of a + bi and c + di, so that their products are finite."""
    (p, q), (r, s) = sqrt(a, b), sqrt(c, d)
    return 0.5 * p, 0.5 * q, 0.5 * r, 0.5 * s


def _asinh_of_four_times(x: Reg) -> Reg:
    f, is_large = x.function, _abs(x) > 1e9
    size = _asinh(_abs(f.select(is_large, x, 4 * x)))
    return with_sign(f.select(is_large, size + math.log(4), size), x)


def asin(a: Reg, b: Reg) -> Parts:
    p, q, r, s = _halved_roots(1 - a, -b, 1 + a, b)
    return _atan2(0.25 * a, _times(p, r) - _times(q, s)), _asinh_of_four_times(_times(p, s) - _times(q, r))


def acos(a: Reg, b: Reg) -> Parts:
    p, q, r, s = _halved_roots(1 - a, -b, 1 + a, b)
    return 2 * _atan2(p, r), _asinh_of_four_times(_times(q, r) - _times(p, s))


def acosh(a: Reg, b: Reg) -> Parts:
    angle, size = acos(a, b)
    return _abs(size), with_sign(angle, b)


def atanh(a: Reg, b: Reg) -> Parts:
    f, (greater, square), size = a.function, _proportions(a, b), _abs(a)
    # At ±1, a small b has no square; far out it is 1 / z, and squares would overflow.
    is_pole, is_far = size.equals(1) & (_abs(b) < 1e-9), greater > 1e18
    usual = 0.25 * _log1p(4 * size / ((1 - size) * (1 - size) + b * b))
    far = f.select(greater.equals(math.inf), 0, size / greater / (1 + square) / greater)
    real = f.select(is_far, far, f.select(is_pole, 0.5 * (math.log(2) - _log(_abs(b))), usual))
    angle = f.select(is_far, with_sign(f.constant(math.pi, a.type), b), _atan2(2 * b, (1 - a) * (1 + a) - b * b))
    return with_sign(real, a), 0.5 * angle


def power(a: Reg, b: Reg, c: Reg, d: Reg) -> Parts:
    """In float64, because exp magnifies the error of its argument. Anything to the power of 0 is 1."""
    f, element = a.function, a.type.element
    a, b, c, d = (part.convert("fpext", "double") for part in (a, b, c, d))
    size, angle = log(a, b)
    real, imaginary = exp(c * size - d * angle, _times(d, size) + c * angle)
    is_one = c.equals(0) & d.equals(0)
    real, imaginary = f.select(is_one, 1, real), f.select(is_one, 0, imaginary)
    return real.convert("fptrunc", element), imaginary.convert("fptrunc", element)


def _mirrored(function: Callable[[Reg, Reg], Parts]) -> Callable[[Reg, Reg], Parts]:
    """-i f(iz), for an odd function that is real on the real axis."""

    def turned(a: Reg, b: Reg) -> Parts:
        imaginary, real = function(b, a)
        return real, imaginary

    return turned


FUNCTIONS: dict[str, Callable[..., Parts]] = {
    "sqrt": sqrt,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "power": power,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": _mirrored(sinh),
    "cos": lambda a, b: cosh(-b, a),
    "tan": _mirrored(tanh),
    "asin": asin,
    "acos": acos,
    "atan": _mirrored(atanh),
    "asinh": _mirrored(asin),
    "acosh": acosh,
    "atanh": atanh,
}

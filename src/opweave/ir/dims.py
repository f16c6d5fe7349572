"""Symbolic integers: polynomials over symbols and a few non-linear terms, kept in one normal form.

They serve as tensor sizes and as loop indices. `==` means "provably equal", so `a != b` says nothing about their
values; `equal` and `less` give the run-time answer as another symbolic integer, 0 or 1.
"""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any, TypeAlias

from opweave.errors import OutOfMemoryError, UnsupportedError

MAX_OPEN_DIM = 2**31 - 1  # Of a model's inputs. Lets "up to INT32_MAX" in a slice mean "to the end".
MAX_MAGNITUDE = 2**60  # Integers that become dims at run time are clamped here, so that a few sums cannot overflow.
MAX_PROOF_STEPS = 8
MAX_RECURSION = 16
MAX_SHOWN_DEPTH = 6
MAX_SHOWN_LENGTH = 1000
# Each node of a model can square a dim, so that a short file could ask for a polynomial or a number of any length.
MAX_TERMS = 1 << 13
MAX_DEGREE = 128
MAX_VALUE = 2**2048  # Of a coefficient or a term. It is above the number of elements that any shape allows.
_TOO_INTRICATE = "a size is too intricate a formula of the open sizes. Fixing those with `shapes=` may help."

_serials = itertools.count()


class Atom:
    """A factor of a polynomial, with an inclusive range. Atoms are equal only if identical."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high, self.serial = low, high, next(_serials)

    @property
    def dim(self) -> SymDim:
        return SymDim({(self,): 1})


class Symbol(Atom):
    def __init__(self, name: str, low: int = 0, high: int = MAX_MAGNITUDE) -> None:
        super().__init__(low, high)
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Variable(Symbol):
    """A loop index, from 0 to just below `extent`."""

    def __init__(self, extent: Dim, name: str = "i") -> None:
        super().__init__(name, 0, max(bounds(extent)[1] - 1, 0))
        self.extent = extent


class Term(Atom):
    """One of `FUNCTIONS` applied to two dims."""

    def __init__(self, function: str, left: Dim, right: Dim, low: int, high: int) -> None:
        super().__init__(*(max(-MAX_VALUE, min(end, MAX_VALUE)) for end in (low, high)))
        self.function, self.left, self.right = function, left, right
        self.symbols = symbols_of(left) | symbols_of(right)
        self.depth: int = 1 + max(_depth(left), _depth(right))
        parts = _broadcast_parts(left) | _broadcast_parts(right) if function == "broadcast" else frozenset()
        self.broadcast_parts: frozenset[Dim] = parts

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Terms share their parts, so written out in full they would double in length with each layer of a network."""
        if self.depth > MAX_SHOWN_DEPTH or len(operands := f"{self.left}, {self.right}") > MAX_SHOWN_LENGTH:
            operands = "..."
        return f"{self.function}({operands})"


Monomial: TypeAlias = tuple[Atom, ...]  # In order of serial; empty for the constant term.
Polynomial: TypeAlias = dict[Monomial, int]


class SymDim:
    """A polynomial that is not a constant."""

    __slots__ = ("_bounds", "_hash", "symbols", "terms")

    def __init__(self, terms: Polynomial) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._bounds: tuple[int, int] | None = None
        found: set[Symbol] = set()
        for monomial in terms:
            for atom in monomial:
                found.update(atom.symbols if isinstance(atom, Term) else (atom,))  # type: ignore[arg-type]
        self.symbols: frozenset[Symbol] = frozenset(found)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymDim) and self._hash == other._hash and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until the model runs")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | SymDim):
            return NotImplemented
        total = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return _normal(total)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | SymDim):
            return NotImplemented
        if isinstance(other, SymDim):
            if len(self.terms) * len(other.terms) > MAX_TERMS:
                return _unexpanded(self) * _unexpanded(other)
            _check_product(self.terms, other.terms)
        total: Polynomial = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            monomial = tuple(sorted(left + right, key=_serial)) if right else left
            total[monomial] = total.get(monomial, 0) + a * b
        return _normal(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        # Written through the quotient so that splitting an index and joining it again cancels.
        return self - other * floor_div(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * floor_div(other, self)

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in ordered_terms(self):
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join(factors + [repr(atom) for atom in monomial]))
        return " ".join(parts).removeprefix("+ ")


Dim: TypeAlias = int | SymDim
Shape: TypeAlias = tuple[Dim, ...]
Bindings: TypeAlias = dict[Symbol, int]

FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floor_div": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
    "less": lambda a, b: int(a < b),
    "equal": lambda a, b: int(a == b),
    "broadcast": lambda a, b: b if a == 1 else a,
}

_interned: weakref.WeakValueDictionary[tuple[str, Dim, Dim], Term] = weakref.WeakValueDictionary()


def _serial(atom: Atom) -> int:
    return atom.serial


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def _normal(terms: Polynomial) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return SymDim(terms) if any(terms) else terms.get((), 0)


def _depth(dim: Dim) -> int:
    return max((atom.depth for monomial in terms_of(dim) for atom in monomial if isinstance(atom, Term)), default=0)


def largest_coefficient(terms: Polynomial) -> int:
    return max(map(abs, terms.values()))


def _check_product(a: Polynomial, b: Polynomial) -> None:
    if max(map(len, a)) + max(map(len, b)) > MAX_DEGREE or largest_coefficient(a) * largest_coefficient(b) > MAX_VALUE:
        raise UnsupportedError(_TOO_INTRICATE)


def _unexpanded(dim: SymDim) -> Dim:
    """The same value as one atom. Less can be proved of it, so more is checked while the model runs."""
    return _term("max", dim, dim, *bounds(dim))


def is_modest(dim: Dim) -> bool:
    """Whether it is small enough to go on computing with, where a run could do that instead."""
    if not isinstance(dim, SymDim):
        return True
    is_short = len(dim.terms) <= 64 and max(map(len, dim.terms)) <= 32
    return is_short and largest_coefficient(dim.terms) <= 2**64 and _depth(dim) <= 100


def _term(function: str, left: Dim, right: Dim, low: int, high: int) -> Dim:
    if low == high:
        return low
    key = (function, left, right)
    return (_interned.get(key) or _interned.setdefault(key, Term(function, left, right, low, high))).dim


def _commuting(function: str, a: Dim, b: Dim, low: int, high: int) -> Dim:
    a, b = sorted((a, b), key=lambda dim: [(_rank(monomial), count) for monomial, count in ordered_terms(dim)])
    return _term(function, b, a, low, high)


def terms_of(dim: Dim) -> Polynomial:
    return dim.terms if isinstance(dim, SymDim) else {(): dim}


def ordered_terms(dim: Dim) -> list[tuple[Monomial, int]]:
    """Highest degree first, the constant last."""
    return sorted(terms_of(dim).items(), key=lambda term: _rank(term[0]), reverse=True)


def symbols_of(dim: Dim) -> frozenset[Symbol]:
    return dim.symbols if isinstance(dim, SymDim) else frozenset()


def as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, SymDim) and len(dim.terms) == 1:
        [(monomial, coefficient)] = dim.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def bounds(dim: Dim) -> tuple[int, int]:
    """An inclusive range that holds every value `dim` can take."""
    if not isinstance(dim, SymDim):
        return dim, dim
    if dim._bounds is None:
        low = high = 0
        for monomial, coefficient in dim.terms.items():
            least = most = coefficient
            for atom in monomial:
                corners = (least * atom.low, least * atom.high, most * atom.low, most * atom.high)
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        dim._bounds = low, high
    return dim._bounds


def never_negative(dim: Dim) -> bool:
    """Whether `dim >= 0` can be proved in a few steps."""
    return _proves_non_negative(dim, iter(range(MAX_PROOF_STEPS)))


def _proves_non_negative(dim: Dim, steps: Iterator[int]) -> bool:
    if bounds(dim)[0] >= 0:
        return True
    if bounds(dim)[1] < 0 or next(steps, None) is None:
        return False
    for monomial, coefficient in terms_of(dim).items():
        for position, atom in enumerate(monomial):
            others = monomial[:position] + monomial[position + 1 :]
            if atom in others or any(other.low < 0 for other in others):
                continue
            # Replacing an atom by a limit on the side that lowers the sum keeps the proof sound.
            limits = _limits(atom, upper=coefficient < 0)
            if limits:
                weight = _normal({others: coefficient})
                return any(_proves_non_negative(dim + weight * (limit - atom.dim), steps) for limit in limits)
    return False


def _limits(atom: Atom, *, upper: bool) -> tuple[Dim, ...]:
    if isinstance(atom, Variable) and upper:
        return (atom.extent - 1,)
    if isinstance(atom, Term) and atom.function == ("min" if upper else "max"):
        return atom.left, atom.right
    return ()


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def _divide(numerator: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Polynomial long division: the quotient and the remainder."""
    lead, lead_coefficient = ordered_terms(divisor)[0]
    quotient: Polynomial = {}
    rest = {monomial: coefficient for monomial, coefficient in terms_of(numerator).items() if coefficient}
    waiting = sorted(rest, key=_rank)
    while waiting:  # A step changes only its own monomial and lower ones.
        coefficient = rest.get(monomial := waiting.pop(), 0)
        if not coefficient or coefficient % lead_coefficient or (factors := _without(monomial, lead)) is None:
            continue
        step = quotient[factors] = coefficient // lead_coefficient
        for others, weight in terms_of(divisor).items():
            if (changed := tuple(sorted(factors + others, key=_serial))) not in rest:
                bisect.insort(waiting, changed, key=_rank)
            rest[changed] = rest.get(changed, 0) - step * weight
            if not rest[changed]:
                del rest[changed]
        if max(len(quotient), len(rest)) > MAX_TERMS:
            raise UnsupportedError(_TOO_INTRICATE)
    return _normal(quotient), _normal(rest)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def floor_div(a: Dim, b: Dim) -> Dim:
    """Rounds down. A zero divisor cannot trap, and its quotient is unspecified."""
    if isinstance(b, int) and (isinstance(a, int) or b == 0):
        return a // b if b else 0
    if isinstance(b, int) and b < 0:
        return floor_div(-a, -b)
    quotient, rest = _divide(a, b)
    if isinstance(b, int):
        whole = terms_of(rest).get((), 0) // b
        quotient, rest = quotient + whole, rest - whole * b
        offset = terms_of(rest).get((), 0)
        inner = as_atom(rest - offset)
        if isinstance(inner, Term) and inner.function == "floor_div" and isinstance(inner.right, int):
            return quotient + floor_div(inner.left + offset * inner.right, inner.right * b)
    if rest == 0 or (never_negative(rest) and never_negative(b - 1 - rest)):
        return quotient
    low, high = bounds(rest)
    if isinstance(b, int):
        return quotient + _term("floor_div", rest, b, low // b, high // b)
    if low < 0 <= bounds(a)[0]:
        quotient, rest, (low, high) = 0, a, bounds(a)
    most = max(-low, high)
    return quotient + _term("floor_div", rest, b, 0 if low >= 0 and bounds(b)[0] >= 0 else -most, most)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """For a positive divisor."""
    return floor_div(a + b - 1, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if never_negative(b - a):
        return a
    if never_negative(a - b):
        return b
    return _commuting("min", a, b, *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if never_negative(a - b):
        return a
    if never_negative(b - a):
        return b
    return _commuting("max", a, b, *map(max, bounds(a), bounds(b)))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def less(a: Dim, b: Dim) -> Dim:
    if never_negative(b - a - 1):
        return 1
    return 0 if never_negative(a - b) else _term("less", a, b, 0, 1)


def at_most(a: Dim, b: Dim) -> Dim:
    return 1 - less(b, a)


def equal(a: Dim, b: Dim) -> Dim:
    if a == b:
        return 1
    return 0 if never_negative(a - b - 1) or never_negative(b - a - 1) else _commuting("equal", a, b, 0, 1)


def either(a: Dim, b: Dim) -> Dim:
    return maximum(a, b)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    return if_false + condition * (if_true - if_false)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, if they can."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for first, second in ((a, b), (b, a)):
        if is_capped(second, first) or _broadcast_parts(second) <= _broadcast_parts(first):
            return first
    return _commuting("broadcast", a, b, min(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1]))


def is_capped(capped: Dim, size: Dim) -> bool:
    """Whether `capped` is min(size, n) for some n > 1, as a sliced position table is: 1 exactly when `size` is."""
    atom = as_atom(capped)
    if not isinstance(atom, Term) or atom.function != "min":
        return False
    return atom.left == size and isinstance(atom.right, int) and atom.right > 1


def _broadcast_parts(dim: Dim) -> frozenset[Dim]:
    atom = as_atom(dim)
    return atom.broadcast_parts if isinstance(atom, Term) and atom.broadcast_parts else frozenset([dim])


def missing_terms(term: Term, known: Container[Any]) -> list[Term]:
    """What to compute in order to have it. The parts of a deep term come first, or recursion would fill the stack."""
    found = {} if term in known else {term: None}
    pending = list(found) if term.depth > MAX_RECURSION else []
    while pending:
        outer = pending.pop()
        for atom in (atom for side in (outer.left, outer.right) for monomial in terms_of(side) for atom in monomial):
            if isinstance(atom, Term) and atom not in known and atom not in found:
                found[atom] = None
                pending.append(atom)
    return sorted(found, key=_serial)


def evaluate(dim: Dim, bindings: Mapping[Symbol, int], known: MutableMapping[Atom, int] | None = None) -> int:
    if not isinstance(dim, SymDim):
        return dim
    known = {} if known is None else known  # Terms nest deeply and share their parts.
    total = 0
    for monomial, coefficient in dim.terms.items():
        for atom in monomial:
            if not isinstance(atom, Term):
                coefficient *= bindings[atom]  # type: ignore[index]
                continue
            for term in missing_terms(atom, known):
                operands = evaluate(term.left, bindings, known), evaluate(term.right, bindings, known)
                known[term] = value = FUNCTIONS[term.function](*operands)
                if abs(value) > MAX_VALUE:
                    raise OutOfMemoryError("a size is far beyond 2**63.")
            coefficient *= known[atom]
        total += coefficient
    return total


def stride_along(dim: Dim, variable: Symbol) -> Dim | None:
    """How much `dim` grows when `variable` grows by one, or None if that is not the same everywhere."""
    if variable not in symbols_of(dim):
        return 0
    stride: Polynomial = {}
    for monomial, coefficient in terms_of(dim).items():
        if monomial.count(variable) > 1 or any(isinstance(a, Term) and variable in a.symbols for a in monomial):
            return None
        if (rest := _without(monomial, (variable,))) is not None:
            stride[rest] = coefficient
    return _normal(stride)


def flat_index(index: Iterable[Dim], shape: Iterable[Dim]) -> Dim:
    """The row-major offset of an element."""
    offset: Dim = 0
    for position, size in zip(index, shape):
        offset = offset * size + position
    return offset


def split_index(offset: Dim, shape: Shape) -> Shape:
    """The inverse of `flat_index`."""
    index: list[Dim] = []
    for axis in reversed(range(len(shape))):
        outer = 0 if all(size == 1 for size in shape[:axis]) else floor_div(offset, shape[axis])
        index.append(0 if shape[axis] == 1 else offset - outer * shape[axis])
        offset = outer
    return tuple(reversed(index))


def rebuild_term(function: str, left: Dim, right: Dim) -> Dim:
    builders: dict[str, Callable[[Dim, Dim], Dim]] = {
        "floor_div": floor_div,
        "min": minimum,
        "max": maximum,
        "less": less,
        "equal": equal,
        "broadcast": broadcast,
    }
    return builders[function](left, right)

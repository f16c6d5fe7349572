"""Host primitives on strings, which are object arrays of `str`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opweave.errors import InvalidInputError, quoted
from opweave.ir import regex
from opweave.ir.budget import in_time, reserve, text_length, texts_of
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import BOOL, FLOAT64, INT64, STRING, UINT8, UINT64, Array, DType, dtype_name
from opweave.ir.primitive import Primitive, check, common_dtype
from opweave.ir.types import TensorType

Alphabet = Literal["ascii", "unicode", "turkic"]

# The starts of a text that C's strtoll and strtod read.
INTEGER = re.compile(r"\s*([+-]?)0*(\d{1,21})", re.ASCII)
FLOAT = re.compile(
    r"\s*([+-]?(?:(?P<hex>0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[+-]?\d+)?)|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|nan))",
    re.ASCII | re.IGNORECASE,
)


def check_strings(*types: TensorType) -> None:
    for each in types:
        check(each.dtype == STRING, f"strings are needed here, but the value is {each}.")


def _each(function: Callable[[Any], Any], x: Array, dtype: DType) -> Array:
    items = texts_of(x) if x.dtype == STRING else in_time(x.ravel().tolist())
    return np.fromiter(map(function, items), dtype, x.size).reshape(x.shape)


@dataclass(frozen=True)
class FormatNumbers(Primitive):
    """Integers in decimal, and floats by a format as C's printf takes it."""

    float_format: str
    nan: str
    infinity: str

    def infer(self, x: TensorType) -> TensorType:
        common_dtype("formatting", x, allowed=frozenset({INT64, UINT64, FLOAT64}))
        return TensorType(STRING, x.shape)

    def reference(self, x: Array) -> Array:
        if x.dtype != FLOAT64:
            return _each(str, x, STRING)
        texts = _each(self.float_format.__mod__, x, STRING)
        texts[np.isnan(x)], texts[x == np.inf], texts[x == -np.inf] = self.nan, self.infinity, f"-{self.infinity}"
        return texts


@dataclass(frozen=True)
class ParseNumbers(Primitive):
    """The number with which each string starts, as C reads it: the rest is ignored, and a negative uint64 wraps."""

    dtype: DType  # int64, uint64 or float64.

    def infer(self, x: TensorType) -> TensorType:
        check_strings(x)
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        return _each(self._float if self.dtype == FLOAT64 else self._integer, x, self.dtype)

    def _float(self, text: str) -> float:
        if not (found := FLOAT.match(text)):
            raise InvalidInputError(f"{quoted(text[:60])} is not a number, such as 3.14, -1e-5, INF or NaN.")
        try:
            return float.fromhex(found[1]) if found["hex"] else float(found[1])
        except OverflowError:
            return -np.inf if found[1].startswith("-") else np.inf

    def _integer(self, text: str) -> int:
        if not (found := INTEGER.match(text)):
            raise InvalidInputError(f"{quoted(text[:60])} is not an integer, such as 42 or -7.")
        number = int(found[1] + found[2])
        if not (-(2**63) <= number < 2**63 if self.dtype == INT64 else abs(number) < 2**64):
            raise InvalidInputError(f"{quoted(text[:60])} is an integer that {dtype_name(self.dtype)} cannot hold.")
        return number if self.dtype == INT64 else number % 2**64


@dataclass(frozen=True)
class JoinStrings(Primitive):
    """Each string followed by its partner. Sizes of 1 broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        check_strings(a, b)
        return TensorType(STRING, tuple(n if m == 1 else m for m, n in zip(a.shape, b.shape, strict=True)))

    def reference(self, a: Array, b: Array) -> Any:
        reserve(sum(map(text_length, np.broadcast_arrays(a, b))))
        return a + b


@functools.lru_cache(maxsize=1 << 16)
def _recased(character: str, upper: bool, alphabet: Alphabet) -> str:
    if alphabet == "ascii" and not character.isascii():
        return character
    if alphabet == "turkic" and character == ("i" if upper else "I"):
        return "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}" if upper else "\N{LATIN SMALL LETTER DOTLESS I}"
    if not upper:
        return character.lower()[0]
    return next(each for each in (character.upper(), character.title(), character) if len(each) == 1)


@dataclass(frozen=True)
class ChangeCase(Primitive):
    """One character for each, whatever its neighbours, as C's towupper and towlower have it."""

    upper: bool
    alphabet: Alphabet

    def infer(self, x: TensorType) -> TensorType:
        check_strings(x)
        return x

    def reference(self, x: Array) -> Array:
        return _each(self._change, x, STRING)

    def _change(self, text: str) -> str:
        if text.isascii() and self.alphabet != "turkic":
            return text.upper() if self.upper else text.lower()
        return text.translate({ord(each): _recased(each, self.upper, self.alphabet) for each in set(text)})


@dataclass(frozen=True)
class FullMatch(Primitive):
    pattern: str  # In RE2's syntax.

    def infer(self, x: TensorType) -> TensorType:
        check_strings(x)
        regex.compiled(self.pattern)
        return TensorType(BOOL, x.shape)

    def reference(self, x: Array) -> Array:
        return _each(regex.compiled(self.pattern).matches_whole, x, BOOL)


@dataclass(frozen=True)
class Splitting(Primitive):
    """Gives the parts of each string along a new last axis, padded to the most that any has, and their numbers."""

    width: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.width,)

    @property
    def padding(self) -> Array:
        return np.array("", STRING)

    def parts(self, text: str) -> list[Any]:
        raise NotImplementedError

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check_strings(x)
        return TensorType(self.padding.dtype, (*x.shape, self.width.dim)), TensorType(INT64, x.shape)

    def reference(self, x: Array) -> tuple[Array, Array]:
        rows = list(map(self.parts, texts_of(x, STRING.itemsize)))
        counts = np.fromiter(map(len, rows), INT64, x.size)
        reserve(x.size * int(counts.max(initial=0)) * self.padding.itemsize)
        table = np.full((x.size, counts.max(initial=0)), self.padding)
        for at, row in enumerate(rows):
            table[at, : len(row)] = row
        return table.reshape(*x.shape, table.shape[1]), counts.reshape(x.shape)


@dataclass(frozen=True)
class SplitAtDelimiter(Splitting):
    """An empty string has no parts."""

    delimiter: str | None  # None for runs of white space, which is also trimmed from both ends.
    max_splits: int  # Negative for no limit.

    def parts(self, text: str) -> list[str]:
        text = text.strip() if self.delimiter is None else text
        return text.split(self.delimiter, self.max_splits) if text else []


@dataclass(frozen=True)
class SplitAtPatterns(Splitting):
    """Splits at each pattern in turn, and drops the parts that have fewer than `least` characters."""

    patterns: tuple[str, ...]
    least: int

    def parts(self, text: str) -> list[str]:
        parts = [text]
        for pattern in map(regex.compiled, self.patterns):
            parts = [part for whole in parts for part in pattern.split(whole) if len(part) >= self.least]
        return parts


@dataclass(frozen=True)
class FindMatches(Splitting):
    pattern: str
    least: int  # Characters in a match.

    def parts(self, text: str) -> list[str]:
        return regex.compiled(self.pattern).find_all(text, self.least)


@dataclass(frozen=True)
class SplitCharacters(Splitting):
    def parts(self, text: str) -> list[str]:
        return list(text)


@dataclass(frozen=True)
class EncodeUtf8(Splitting):
    @property
    def padding(self) -> Array:
        return np.array(0, UINT8)

    def parts(self, text: str) -> list[int]:
        return list(text.encode(errors="surrogatepass"))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """It is compared by identity and is no tuple, so that neither a pass nor a run walks through its words."""

    words: Array

    @functools.cached_property
    def places(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.words.tolist())}


@dataclass(frozen=True)
class FindWords(Primitive):
    """The last place of each string in the vocabulary, or -1."""

    vocabulary: Vocabulary

    def infer(self, x: TensorType) -> TensorType:
        check_strings(x)
        return TensorType(INT64, x.shape)

    def reference(self, x: Array) -> Array:
        places = map(self.vocabulary.places.get, x.ravel().tolist(), [-1] * x.size)
        return np.fromiter(places, INT64, x.size).reshape(x.shape)

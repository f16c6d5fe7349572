"""Functions of strings. Patterns are in RE2's syntax, and match as much as they can.

Those that split give the parts along a new last axis, padded with empty strings, and the number of parts.
"""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir import regex
from opweave.ir.broadcasting import align
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import BITS, FLOAT64, FLOATS, INT64, UINT64, UNSIGNED, DType
from opweave.ir.graph import Value, apply
from opweave.ir.primitive import common_dtype
from opweave.ir.prims import strings
from opweave.ir.prims.strings import Alphabet
from opweave.ir.types import TensorType


def _widest(dtype: DType) -> DType:
    common_dtype("conversion to or from text", TensorType(dtype, ()), allowed=BITS | FLOATS)
    return FLOAT64 if dtype in FLOATS else UINT64 if dtype in UNSIGNED else INT64


def format_numbers(x: Value, float_format: str, *, nan: str = "nan", infinity: str = "inf") -> Value:
    """Bools become 0 and 1."""
    return apply(strings.FormatNumbers(float_format, nan, infinity), ops.cast(x, _widest(x.dtype)))


def parse_numbers(x: Value, like: DType) -> Value:
    """The number with which each string starts, in the 64-bit dtype of the same kind as `like`."""
    return apply(strings.ParseNumbers(_widest(like)), x)


def join(a: Value, b: Value) -> Value:
    return apply(strings.JoinStrings(), *align([a, b]))


def lower(x: Value, alphabet: Alphabet = "unicode") -> Value:
    return apply(strings.ChangeCase(False, alphabet), x)


def upper(x: Value, alphabet: Alphabet = "unicode") -> Value:
    return apply(strings.ChangeCase(True, alphabet), x)


def full_match(x: Value, pattern: str) -> Value:
    return apply(strings.FullMatch(pattern), x)


def _parts(op: strings.Splitting, x: Value) -> tuple[Value, Value]:
    parts, counts = x.graph.emit(op, x)
    return parts, counts


def split(x: Value, delimiter: str | None, max_splits: int = -1) -> tuple[Value, Value]:
    """Without a delimiter, at runs of white space."""
    return _parts(strings.SplitAtDelimiter(Symbol("parts"), delimiter, max_splits), x)


def split_at_patterns(x: Value, patterns: Sequence[str], least: int = 1) -> tuple[Value, Value]:
    """Parts of fewer than `least` characters are dropped."""
    for pattern in patterns:
        regex.compiled(pattern)  # A bad pattern is reported now, and not in a run.
    return _parts(strings.SplitAtPatterns(Symbol("parts"), tuple(patterns), least), x)


def find_matches(x: Value, pattern: str, least: int = 1) -> tuple[Value, Value]:
    """Matches of fewer than `least` characters are passed over."""
    regex.compiled(pattern)
    return _parts(strings.FindMatches(Symbol("matches"), pattern, least), x)


def characters(x: Value) -> tuple[Value, Value]:
    return _parts(strings.SplitCharacters(Symbol("characters")), x)


def utf8_bytes(x: Value) -> tuple[Value, Value]:
    """The parts are uint8, padded with zeros."""
    return _parts(strings.EncodeUtf8(Symbol("bytes")), x)

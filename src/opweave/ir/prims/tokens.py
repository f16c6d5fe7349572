"""Host primitives that cut strings of `bytes` into rows of tokens, and join them.

Rows lie end to end in a vector. Their splits are where each row starts, and last of all where the final one ends.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import reserve, text_length, texts_of
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import INT64, STRING, Array, DType
from opweave.ir.primitive import Primitive
from opweave.ir.prims.byte_strings import strings_of
from opweave.ir.prims.strings import check_strings
from opweave.ir.types import TensorType
from opweave.limits import check_time


def items_and_splits(rows: Sequence[Sequence[Any]], dtype: DType) -> tuple[Array, Array]:
    """The items of all rows, and the splits."""
    splits = np.fromiter(itertools.accumulate(map(len, rows), initial=0), INT64, len(rows) + 1)
    return np.fromiter(itertools.chain.from_iterable(rows), dtype, splits[-1]), splits


def ragged_rows(items: Array, splits: Array) -> list[list[Any]]:
    listed = items.tolist()
    return [listed[start:end] for start, end in itertools.pairwise(splits.tolist())]


@dataclass(frozen=True)
class _Tokenise(Primitive):
    """Takes a vector of strings and a separator."""

    total: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.total,)

    def splitter(self, separator: bytes) -> Callable[[bytes], list[bytes]]:
        raise NotImplementedError

    def infer(self, x: TensorType, separator: TensorType) -> tuple[TensorType, TensorType]:
        check_strings(x, separator)
        return TensorType(STRING, (self.total.dim,)), TensorType(INT64, (x.size + 1,))

    def reference(self, x: Array, separator: Array) -> tuple[Array, Array]:
        return items_and_splits(list(map(self.splitter(separator.item()), texts_of(x, STRING.itemsize))), STRING)


@dataclass(frozen=True)
class SplitAtBytes(_Tokenise):
    """At any of the separator's bytes, or between all bytes if it has none. An empty string has no tokens."""

    skips_empty: bool

    def splitter(self, separator: bytes) -> Callable[[bytes], list[bytes]]:
        if self.skips_empty or not separator:
            return re.compile(b"[^%s]+" % re.escape(separator) if separator else b"(?s).").findall
        split = re.compile(b"[%s]" % re.escape(separator)).split
        return lambda text: split(text) if text else []


@dataclass(frozen=True)
class SplitAtString(_Tokenise):
    """An empty separator stands for runs of white space."""

    max_splits: int  # Negative for no limit.

    def splitter(self, separator: bytes) -> Callable[[bytes], list[bytes]]:
        limit = self.max_splits
        if separator or limit < 0:
            return lambda text: text.split(separator or None, limit)

        def split(text: bytes) -> list[bytes]:
            # After the last token that is allowed comes the rest, even if that is nothing.
            parts = text.split(None, limit)
            return [*parts, b""] if len(parts) == limit else parts

        return split if limit else lambda text: [text]


@dataclass(frozen=True)
class JoinRows(Primitive):
    """The strings of each row of a matrix, with a separator between them."""

    def infer(self, x: TensorType, separator: TensorType) -> TensorType:
        check_strings(x, separator)
        return TensorType(STRING, x.shape[:1])

    def reference(self, x: Array, separator: Array) -> Array:
        reserve(text_length(x) + x.size * len(separator.item()))
        return strings_of(map(separator.item().join, x.tolist()))


@dataclass(frozen=True)
class JoinRagged(Primitive):
    """Takes a matrix, splits of its first axis and a separator. It joins each column within each span."""

    def infer(self, x: TensorType, splits: TensorType, separator: TensorType) -> TensorType:
        check_strings(x, separator)
        return TensorType(STRING, (splits.size - 1, x.shape[1]))

    def reference(self, x: Array, splits: Array, separator: Array) -> Array:
        reserve(text_length(x) + x.size * len(separator.item()))
        columns = x.T if splits.size > 1 else ()
        joined = strings_of(separator.item().join(row) for column in columns for row in ragged_rows(column, splits))
        return joined.reshape(x.shape[1], splits.size - 1).T


@dataclass(frozen=True)
class JoinNeighbours(Primitive):
    """The n-grams of each row of tokens, for one width after another."""

    total: Symbol
    widths: tuple[int, ...]
    separator: bytes
    pads: tuple[bytes, bytes]
    pad_count: int  # On each side, but always fewer than the width. Negative for as many as that allows.
    keeps_short: bool  # A row that has tokens but no n-gram gives itself.

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.total,)

    def infer(self, tokens: TensorType, splits: TensorType) -> tuple[TensorType, TensorType]:
        check_strings(tokens)
        return TensorType(STRING, (self.total.dim,)), splits

    def reference(self, tokens: Array, splits: Array) -> tuple[Array, Array]:
        if not tokens.size:  # Then not even the pads are joined.
            return tokens, splits
        reserve(self._most_bytes(tokens, rows=splits.size - 1))
        return items_and_splits(list(map(self._ngrams, ragged_rows(tokens, splits))), STRING)

    def _pads_for(self, width: int) -> int:
        return width - 1 if self.pad_count < 0 else min(self.pad_count, width - 1)

    def _most_bytes(self, tokens: Array, rows: int) -> int:
        """A token or a pad is in at most `width` of the n-grams of each width."""
        each = len(self.separator) + STRING.itemsize
        text, pair = text_length(tokens) + tokens.size * each, sum(map(len, self.pads)) + 2 * each
        total = text + rows * pair * self.pad_count if self.keeps_short and self.pad_count > 0 else 0
        for width in self.widths:
            pads = self._pads_for(width)
            total += max(min(width, tokens.size + 2 * pads - width + 1), 1) * (text + rows * pair * pads)
        return total

    def _padded(self, row: list[bytes], count: int) -> list[bytes]:
        return [self.pads[0]] * count + row + [self.pads[1]] * count

    def _ngrams(self, row: list[bytes]) -> list[bytes]:
        found: list[bytes] = []
        for width in self.widths:
            check_time()
            padded = self._padded(row, self._pads_for(width))
            if (starts := len(padded) - width + 1) > 0:
                found += map(self.separator.join, zip(*(padded[at : at + starts] for at in range(width))))
        if found or not (row and self.keeps_short):
            return found
        if self.pad_count < 0:
            raise InvalidInputError("a short row is to be kept, but the number of its pads is negative.")
        return [self.separator.join(self._padded(row, self.pad_count))]

"""The limits, for what a result's type does not tell: scratch, sizes that depend on data, and text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from opweave.errors import OutOfMemoryError
from opweave.ir.dtypes import Array
from opweave.limits import check_time, excess

OBJECT_BYTES = 64  # About what a short string or a tuple takes, with the reference to it.
VIEW_BYTES = 128  # The same for an array that has no memory of its own.
_ITEMS_BETWEEN_CHECKS = 64


def reserve(byte_count: int) -> None:
    """Call before allocating."""
    if cause := excess(byte_count):
        raise OutOfMemoryError(cause)


def text_length(x: Array) -> int:
    """Of all strings together. It may be far more than they take, because copying a tensor shares its strings."""
    return sum(map(len, x.ravel().tolist()))


def texts_of(x: Array, growth: int = 1) -> Iterator[Any]:
    """The strings in row-major order, if there is memory to make `growth` bytes from each of their characters."""
    texts: list[Any] = x.ravel().tolist()
    reserve(growth * sum(map(len, texts)))
    return in_time(texts)


def in_time(items: list[Any]) -> Iterator[Any]:
    """For a step of Python on each of them. It ends at the timeout."""

    def chunk(start: int) -> list[Any]:
        check_time()
        return items[start : start + _ITEMS_BETWEEN_CHECKS]

    return itertools.chain.from_iterable(map(chunk, range(0, len(items), _ITEMS_BETWEEN_CHECKS)))

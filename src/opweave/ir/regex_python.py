"""A pattern for Python's `re`, and the texts on which that is sure to be quick.

`re` is a hundred times as fast as a search in Python, but it tries each way through a pattern in turn, and no timeout
can stop it.
"""

from __future__ import annotations

import bisect
import functools
import math
import re
import sys
from collections.abc import Callable

from opweave.ir.regex_syntax import Choice, Leaf, Repeat, Tree, shortest, size_of

MAX_WAYS = 1 << 10  # From each character of any text, beside a few for each part of the pattern.
MAX_STEPS = 1 << 25  # Or else, from all the characters of one.


def source_of(tree: Tree, guard: str = "") -> str:
    """`guard` goes before each character."""
    if isinstance(tree, Leaf):
        return guard * tree.width + tree.source
    if isinstance(tree, Repeat):
        counts = f"{{{tree.least},{'' if tree.most is None else tree.most}}}"
        return f"(?:{source_of(tree.body, guard)}){counts}{'?' * tree.is_lazy}"
    rows = "|".join("".join(source_of(part, guard) for part in row) for row in tree.options)
    return f"({rows})" if tree.group else f"(?:{rows})"


def _ways(tree: Tree, longest_run: Callable[[Tree], int]) -> float:
    """At most so many lead through the pattern from one place, if no body is repeated more often than `longest_run`."""
    if isinstance(tree, Leaf):
        return 1.0
    if isinstance(tree, Choice):
        return sum(math.prod((_ways(part, longest_run) for part in row), start=1.0) for row in tree.options)
    if tree.most == 1:
        return _ways(tree.body, longest_run) + (tree.least == 0)
    if not _is_rigid(tree.body):
        return math.inf
    most = longest_run(tree.body) if tree.most is None else tree.most
    return float(max(most - tree.least, 0) + 1)


def _is_rigid(body: Tree) -> bool:
    """Whether there is one way through it, which takes some characters."""
    return shortest(body) > 0 and _ways(body, lambda _: sys.maxsize) == 1


def _without_tail(tree: Tree) -> Tree:
    """A repeated character at the very end has nothing after it that could send `re` back."""
    match tree:
        case Repeat(Leaf(width=1) as body, least):
            return Repeat(body, least, least)
        case Choice(options):
            return Choice(tuple((*row[:-1], *map(_without_tail, row[-1:])) for row in options))
    return tree


class Cost:
    """What `re` may need for a pattern, at worst."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._most_ways = _without_tail(tree), MAX_WAYS + 4 * size_of(tree)
        self.is_ever_low = self._allows(0, lambda _: 0)
        unsafe_bits = bisect.bisect(range(48), False, key=lambda bits: not self._allows(1 << bits, lambda _: 1 << bits))
        self._safe_length = (1 << unsafe_bits) // 2

    def _allows(self, length: int, longest_run: Callable[[Tree], int]) -> bool:
        return _ways(self._tree, longest_run) <= max(self._most_ways, MAX_STEPS // (length + 1))

    def is_low(self, text: str) -> bool:
        if len(text) <= self._safe_length:
            return True

        @functools.cache
        def longest_run(body: Tree) -> int:
            if not isinstance(body, Leaf):
                return len(text)
            return max(map(len, re.findall(f"(?:{body.source})+", text)), default=0)

        return self._allows(len(text), longest_run)

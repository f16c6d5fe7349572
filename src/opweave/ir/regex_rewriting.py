"""Replacing matches as RE2 does: the first alternative that matches wins, and groups capture.

Python's `re` agrees, but can take exponential time. It runs where it is sure to be quick. The rest is
searched by backtracking that never tries a state twice at one place.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence

from opweave.ir.regex_python import Cost, source_of
from opweave.ir.regex_states import states_of
from opweave.ir.regex_syntax import Choice, Leaf, Tree, parse, shortest
from opweave.limits import check_time

MALFORMED = re.compile("[\udc80-\udcff]")  # What stands for a byte that is not UTF-8. Nothing matches it.
_WELL_FORMED = f"(?!{MALFORMED.pattern})"

Spans = Sequence[tuple[int, int]]  # Of the match and each group, or (-1, -1) for a group that took no part.
Search = Callable[[str, int], Spans | None]


def as_text(encoded: bytes) -> str:
    return encoded.decode(errors="surrogateescape")


def _last_group(tree: Tree) -> int:
    if isinstance(tree, Choice):
        return max([tree.group or 0, *(_last_group(part) for row in tree.options for part in row)])
    return 0 if isinstance(tree, Leaf) else _last_group(tree.body)


class _Backtracker:
    def __init__(self, tree: Tree) -> None:
        self.states = states_of(tree)
        self.unmarked = (-1,) * (2 * _last_group(tree) + 2)
        leaves = {state.action for state in self.states if isinstance(state.action, Leaf)}
        self.tests = {leaf.source: re.compile(source_of(leaf, _WELL_FORMED)) for leaf in leaves}

    def search(self, text: str, start: int) -> Spans | None:
        tried: dict[int, int] = {}  # For each place, a bit for each state.
        for first in range(start, len(text) + 1):
            tried.pop(first - 1, None)
            waiting = [(len(self.states) - 1, first, self.unmarked)]
            while waiting:
                state, at, marks = waiting.pop()
                if (bits := tried.get(at, 0)) >> state & 1:
                    continue
                tried[at] = bits | 1 << state
                action, targets = self.states[state]
                if isinstance(action, int):
                    marks = (*marks[:action], at, *marks[action + 1 :])
                elif action is None:
                    check_time()
                elif found := self.tests[action.source].match(text, at):
                    at = found.end()
                else:
                    continue
                if not targets:
                    return list(zip(marks[::2], marks[1::2]))
                waiting += [(target, at, marks) for target in reversed(targets)]
        return None


def _search_by(pattern: re.Pattern[str]) -> Search:
    return lambda text, at: (
        [found.span(group) for group in range(pattern.groups + 1)] if (found := pattern.search(text, at)) else None
    )


class Rewriter:
    """In the replacement, \\0 to \\9 are groups and \\\\ is a backslash."""

    def __init__(self, pattern: bytes, replacement: bytes, everywhere: bool) -> None:
        tree, self._everywhere = parse(as_text(pattern), captures=True), everywhere
        self._tree, self._cost, groups = tree, Cost(tree), _last_group(tree)
        pieces = re.findall(r"(?s)\\.?|[^\\]+", as_text(replacement))
        self._pieces: list[str | int] = []
        for piece in pieces:
            if piece[0] == "\\" and piece[1:] not in list("0123456789\\"):
                break  # RE2 gives up here. It keeps what it has written, unless it replaces only once.
            self._pieces.append(piece if piece[0] != "\\" else "\\" if piece[1] == "\\" else int(piece[1]))
        lacks_group = any(re.fullmatch(r"\\[0-9]", piece) and int(piece[1]) > groups for piece in pieces)
        self._is_idle = lacks_group or (len(self._pieces) < len(pieces) and not everywhere)
        self._template = "".join(f"\\g<{p}>" if isinstance(p, int) else p.replace("\\", "\\\\") for p in self._pieces)
        suits_re = self._cost.is_ever_low
        self._quick_search = _search_by(re.compile(source_of(tree, _WELL_FORMED))) if suits_re else None
        # `sub` treats empty matches in its own way.
        self._direct = re.compile(source_of(tree)) if suits_re and shortest(tree) else None

    @functools.cached_property
    def _backtracker(self) -> _Backtracker:
        return _Backtracker(self._tree)

    def __call__(self, encoded: bytes) -> bytes:
        if self._is_idle:
            return encoded
        check_time()
        text = as_text(encoded)
        if self._quick_search is None or not self._cost.is_low(text):
            text = "".join(self._parts(text, self._backtracker.search))
        elif self._direct and (text.isascii() or not MALFORMED.search(text)):
            text = self._direct.sub(self._template, text, count=int(not self._everywhere))
        else:
            text = "".join(self._parts(text, self._quick_search))
        return text.encode(errors="surrogateescape")

    def _parts(self, text: str, search: Search) -> Iterator[str]:
        at, last_end = 0, None
        while at <= len(text) and (spans := search(text, at)):
            start, end = spans[0]
            if end == last_end:  # An empty match does not count where another has just ended.
                yield text[at : at + 1]
                at += 1
                continue
            yield text[at:start]
            yield from (text[slice(*spans[piece])] if isinstance(piece, int) else piece for piece in self._pieces)
            at = last_end = end
            if not self._everywhere:
                break
        yield text[at:]


@functools.lru_cache(maxsize=512)
def rewriter(pattern: bytes, replacement: bytes, everywhere: bool) -> Rewriter:
    return Rewriter(pattern, replacement, everywhere)

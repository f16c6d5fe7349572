"""Regular expressions in RE2's syntax. Of the matches that start first, the longest is found.

Python's `re` prefers the first alternative to the longest, and can take exponential time. Neither matters for a row
of repeated characters, so `re` runs those, and an automaton runs the rest.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from opweave.ir.regex_syntax import Choice, Leaf, Repeat, Tree, parse

MAX_BACKTRACKING_REPEATS = 3  # Each one can multiply the time of `re` by the length of the text.
MAX_REMEMBERED_STEPS = 1 << 16
ACCEPT = 0

States = frozenset[int]


class _Automaton:
    """Follows every path through the pattern at once, and remembers the steps that it has worked out."""

    def __init__(self, tree: Tree) -> None:
        self.leaves: list[Leaf | None] = [None]  # What each state must match. None only branches.
        self.targets: list[list[int]] = [[]]
        self.start = frozenset([self._add(tree, ACCEPT)])
        self.tests = {leaf: re.compile(leaf.source) for leaf in self.leaves if leaf}
        self.assertions = [leaf for leaf in self.tests if not leaf.width]
        self.steps: dict[tuple[States, str, tuple[Leaf, ...]], tuple[bool, States]] = {}

    def _state(self, leaf: Leaf | None, targets: list[int]) -> int:
        self.leaves.append(leaf)
        self.targets.append(targets)
        return len(self.leaves) - 1

    def _add(self, tree: Tree, then: int) -> int:
        """The state that matches `tree` and goes on to `then`."""
        if isinstance(tree, Leaf):
            return self._state(tree, [then])
        if isinstance(tree, Choice):
            starts = [functools.reduce(lambda at, part: self._add(part, at), each[::-1], then) for each in tree.options]
            return self._state(None, starts)
        at = self._state(None, [then])
        if tree.most is None:
            again = self._add(tree.body, at)
            self.targets[at].append(again)
            at, required = (again, tree.least - 1) if tree.least else (at, 0)
        else:
            required = tree.least
            for _ in range(tree.most - tree.least):
                at = self._state(None, [self._add(tree.body, at), then])
        for _ in range(required):
            at = self._add(tree.body, at)
        return at

    def _step(self, states: States, character: str, holding: tuple[Leaf, ...]) -> tuple[bool, States]:
        """Whether a match ends before the character, and the states after it."""
        seen, waiting, after = set(states), list(states), set[int]()
        while waiting:
            state = waiting.pop()
            leaf = self.leaves[state]
            if leaf is None or leaf in holding:
                waiting += set(self.targets[state]) - seen
                seen.update(self.targets[state])
            elif leaf.width and self.tests[leaf].match(character):
                after.update(self.targets[state])
        if len(self.steps) > MAX_REMEMBERED_STEPS:
            self.steps.clear()
        self.steps[states, character, holding] = step = ACCEPT in seen, frozenset(after)
        return step

    def longest(self, text: str, start: int) -> int | None:
        """Where the longest match from `start` ends."""
        states, end = self.start, None
        for at in range(start, len(text) + 1):
            holding = tuple(a for a in self.assertions if self.tests[a].match(text, at)) if self.assertions else ()
            key = states, text[at : at + 1], holding
            accepts, states = self.steps.get(key) or self._step(*key)
            end = at if accepts else end
            if not states:
                break
        return end


def _plain_source(tree: Choice) -> str | None:
    """The pattern for `re`, if it is a row of characters, a few of them repeated."""
    if len(tree.options) > 1 or sum(isinstance(part, Repeat) for part in tree.options[0]) > MAX_BACKTRACKING_REPEATS:
        return None
    source = ""
    for part in tree.options[0]:
        match part:
            case Leaf():
                source += part.source
            case Repeat(Leaf(body, width=1), least, most):
                source += f"{body}{{{least},{'' if most is None else most}}}"
            case _:
                return None
    return source


class Regex:
    def __init__(self, pattern: str) -> None:
        tree = parse(pattern)
        source = _plain_source(tree)
        self._engine = _Automaton(tree) if source is None else re.compile(source)

    def matches_whole(self, text: str) -> bool:
        if isinstance(self._engine, _Automaton):
            return self._engine.longest(text, 0) == len(text)
        return self._engine.fullmatch(text) is not None

    def _search(self, text: str, start: int) -> tuple[int, int] | None:
        if not isinstance(self._engine, _Automaton):
            found = self._engine.search(text, start)
            return found.span() if found else None
        for at in range(start, len(text) + 1):
            if (end := self._engine.longest(text, at)) is not None:
                return at, end
        return None

    def _spans(self, text: str, least: int) -> Iterator[tuple[int, int]]:
        """Every match. After one shorter than `least`, the search goes on from its second character."""
        at = 0
        while at <= len(text) and (span := self._search(text, at)):
            yield span
            at = span[1] if span[1] - span[0] >= least else span[0] + 1

    def find_all(self, text: str, least: int) -> list[str]:
        """The matches that have at least `least` characters, which must be 1 or more."""
        if least == 1 and not isinstance(self._engine, _Automaton):
            return list(filter(None, self._engine.findall(text)))
        return [text[start:end] for start, end in self._spans(text, least) if end - start >= least]

    def split(self, text: str) -> list[str]:
        """What lies between the matches. An empty match takes the next character with it."""
        parts, at = [], 0
        for start, end in self._spans(text, 1):
            parts.append(text[at:start])
            at = max(end, start + 1)
        return [*parts, text[at:]]


@functools.lru_cache(maxsize=512)
def compiled(pattern: str) -> Regex:
    return Regex(pattern)

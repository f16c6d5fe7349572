"""Regular expressions in RE2's syntax. Of the matches that start first, the longest is found.

Python's `re` prefers the first alternative to the longest. That does not matter for a row of repeated characters, so
`re` runs those where it is quick, and an automaton runs the rest.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from opweave.ir.regex_python import Cost, source_of
from opweave.ir.regex_states import ACCEPT, states_of
from opweave.ir.regex_syntax import Choice, Leaf, Repeat, Tree, parse
from opweave.limits import check_time

MAX_REMEMBERED_STATES = 1 << 18

States = frozenset[int]


class _Automaton:
    """Follows every path through the pattern at once, and remembers the steps that it has worked out."""

    def __init__(self, tree: Tree) -> None:
        self.states = states_of(tree)
        self.start = frozenset([len(self.states) - 1])
        leaves = {state.action for state in self.states if isinstance(state.action, Leaf)}
        self.tests = {leaf: re.compile(leaf.source) for leaf in leaves}
        self.assertions = [leaf for leaf in leaves if not leaf.width]
        self.steps: dict[tuple[States, str, tuple[Leaf, ...]], tuple[bool, States]] = {}
        self.remembered = 0

    def _step(self, states: States, character: str, holding: tuple[Leaf, ...]) -> tuple[bool, States]:
        """Whether a match ends before the character, and the states after it."""
        check_time()
        seen, waiting, after = set(states), list(states), set[int]()
        while waiting:
            action, targets = self.states[waiting.pop()]
            if not isinstance(action, Leaf) or action in holding:
                waiting += set(targets) - seen
                seen.update(targets)
            elif action.width and self.tests[action].match(character):
                after.update(targets)
        self.remembered += 4 + len(after)
        if self.remembered > MAX_REMEMBERED_STATES:
            self.steps, self.remembered = {}, 0
        self.steps[states, character, holding] = step = ACCEPT in seen, frozenset(after)
        return step

    def longest(self, text: str, start: int, hopeless: dict[int, States]) -> int | None:
        """Where the longest match from `start` ends.

        `hopeless` has, for each place, the states that earlier searches of this text followed in vain from there.
        """
        states, end = self.start, None
        since_end: list[tuple[int, States]] = []
        for at in range(start, len(text) + 1):
            holding = tuple(a for a in self.assertions if self.tests[a].match(text, at)) if self.assertions else ()
            key = states, text[at : at + 1], holding
            accepts, states = self.steps.get(key) or self._step(*key)
            if accepts:
                end, since_end = at, []
            if not states or (at in hopeless and states <= hopeless[at]):
                break
            since_end.append((at, states))
        for at, states in since_end:
            hopeless[at] = hopeless[at] | states if at in hopeless else states
        return end

    def search(self, text: str, start: int, hopeless: dict[int, States]) -> tuple[int, int] | None:
        check_time()
        for at in range(start, len(text) + 1):
            hopeless.pop(at - 1, None)
            if (end := self.longest(text, at, hopeless)) is not None:
                return at, end
        return None


def _is_row_of_characters(tree: Choice) -> bool:
    parts = (part.body if isinstance(part, Repeat) else part for part in tree.options[0])
    return len(tree.options) == 1 and all(isinstance(part, Leaf) for part in parts)


class Regex:
    def __init__(self, pattern: str) -> None:
        self._tree = parse(pattern)
        self._cost = Cost(self._tree)
        suits_re = _is_row_of_characters(self._tree) and self._cost.is_ever_low
        self._direct = re.compile(source_of(self._tree)) if suits_re else None

    @functools.cached_property
    def _automaton(self) -> _Automaton:
        return _Automaton(self._tree)

    def _direct_for(self, text: str) -> re.Pattern[str] | None:
        check_time()
        return self._direct if self._direct and self._cost.is_low(text) else None

    def matches_whole(self, text: str) -> bool:
        if direct := self._direct_for(text):
            return direct.fullmatch(text) is not None
        return self._automaton.longest(text, 0, {}) == len(text)

    def _spans(self, text: str, least: int) -> Iterator[tuple[int, int]]:
        """Every match. After one shorter than `least`, the search goes on from its second character."""
        direct, at = self._direct_for(text), 0
        hopeless: dict[int, States] = {}
        while at <= len(text):
            if direct:
                span = found.span() if (found := direct.search(text, at)) else None
            else:
                span = self._automaton.search(text, at, hopeless)
            if span is None:
                return
            yield span
            at = span[1] if span[1] - span[0] >= least else span[0] + 1

    def find_all(self, text: str, least: int) -> list[str]:
        """The matches that have at least `least` characters, which must be 1 or more."""
        if least == 1 and (direct := self._direct_for(text)):
            return list(filter(None, direct.findall(text)))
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

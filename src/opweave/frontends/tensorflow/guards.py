"""The conditionals of TensorFlow 1. What follows a Switch is dead unless its branch is taken, until a Merge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Choice(NamedTuple):
    """That a selector takes one of its branches. A bool's are false and then true."""

    selector: str
    taken: int
    branches: int


Guard: TypeAlias = frozenset[Choice]  # A tensor is alive if all of these hold.
ALWAYS: Guard = frozenset()


def either(guards: Sequence[Guard]) -> Guard | None:
    """The guard that holds when any of these does, if it needs no new selector."""
    common = frozenset.intersection(*guards)
    rests = {guard - common for guard in guards}
    singles = Counter((each.selector, each.branches) for rest in rests if len(rest) == 1 for each in rest)
    covers_all = any(count == branches for (_, branches), count in singles.items())
    return common if ALWAYS in rests or covers_all else None

"""A pattern as a graph of states, which can be searched without trying any state twice at one place."""

from __future__ import annotations

import functools
from typing import NamedTuple

from opweave.ir.regex_syntax import Choice, Leaf, Tree, shortest

ACCEPT = 0


class State(NamedTuple):
    """It matches a leaf, marks the place in a numbered slot, or does nothing. Then it goes to one of its targets."""

    action: Leaf | int | None
    targets: list[int]  # The preferred one first.


def states_of(tree: Tree) -> list[State]:
    """The last one is the start. Slots 2n and 2n + 1 are the ends of group n, and group 0 is the whole match."""
    states = [State(1, [])]

    def state(action: Leaf | int | None, targets: list[int]) -> int:
        states.append(State(action, targets))
        return len(states) - 1

    def add(then: int, tree: Tree) -> int:
        """The state that matches `tree` and goes on to `then`."""
        if isinstance(tree, Leaf):
            return state(tree, [then])
        if isinstance(tree, Choice):
            then = state(2 * tree.group + 1, [then]) if tree.group else then
            starts = [functools.reduce(add, reversed(row), then) for row in tree.options]
            return state(2 * tree.group if tree.group else None, starts)
        order, at = -1 if tree.is_lazy else 1, then
        if tree.most is None:
            loop = state(None, [])
            at = add(loop, tree.body)
            states[loop].targets.extend([at, then][::order])
            if not tree.least:
                at = loop if shortest(tree.body) else state(None, [at, then][::order])
        else:
            for _ in range(tree.most - tree.least):
                at = state(None, [add(at, tree.body), then][::order])
        for _ in range(tree.least - (tree.most is None)):
            at = add(at, tree.body)
        return at

    state(0, [add(ACCEPT, tree)])
    return states

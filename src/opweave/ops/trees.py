"""Decision trees, walked for all rows at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir.dtypes import INT32, INT64, Array
from opweave.ir.graph import Graph, Value
from opweave.ops import control

LESS, EQUAL, GREATER, MISSING = range(4)


@dataclass(frozen=True)
class Nodes:
    """Flat tables of the nodes of all trees. A leaf is its own successor, so a row that arrives early stays."""

    features: Array  # [nodes]
    thresholds: Array  # [nodes]
    successors: Array  # [nodes, 4]: where to go if the feature is LESS than the threshold, EQUAL, GREATER or MISSING.

    @property
    def is_leaf(self) -> Array:
        return (self.successors == np.arange(len(self.successors))[:, None]).all(1)

    def depth(self) -> int:
        """The most steps from any node to a leaf."""
        is_inner = remaining = ~self.is_leaf
        depth = 0
        while remaining.any():
            # Each round keeps the inner nodes that are one step further down, so only a cycle keeps them all.
            below = is_inner & (np.bincount(self.successors[remaining].ravel(), minlength=is_inner.size) > 0)
            if np.array_equal(below, remaining):
                raise InvalidModelError("a tree has a cycle, but every path must end at a leaf.")
            remaining, depth = below, depth + 1
        return depth


def with_sets(nodes: Nodes, sets: Mapping[int, Array]) -> Nodes:
    """Make these nodes, which test for equality, test for membership of a set, by a search in added nodes."""
    features, thresholds, successors = (each.tolist() for each in (nodes.features, nodes.thresholds, nodes.successors))

    def search(at: int, members: Array) -> int:
        absent, present, _, missing = nodes.successors[at]
        if not members.size:
            return int(absent)
        middle = members.size // 2
        successors.append([search(at, members[:middle]), present, search(at, members[middle + 1 :]), missing])
        features.append(features[at])
        thresholds.append(members[middle])
        return len(features) - 1

    for at, members in sets.items():
        top = search(at, np.unique(members))
        if members.size:
            thresholds[at], successors[at] = thresholds[top], successors[top]
        else:
            successors[at][EQUAL] = top
    return Nodes(np.array(features), np.array(thresholds, nodes.thresholds.dtype), np.array(successors))


def find_leaves(x: Value, nodes: Nodes, roots: Sequence[int]) -> Value:
    """The node, [rows, trees], at which each row of `x`, [rows, features], ends in each tree."""
    graph, depth = x.graph, nodes.depth()
    features, successors = graph.constant(nodes.features, INT32), graph.constant(nodes.successors, INT32)
    thresholds = graph.constant(nodes.thresholds, x.dtype)

    def descend(body: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        (at,) = carried
        seen = ops.gather(x, [ops.positions_along(at, 0), ops.gather(features, [at])])
        threshold = ops.gather(thresholds, [at])
        outcome = ops.where(ops.equal(seen, threshold), EQUAL, body.constant(GREATER, INT64))
        outcome = ops.where(ops.is_nan(seen), MISSING, ops.where(seen < threshold, LESS, outcome))
        return body.constant(True), [ops.gather(successors, [at, outcome])], []

    starts = ops.broadcast_to(graph.constant(roots, INT32), (x.shape[0], len(roots)))
    return control.while_loop(graph.constant(True), depth, [starts], descend)[0] if depth else starts


def add_in_order(table: Value, leaves: Value) -> Value:
    """Each row's sum of the rows of `table` at its leaves, rounded after each tree."""

    def add(_: Graph, totals: Sequence[Value], items: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        return [totals[0] + ops.gather(table, items)], []

    zeros = ops.full_like(table, 0, (leaves.shape[0], table.shape[1]))
    return control.scan([zeros], [ops.matrix_transpose(leaves)], add)[0]

"""Decision trees, walked for all rows at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Graph, Value
from opweave.ops import control

LESS, EQUAL, GREATER, MISSING = range(4)


@dataclass(frozen=True)
class Forest:
    """Flat tables of the nodes of all trees. A leaf is its own successor, so a row that arrives early stays."""

    roots: Value  # [trees]
    features: Value  # [nodes]
    thresholds: Value  # [nodes]
    successors: Value  # [nodes, 4]: where to go if the feature is LESS than the threshold, EQUAL, GREATER or MISSING.
    depth: int


def find_leaves(x: Value, forest: Forest) -> Value:
    """The node, [rows, trees], at which each row of `x`, [rows, features], ends in each tree."""

    def descend(body: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        (nodes,) = carried
        seen = ops.gather(x, [ops.positions_along(nodes, 0), ops.gather(forest.features, [nodes])])
        threshold = ops.gather(forest.thresholds, [nodes])
        outcome = ops.where(ops.equal(seen, threshold), EQUAL, body.constant(GREATER, INT64))
        outcome = ops.where(ops.is_nan(seen), MISSING, ops.where(seen < threshold, LESS, outcome))
        return body.constant(True), [ops.gather(forest.successors, [nodes, outcome])], []

    roots = ops.broadcast_to(forest.roots, (x.shape[0], forest.roots.size))
    return control.while_loop(x.graph.constant(True), forest.depth, [roots], descend)[0] if forest.depth else roots

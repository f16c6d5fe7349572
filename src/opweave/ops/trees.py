"""Decision trees, walked for all rows at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dtypes import FLOATS, INT32, INT64, Array
from opweave.ir.graph import Graph, Value, apply
from opweave.ir.primitive import Requirement, common_dtype
from opweave.ir.prims.control import Composite
from opweave.ir.types import TensorType
from opweave.ops import control

LESS, EQUAL, GREATER, MISSING = range(4)


@dataclass(frozen=True, eq=False)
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
        is_inner = ~self.is_leaf
        parents = np.bincount(self.successors[is_inner].ravel(), minlength=is_inner.size)
        level, depth = np.flatnonzero(is_inner & (parents == 0)), 0
        while level.size:  # A node joins a level once all its parents have been in one, so those of a cycle never do.
            children, edges = np.unique(self.successors[level], return_counts=True)
            parents[children] -= edges
            level, depth = children[is_inner[children] & (parents[children] == 0)], depth + 1
        if parents.any():
            raise InvalidModelError("a tree has a cycle, but every path must end at a leaf.")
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


@dataclass(frozen=True)
class FindLeaves(Composite):
    """The node, [rows, trees], at which each row of [rows, features] ends in each tree."""

    nodes: Nodes
    roots: tuple[int, ...]
    depth: int

    def infer(self, x: TensorType) -> TensorType:
        common_dtype("a tree", x, allowed=FLOATS)
        return TensorType(INT32, (x.shape[0], len(self.roots)))

    def requirements(self, x: TensorType) -> Iterator[Requirement]:
        for feature in (int(self.nodes.features.min()), int(self.nodes.features.max())):
            exists = dims.less(feature, x.shape[1]) if feature >= 0 else 0
            yield Requirement(exists, "a tree reads feature {}, but the input has {}.", (feature, x.shape[1]))

    def decompose(self, x: Value) -> Value:
        graph, nodes = x.graph, self.nodes
        features, successors = graph.constant(nodes.features, INT32), graph.constant(nodes.successors, INT32)
        thresholds = graph.constant(nodes.thresholds, x.dtype)

        def descend(body: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
            (at,) = carried
            seen = ops.gather(x, [ops.positions_along(at, 0), ops.gather(features, [at])])
            threshold = ops.gather(thresholds, [at])
            outcome = ops.where(ops.equal(seen, threshold), EQUAL, body.constant(GREATER, INT64))
            outcome = ops.where(ops.is_nan(seen), MISSING, ops.where(seen < threshold, LESS, outcome))
            return body.constant(True), [ops.gather(successors, [at, outcome])], []

        return control.while_loop(graph.constant(True), self.depth, [_at_roots(x, self.roots)], descend)[0]


def _at_roots(x: Value, roots: Sequence[int]) -> Value:
    return ops.broadcast_to(x.graph.constant(roots, INT32), (x.shape[0], len(roots)))


def find_leaves(x: Value, nodes: Nodes, roots: Sequence[int]) -> Value:
    places = np.r_[nodes.successors.ravel(), roots]
    if places.size and not 0 <= places.min() <= places.max() < len(nodes.features):
        raise InvalidModelError(f"a root or a child is not among the {len(nodes.features)} nodes.")
    depth = nodes.depth() if len(roots) else 0
    return apply(FindLeaves(nodes, tuple(map(int, roots)), depth), x) if depth else _at_roots(x, roots)


def add_in_order(table: Array, leaves: Value) -> Value:
    """Each row's sum of the rows of `table` at its leaves, rounded after each tree."""
    count = table.shape[1]
    # Each sum waits for the last one's store, which is quick only for a whole vector.
    width = 1 << (count - 1).bit_length() if 0 < count < 16 else count
    padded = leaves.graph.constant(np.pad(table, [(0, 0), (0, width - count)]))
    rows = ops.broadcast_to(ops.positions_along(leaves, 0), leaves.shape)
    zeros = ops.full_like(padded, 0, (leaves.shape[0], width))
    return ops.narrow(ops.scatter(zeros, [rows], ops.gather(padded, [leaves]), combine="add"), 1, 0, count)

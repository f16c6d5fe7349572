"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import math
from collections.abc import Sized
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.operators.ml_conventions import ML, check_features, class_labels, transformed
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array
from opweave.ir.graph import Value
from opweave.ops import trees

# Whether the true branch is taken when the feature is less than the threshold, equal, greater, or unordered.
MODES = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
    "LEAF": (False, False, False, False),
}
# What a leaf without a vote holds, how a leaf's votes combine, and how the trees' do.
AGGREGATES = {
    "SUM": (0.0, np.add, ops.reduce_sum),
    "AVERAGE": (0.0, np.add, ops.reduce_mean),
    "MIN": (math.inf, np.minimum, ops.reduce_min),
    "MAX": (-math.inf, np.maximum, ops.reduce_max),
}


def _numbers(name: str, listed: Floats, tensor: Array | None) -> Array:
    if tensor is None:
        return np.array(listed, FLOAT32)
    if listed:
        raise InvalidModelError(f"it has both {name} and {name}_as_tensor, but it may have only one.")
    if tensor.dtype not in (FLOAT32, FLOAT64):
        raise InvalidModelError(f"{name}_as_tensor holds {tensor.dtype}, but it must hold float32 or float64.")
    return tensor.reshape(-1)


def _check_lengths(prefix: str, **lists: Sized) -> None:
    if len({len(each) for each in lists.values()}) != 1 or not any(map(len, lists.values())):
        found = ", ".join(f"{prefix}_{name} has {len(each)}" for name, each in lists.items())
        raise InvalidModelError(f"of entries, {found}, but all must have the same number, and at least 1.")


class _Nodes:
    """The nodes_* attributes, checked, with each node known by its place in them."""

    def __init__(
        self,
        tree_ids: Ints,
        node_ids: Ints,
        modes: Strings,
        features: Ints,
        thresholds: Array,
        if_true: Ints,
        if_false: Ints,
        missing_is_true: Ints,
    ) -> None:
        missing_is_true = missing_is_true or (0,) * len(node_ids)
        _check_lengths(
            "nodes",
            treeids=tree_ids,
            nodeids=node_ids,
            modes=modes,
            featureids=features,
            values=thresholds,
            truenodeids=if_true,
            falsenodeids=if_false,
            missing_value_tracks_true=missing_is_true,
        )
        for mode in dict.fromkeys(modes):
            one_of("a node's mode", mode, list(MODES))
        self.places: dict[tuple[int, int], int] = {}
        for at, (tree, node) in enumerate(zip(tree_ids, node_ids)):
            if self.places.setdefault((tree, node), at) != at:
                raise InvalidModelError(f"tree {tree} has node {node} twice, but ids must be unique within a tree.")
        children = {
            at: (self.place(tree, if_true[at], "a true branch"), self.place(tree, if_false[at], "a false branch"))
            for at, tree in enumerate(tree_ids)
            if modes[at] != "LEAF"
        }
        self.depth = self._depth(children)
        self.roots = self._roots(children)
        self.thresholds = thresholds
        self.features = [feature if at in children else 0 for at, feature in enumerate(features)]
        if min(self.features) < 0:
            raise InvalidModelError(f"a node reads feature {min(self.features)}, but features are counted from 0.")
        is_true = np.array([MODES[mode] for mode in modes])
        # The walk takes every number to be greater than a NaN threshold.
        is_true[:, trees.GREATER] = np.where(np.isnan(thresholds), is_true[:, trees.MISSING], is_true[:, trees.GREATER])
        is_true[:, trees.MISSING] |= np.array(missing_is_true, bool)
        pairs = np.array([children.get(at, (at, at)) for at in range(len(modes))])
        self.successors = np.where(is_true, pairs[:, :1], pairs[:, 1:])

    def place(self, tree: int, node: int, user: str) -> int:
        if (tree, node) not in self.places:
            raise InvalidModelError(f"{user} names node {node} of tree {tree}, but it must name a node that exists.")
        return self.places[tree, node]

    def _depth(self, children: dict[int, tuple[int, int]]) -> int:
        heights: dict[int, int] = {}
        try:
            for at in TopologicalSorter(children).static_order():
                heights[at] = max((heights[child] + 1 for child in children.get(at, ())), default=0)
        except CycleError as error:
            tree, node = list(self.places)[error.args[1][0]]
            message = f"tree {tree} has a cycle through node {node}, but every path must end at a leaf."
            raise InvalidModelError(message) from None
        return max(heights.values(), default=0)

    def _roots(self, children: dict[int, tuple[int, int]]) -> list[int]:
        below = {child for pair in children.values() for child in pair}
        roots: dict[int, int] = {}
        for (tree, node), at in self.places.items():
            if roots.setdefault(tree, at) == at and at in below:
                raise UnsupportedError(f"tree {tree} starts with its inner node {node}, but the root must come first.")
        return list(roots.values())

    def leaves(self, x: Value) -> Value:
        check_features(x)
        if x.rank != 2:
            raise InvalidModelError(f"the input is {x.type}, but it needs a row axis and a feature axis.")
        graph, last = x.graph, max(self.features)
        if self.depth:
            message = f"a node reads feature {last}, but the input has {{}} features, counted from 0."
            graph.require(dims.less(last, x.shape[1]), message, x.shape[1])
        dtype = FLOAT64 if FLOAT64 in (x.dtype, self.thresholds.dtype) else FLOAT32
        forest = trees.Forest(
            graph.constant(self.roots, INT32),
            graph.constant(self.features, INT32),
            graph.constant(self.thresholds, dtype),
            graph.constant(self.successors, INT32),
            self.depth,
        )
        return trees.find_leaves(ops.cast(x, dtype), forest)


@dataclass(frozen=True)
class _Votes:
    """The target_* or class_* attributes: each entry gives one column a weight at one leaf."""

    prefix: str
    tree_ids: Ints
    node_ids: Ints
    columns: Ints
    weights: Array

    def tally(self, x: Value, nodes: _Nodes, count: int, aggregate: str) -> tuple[Value, Value]:
        """The scores, [rows, count], and which of them had a vote."""
        prefix, graph = self.prefix, x.graph
        _check_lengths(prefix, treeids=self.tree_ids, nodeids=self.node_ids, ids=self.columns, weights=self.weights)
        for column in (min(self.columns), max(self.columns)):
            if not 0 <= column < count:
                raise InvalidModelError(f"{prefix}_ids has {column}, but each must be from 0 to {count - 1}.")
        neutral, combine, reduce = AGGREGATES[one_of("aggregate_function", aggregate, list(AGGREGATES))]
        places = np.array([nodes.place(*key, f"{prefix}_nodeids") for key in zip(self.tree_ids, self.node_ids)])
        dtype = FLOAT64 if FLOAT64 in (x.dtype, self.weights.dtype) else FLOAT32
        table = np.full((len(nodes.places), count), neutral, dtype)
        combine.at(table, (places, np.array(self.columns)), self.weights)
        has_vote = np.zeros(table.shape, np.uint8)
        has_vote[places, self.columns] = 1
        if count == 1:  # ONNX Runtime then gives each leaf exactly one weight, which by default is 0.
            if has_vote.sum() < len(places):
                raise UnsupportedError("a leaf has several weights for the only score, but only one is supported.")
            table[has_vote == 0] = 0
            has_vote[:] = 1
        leaves = nodes.leaves(x)
        scores = reduce(ops.gather(graph.constant(table), [leaves]), [1])
        voted = ops.reduce_max(ops.gather(graph.constant(has_vote), [leaves]), [1]) > 0
        return scores, voted


def _plus_base(scores: Value, base: Array) -> Value:
    if base.size not in (0, scores.shape[1]):
        raise InvalidModelError(f"base_values has {base.size} entries, but it must have {scores.shape[1]} or none.")
    return scores + scores.graph.constant(base, scores.dtype) if base.size else scores


@onnx_op("TreeEnsembleRegressor", since=1, through=4, domain=ML)
def tree_ensemble_regressor(
    x: Value,
    *,
    aggregate_function: str = "SUM",
    n_targets: int,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_modes: Strings,
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
) -> Value:
    if n_targets < 1:
        raise InvalidModelError(f"n_targets is {n_targets}, but it must be at least 1.")
    nodes = _Nodes(
        nodes_treeids,
        nodes_nodeids,
        nodes_modes,
        nodes_featureids,
        _numbers("nodes_values", nodes_values, nodes_values_as_tensor),
        nodes_truenodeids,
        nodes_falsenodeids,
        nodes_missing_value_tracks_true,
    )
    weights = _numbers("target_weights", target_weights, target_weights_as_tensor)
    votes = _Votes("target", target_treeids, target_nodeids, target_ids, weights)
    scores, voted = votes.tally(x, nodes, n_targets, aggregate_function)
    scores = _plus_base(scores, _numbers("base_values", base_values, base_values_as_tensor))
    # ONNX Runtime leaves a target without a vote at 0, whatever its base value.
    return transformed(ops.where(voted, scores, 0), post_transform)


def _from_single_score(score: Value, is_probability: bool, post_transform: str) -> tuple[Value, Value]:
    """The winner and the two scores, from a column that speaks for the second class."""
    if post_transform == "PROBIT":
        raise UnsupportedError("PROBIT is not supported for two classes with a single score.")
    winner = ops.cast(ops.squeeze(score, [1]) > (0.5 if is_probability else 0), INT64)
    if post_transform == "LOGISTIC":
        return winner, transformed(ops.concat([-score, score], 1), post_transform)
    # ONNX Runtime applies no softmax here.
    score = transformed(score, post_transform)
    return winner, ops.concat([1 - score if is_probability else -score, score], 1)


@onnx_op("TreeEnsembleClassifier", since=1, through=4, domain=ML)
def tree_ensemble_classifier(
    x: Value,
    *,
    class_ids: Ints,
    class_nodeids: Ints,
    class_treeids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_modes: Strings,
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
) -> list[Value]:
    labels = class_labels(x.graph, classlabels_int64s, classlabels_strings)
    count = len(classlabels_int64s or classlabels_strings)
    if count == 1:
        raise UnsupportedError("it has one class, but only two or more are supported.")
    nodes = _Nodes(
        nodes_treeids,
        nodes_nodeids,
        nodes_modes,
        nodes_featureids,
        _numbers("nodes_values", nodes_values, nodes_values_as_tensor),
        nodes_truenodeids,
        nodes_falsenodeids,
        nodes_missing_value_tracks_true,
    )
    weights = _numbers("class_weights", class_weights, class_weights_as_tensor)
    votes = _Votes("class", class_treeids, class_nodeids, class_ids, weights)
    base = _numbers("base_values", base_values, base_values_as_tensor)
    is_single = count == 2 and set(class_ids) == {0}
    if count == 2 and (set(class_ids) == {1} or base.size > is_single):
        raise UnsupportedError(
            f"it has two classes, weights for {sorted(set(class_ids))} and {base.size} base values, but only weights "
            "for class 0 with at most one base value, or for both classes with none, are supported."
        )
    scores, voted = votes.tally(x, nodes, 1 if is_single else count, "SUM")
    scores = _plus_base(scores, base)
    if is_single:
        winner, scores = _from_single_score(scores, bool((weights >= 0).all()), post_transform)
        return [ops.gather(labels, [winner]), scores]
    # A class that has neither a vote nor a base value cannot win. Of two scored classes ONNX Runtime answers
    # with the sign of the second score, as a 0 or 1 that is no label, and that is not followed.
    winner = ops.arg_max(scores if base.size else ops.where(voted, scores, -math.inf), 1)
    return [ops.gather(labels, [winner]), transformed(scores, post_transform)]

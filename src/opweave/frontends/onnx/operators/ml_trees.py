"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import ML
from opweave.frontends.onnx.operators.ml_conventions import check_features, class_labels, transformed, two_scores
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.budget import reserve
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT64, Array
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


def check_lengths(prefix: str, **lists: Sized) -> None:
    if len({len(each) for each in lists.values()}) != 1 or not any(map(len, lists.values())):
        found = ", ".join(f"{prefix}_{name} has {len(each)}" for name, each in lists.items())
        raise InvalidModelError(f"of entries, {found}, but all must have the same number, and at least 1.")


def successors_by_mode(modes: Sequence[str], thresholds: Array, missing_is_true: Ints, branches: Array) -> Array:
    """The successors of `trees.Nodes`, from each node's true and false branch."""
    is_true = np.array([MODES[mode] for mode in modes])
    # The walk takes every number to be greater than a NaN threshold.
    is_true[:, trees.GREATER] = np.where(np.isnan(thresholds), is_true[:, trees.MISSING], is_true[:, trees.GREATER])
    is_true[:, trees.MISSING] |= np.array(missing_is_true, bool)
    if (looping := (branches == np.arange(len(modes))[:, None]).any(1) & (np.array(modes) != "LEAF")).any():
        raise InvalidModelError(f"the node at {looping.argmax()} is a cycle, but every path must end at a leaf.")
    return np.where(is_true, branches[:, :1], branches[:, 1:])


def reach_leaves(x: Value, nodes: trees.Nodes, roots: Sequence[int]) -> Value:
    check_features(x)
    if x.rank != 2:
        raise InvalidModelError(f"the input is {x.type}, but it needs a row axis and a feature axis.")
    first, last = nodes.features.min(), int(nodes.features.max())
    if first < 0:
        raise InvalidModelError(f"a node reads feature {first}, but features are counted from 0.")
    if not nodes.is_leaf.all():
        message = f"a node reads feature {last}, but the input has {{}} features, counted from 0."
        x.graph.require(dims.less(last, x.shape[1]), message, x.shape[1])
    dtype = FLOAT64 if FLOAT64 in (x.dtype, nodes.thresholds.dtype) else FLOAT32
    return trees.find_leaves(ops.cast(x, dtype), nodes, roots)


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
        check_lengths(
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
        # As in ONNX Runtime, a tree starts at the first of its nodes to be listed.
        self.roots = np.sort(np.unique(tree_ids, return_index=True)[1]).tolist()
        branches = np.array([children.get(at, (at, at)) for at in range(len(modes))])
        self.tables = trees.Nodes(
            np.array([feature if at in children else 0 for at, feature in enumerate(features)]),
            thresholds,
            successors_by_mode(modes, thresholds, missing_is_true, branches),
        )

    def place(self, tree: int, node: int, user: str) -> int:
        if (tree, node) not in self.places:
            raise InvalidModelError(f"{user} names node {node} of tree {tree}, but it must name a node that exists.")
        return self.places[tree, node]


@dataclass(frozen=True)
class _Votes:
    """The target_* or class_* attributes: each entry gives one column a weight at one leaf."""

    prefix: str
    tree_ids: Ints
    node_ids: Ints
    columns: Ints
    weights: Array

    def tally(self, x: Value, nodes: _Nodes, count: int, aggregate: str, *, is_one_target: bool) -> tuple[Value, Value]:
        """The scores, [rows, count], and which of them had a vote."""
        prefix, graph = self.prefix, x.graph
        check_lengths(prefix, treeids=self.tree_ids, nodeids=self.node_ids, ids=self.columns, weights=self.weights)
        for column in (min(self.columns), max(self.columns)):
            if not 0 <= column < count:
                raise InvalidModelError(f"{prefix}_ids has {column}, but each must be from 0 to {count - 1}.")
        neutral, combine, reduce = AGGREGATES[one_of("aggregate_function", aggregate, list(AGGREGATES))]
        places = np.array([nodes.place(*key, f"{prefix}_nodeids") for key in zip(self.tree_ids, self.node_ids)])
        dtype = FLOAT64 if FLOAT64 in (x.dtype, self.weights.dtype) else FLOAT32
        reserve(len(nodes.places) * count * (dtype.itemsize + 1))
        table = np.full((len(nodes.places), count), neutral, dtype)
        # Where there is one score, ONNX Runtime reads only the first weight of a leaf.
        used = np.unique(places, return_index=True)[1] if is_one_target else slice(None)
        combine.at(table, (places[used], np.array(self.columns)[used]), self.weights[used])
        has_vote = np.zeros(table.shape, np.uint8)
        has_vote[places, self.columns] = 1
        if count == 1:  # ONNX Runtime then gives each leaf exactly one weight, which by default is 0.
            table[has_vote == 0] = 0
            has_vote[:] = 1
        leaves = reach_leaves(x, nodes.tables, nodes.roots)
        if is_positive := prefix == "class" and (self.weights >= 0).all():
            # A random forest's votes often tie, and then rounding picks the label. This rounds as ONNX Runtime does.
            scores = trees.add_in_order(table, leaves)
        else:
            scores = reduce(ops.gather(graph.constant(table), [leaves]), [1])
        if len(nodes.roots) and has_vote[nodes.tables.is_leaf].all():
            return scores, ops.broadcast_to(graph.constant(True), scores.shape)
        if is_positive and (table[has_vote == 1] > 0).all():
            return scores, scores > 0
        voted = ops.reduce_max(ops.gather(graph.constant(has_vote), [leaves]), [1]) > 0
        return scores, voted


def _plus_base(scores: Value, base: Array) -> Value:
    if base.size not in (0, scores.shape[1]):
        raise InvalidModelError(f"base_values has {base.size} entries, but it must have {scores.shape[1]} or none.")
    return scores + scores.graph.constant(base, scores.dtype) if base.size else scores


@onnx_op("TreeEnsembleRegressor", since=1, domain=ML)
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
    scores, voted = votes.tally(x, nodes, n_targets, aggregate_function, is_one_target=n_targets == 1)
    scores = _plus_base(scores, _numbers("base_values", base_values, base_values_as_tensor))
    # ONNX Runtime leaves a target without a vote at 0, whatever its base value.
    return transformed(ops.where(voted, scores, 0), post_transform)


def _two_with_base(scores: Value, voted: Value, base: Array) -> Value:
    """The specification leaves base values for two classes open, so this follows ONNX Runtime."""
    first, second = ops.split(scores, 1, (1, 1))
    if base.size == 2:
        second = first + base[1]
        first = ops.where(ops.narrow(voted, 1, 1, 1), -second, first + base[0])
    else:
        first = _plus_base(first, base)
    return ops.where(voted, ops.concat([first, second], 1), 0)


@onnx_op("TreeEnsembleClassifier", since=1, domain=ML)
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
    is_single = count == 2 and set(class_ids) == {0} and base.size < 2
    scores, voted = votes.tally(x, nodes, 1 if is_single else count, "SUM", is_one_target=count == 1)
    scores = _two_with_base(scores, voted, base) if count == 2 and not is_single else _plus_base(scores, base)
    is_probability = bool((weights >= 0).all())
    if count == 2 and len(set(class_ids)) == 1:  # Whichever column has the weights, it speaks for the second class.
        winner = ops.cast(ops.take(scores, x.graph.constant(class_ids[0]), 1) > (0.5 if is_probability else 0), INT64)
    else:
        # A class that has neither a vote nor a base value cannot win. Of one class, or of two with weights, ONNX
        # Runtime answers with the sign of the last score, as a 0 or 1 that is no label, and that is not followed.
        winner = ops.arg_max(scores if base.size else ops.where(voted, scores, -math.inf), 1)
    if is_single:
        return [ops.gather(labels, [winner]), two_scores(scores, post_transform, is_probability=is_probability)]
    return [ops.gather(labels, [winner]), transformed(scores, post_transform)]

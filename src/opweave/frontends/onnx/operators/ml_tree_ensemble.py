"""TreeEnsemble, which replaces the classifier and the regressor from opset 5 of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import ML
from opweave.frontends.onnx.operators.ml_conventions import POST_TRANSFORMS
from opweave.frontends.onnx.operators.ml_trees import AGGREGATES, MODES, check_lengths, reach_leaves, successors_by_mode
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, Array
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import trees

MEMBER = 6
# In the order of the numbers that stand for them. A test of membership starts as a test of equality.
NUMBERED_MODES = (*list(MODES)[:MEMBER], "BRANCH_EQ")
NUMBERED_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
NUMBERED_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def _within(name: str, numbers: Sequence[int] | Array, count: int) -> None:
    for number in numbers:
        if not 0 <= number < count:
            raise InvalidModelError(f"{name} has the value {number}, but it must be from 0 to {count - 1}.")


def _branches(side: str, ids: Ints, is_leaf: Ints, leaves: int) -> Array:
    """Where each node's branch leads, with the leaves numbered after the other nodes."""
    numbers, ends = np.array(ids, INT64), np.array(is_leaf, bool)
    _within(f"nodes_{side}nodeids, for a leaf,", numbers[ends], leaves)
    _within(f"nodes_{side}nodeids, for a node,", numbers[~ends], len(ids))
    return numbers + ends * len(ids)


def _sets(values: Array | None, count: int) -> list[Array]:
    """Each set is ended by a NaN, which the last may lack."""
    listed = np.zeros(0) if values is None else values.reshape(-1).astype(FLOAT64)
    sets = [each[~np.isnan(each)] for each in np.split(listed, np.flatnonzero(np.isnan(listed)) + 1) if each.size]
    if len(sets) != count:
        raise InvalidModelError(f"membership_values has {len(sets)} sets, but {count} nodes test for membership.")
    return sets


@onnx_op("TreeEnsemble", since=5, domain=ML)
def tree_ensemble(
    x: Value,
    *,
    aggregate_function: int = 1,
    leaf_targetids: Ints,
    leaf_weights: Array,
    membership_values: Array | None = None,
    n_targets: int | None = None,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    post_transform: int = 0,
    tree_roots: Ints,
) -> Value:
    common_dtype("TreeEnsemble", x.tensor, allowed=frozenset({FLOAT16, FLOAT32, FLOAT64}))
    tensors = nodes_splits, leaf_weights, nodes_splits if membership_values is None else membership_values
    if nodes_modes.dtype.kind not in "iu" or any(each.dtype.kind != "f" for each in tensors):
        raise InvalidModelError("nodes_modes must hold integers, and the splits, weights and members floats.")
    modes, splits, weights = nodes_modes.reshape(-1), nodes_splits.reshape(-1), leaf_weights.reshape(-1)
    missing_is_true = nodes_missing_value_tracks_true or (0,) * modes.size
    check_lengths(
        "nodes",
        modes=modes,
        splits=splits,
        featureids=nodes_featureids,
        trueleafs=nodes_trueleafs,
        truenodeids=nodes_truenodeids,
        falseleafs=nodes_falseleafs,
        falsenodeids=nodes_falsenodeids,
        missing_value_tracks_true=missing_is_true,
    )
    check_lengths("leaf", targetids=leaf_targetids, weights=weights)
    check_lengths("tree", roots=tree_roots)
    targets = max(leaf_targetids) + 1 if n_targets is None else n_targets
    _within("leaf_targetids", leaf_targetids, targets)
    _within("tree_roots", tree_roots, modes.size)
    _within("nodes_modes", modes, len(NUMBERED_MODES))
    _within("aggregate_function", [aggregate_function], len(NUMBERED_AGGREGATES))
    _within("post_transform", [post_transform], len(NUMBERED_TRANSFORMS))

    if_true = _branches("true", nodes_truenodeids, nodes_trueleafs, weights.size)
    if_false = _branches("false", nodes_falsenodeids, nodes_falseleafs, weights.size)
    leaves, tests = np.arange(weights.size) + modes.size, np.flatnonzero(modes == MEMBER)
    named = [NUMBERED_MODES[mode] for mode in modes]
    successors = successors_by_mode(named, splits, missing_is_true, np.stack([if_true, if_false], 1))
    nodes = trees.Nodes(
        np.pad(np.array(nodes_featureids, INT64), (0, weights.size)),
        np.pad(splits, (0, weights.size)),
        np.concatenate([successors, np.repeat(leaves[:, None], 4, 1)]),
    )
    nodes = trees.with_sets(nodes, dict(zip(tests, _sets(membership_values, tests.size))))

    wide = ops.widen(x)
    neutral, _, reduce = AGGREGATES[NUMBERED_AGGREGATES[aggregate_function]]
    reached = ops.unsqueeze(reach_leaves(wide, nodes, tree_roots) - modes.size, [2])
    is_for_target = ops.equal(
        ops.gather(x.graph.constant(leaf_targetids, INT64), [reached]), ops.iota(x.graph, targets)
    )
    scores = reduce(
        ops.where(is_for_target, ops.gather(x.graph.constant(weights, wide.dtype), [reached]), neutral), [1]
    )
    if neutral:  # A target without a vote is 0.
        scores = ops.where(ops.reduce_max(ops.cast(is_for_target, INT64), [1]) > 0, scores, 0)
    return ops.cast(POST_TRANSFORMS[NUMBERED_TRANSFORMS[post_transform]](scores), x.dtype)

import numpy as np
from onnx import numpy_helper
from oracle import Case, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

X = np.round(2 * normal(40, 3))
HOLES = np.where(normal(40, 3, seed=1) > 0.8, np.nan, X).astype(np.float32)


def ensemble(name, x=HOLES, modes=(0, 0, 0), members=(), **changes):
    """Trees of depths 2 and 1."""
    tensors = {"nodes_splits": [0, 1, -1], "leaf_weights": [0.125, 0.25, 0.375, -0.5, 0.625]}
    tensors |= {"membership_values": members} if members else {}
    attributes = {
        **{key: numpy_helper.from_array(np.array(numbers, x.dtype)) for key, numbers in tensors.items()},
        "nodes_modes": numpy_helper.from_array(np.uint8(modes)),
        "nodes_featureids": [0, 2, 1],
        "nodes_truenodeids": [0, 1, 3],
        "nodes_trueleafs": [1, 1, 1],
        "nodes_falsenodeids": [1, 2, 4],
        "nodes_falseleafs": [0, 1, 1],
        "leaf_targetids": [0, 1, 0, 0, 1],
        "n_targets": 2,
        "tree_roots": [0, 2],
    }
    return Case(name, "TreeEnsemble", [x], attributes | changes, domain="ai.onnx.ml", domain_version=5)


SETS = [3, -2, 0, 1, -4, np.nan, 2, np.nan]
ONE_TARGET = {"leaf_targetids": [0] * 5, "n_targets": 1}
CASES = [
    ensemble("orders", modes=(1, 2, 3)),
    ensemble("equalities", modes=(5, 4, 0), nodes_missing_value_tracks_true=[0, 1, 1]),
    ensemble("members", modes=(6, 0, 6), members=SETS),
    ensemble("missing_members", modes=(6, 6, 0), members=SETS, nodes_missing_value_tracks_true=[1, 0, 1]),
    ensemble("double", X.astype(np.float64) + 1e-12),
    ensemble("no_rows", X[:0]),
    ensemble("average", aggregate_function=0),
    ensemble("min", aggregate_function=2),
    ensemble("max", aggregate_function=3, n_targets=3),
    ensemble("softmax_zero", post_transform=3),
    ensemble("one_target", **ONE_TARGET),
    ensemble("bare_leaf", nodes_falsenodeids=[1, 2, 3]),
]

ROWS = np.float32([[0, 0, 0], [1, -1, 2]])
SCORES = np.float32([[0.125, 0.625], [-0.125, 0]])
SPECIFIED = [
    (ensemble("half", ROWS.astype(np.float16)), SCORES.astype(np.float16)),
    # ONNX Runtime has these two the other way round.
    (ensemble("softmax", ROWS, post_transform=1), np.exp(SCORES) / np.exp(SCORES).sum(1, keepdims=True)),
    (ensemble("logistic", ROWS, post_transform=2), 1 / (1 + np.exp(-SCORES))),
    (
        ensemble("single_logistic", ROWS, post_transform=2, **ONE_TARGET),
        1 / (1 + np.exp(-SCORES.sum(1, keepdims=True))),
    ),
]

ERRORS = [
    (ensemble("cycle", nodes_falsenodeids=[1, 0, 4], nodes_falseleafs=[0, 0, 1]), InvalidModelError, "cycle"),
    (ensemble("leaf", nodes_truenodeids=[0, 1, 5]), InvalidModelError, "for a leaf, has the value 5"),
    (ensemble("mode", modes=(0, 7, 0)), InvalidModelError, "nodes_modes has the value 7"),
    (ensemble("sets", modes=(6, 0, 0), members=SETS), InvalidModelError, "2 sets, but 1 nodes"),
    (ensemble("feature", X[:, :2]), InvalidModelError, "feature 2"),
]

TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)

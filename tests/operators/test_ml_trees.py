import numpy as np
import pytest
from onnx import helper, numpy_helper
from oracle import Case, assert_close, assert_matches_onnxruntime, declare, ints, make_model, normal, run_onnxruntime
from single_node import table_tests

import opweave
from opweave.errors import InvalidModelError

ML = "ai.onnx.ml"
# Whole numbers meet the thresholds exactly.
X = np.round(normal(24, 3))
HOLES = np.where(normal(24, 3, seed=1) > 0.5, np.nan, X).astype(np.float32)
LEAVES = [(0, 1), (0, 3), (0, 4), (1, 1), (1, 2), (2, 0)]


def forest(prefix, columns, modes=("LEQ", "LEQ", "LEQ"), positive=False):
    """Trees of depths 2, 1 and 0."""
    a, b, c = (f"BRANCH_{mode}" for mode in modes)
    votes = [(tree, node, column) for tree, node in LEAVES for column in columns]
    weights = normal(len(votes))
    return {
        "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1, 2],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2, 0],
        "nodes_modes": [a, "LEAF", b, "LEAF", "LEAF", c, "LEAF", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 2, 0, 0, 1, 0, 0, 0],
        "nodes_values": [0.0, 0.0, 1.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 3, 0, 0, 2, 0, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0, 1, 0, 0, 0],
        **{f"{prefix}_{name}": list(each) for name, each in zip(("treeids", "nodeids", "ids"), zip(*votes))},
        f"{prefix}_weights": (np.abs(weights) / 4 if positive else weights).tolist(),
    }


def regressor(name, x=X, targets=2, modes=("LEQ",) * 3, positive=False, **attributes):
    attributes = {**forest("target", range(targets), modes, positive), "n_targets": targets, **attributes}
    return Case(name, "TreeEnsembleRegressor", [x], attributes, domain=ML)


def classifier(name, labels, columns, x=X, positive=False, **attributes):
    kind = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    attributes = {**forest("class", columns, positive=positive), kind: labels, **attributes}
    return Case(
        name, "TreeEnsembleClassifier", [x], attributes, outputs=2, domain=ML, on_host=isinstance(labels[0], str)
    )


TRACKS = {"nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 1, 0, 0, 0]}
SPARSE = {"target_treeids": [0, 0, 1], "target_nodeids": [1, 3, 1], "target_weights": [1.0, -2.0, 3.0]}
REROOTED = {"nodes_truenodeids": [3, 0, 1, 0, 0, 2, 0, 0, 0], "nodes_falsenodeids": [4, 0, 2, 0, 0, 1, 0, 0, 0]}
CASES = [
    regressor("orders", HOLES, modes=("LT", "GTE", "GT")),
    regressor("equalities", HOLES, modes=("NEQ", "EQ", "LEQ")),
    regressor("missing_is_true", HOLES, modes=("GT", "LT", "EQ"), **TRACKS),
    regressor("nan_thresholds", HOLES, nodes_values=[np.nan] * 9, **TRACKS),
    regressor("average", aggregate_function="AVERAGE", base_values=[1.0, -2.0]),
    regressor("min", aggregate_function="MIN", n_targets=3, base_values=[1.0, 2.0, 3.0]),
    regressor("max", targets=1, aggregate_function="MAX", base_values=[1.0]),
    regressor("logistic", post_transform="LOGISTIC"),
    regressor("single_logistic", targets=1, post_transform="LOGISTIC"),
    regressor("probit", targets=1, positive=True, aggregate_function="AVERAGE", post_transform="PROBIT"),
    regressor("no_rows", X[:0]),
    regressor("bare_leaves", targets=1, aggregate_function="MIN", **SPARSE, target_ids=[0, 0, 0]),
    regressor("sparse", aggregate_function="MAX", base_values=[1.0, 2.0], **SPARSE, target_ids=[0, 1, 0]),
    regressor("several_weights", targets=1, target_nodeids=[1, 1, 4, 1, 2, 0]),
    regressor("inner_node_first", nodes_nodeids=[2, 1, 0, 3, 4, 0, 1, 2, 0], **REROOTED),
    classifier("two_bases", [3, 7], (0,), base_values=[0.1, 0.2], post_transform="LOGISTIC"),
    classifier("second_class", [3, 7], (1,), post_transform="SOFTMAX"),
    classifier("second_class_positive", [3, 7], (1,), positive=True, base_values=[0.1]),
    classifier("second_class_two_bases", [3, 7], (1,), base_values=[0.1, 0.2]),
    classifier("both_classes_two_bases", [0, 1], (0, 1), base_values=[0.1, 0.2]),
    classifier("softmax", [4, 2, 9], range(3), post_transform="SOFTMAX", base_values=[0.5, 0.0, -0.5]),
    classifier("softmax_zero", [4, 2, 9], (0, 2), post_transform="SOFTMAX_ZERO"),
    classifier("no_vote", [4, 2, 9], (1,), class_weights=[-1.0] * 6),
    classifier("integers", [4, 2, 9], range(3), X.astype(np.int64)),
    classifier("double", [4, 2, 9], range(3), X.astype(np.float64) + 1e-12),
    classifier("no_rows", [4, 2, 9], range(3), X[:0]),
    classifier("probability", [3, 7], (0,), positive=True),
    classifier("positive_margin", [3, 7], (0,), positive=True, post_transform="LOGISTIC", base_values=[-0.2]),
    classifier("margin", [3, 7], (0,)),
    classifier("margin_logistic", [3, 7], (0,), post_transform="LOGISTIC", base_values=[0.3]),
    classifier("margin_softmax", [3, 7], (0,), post_transform="SOFTMAX"),
    classifier("strings", ["b", "a", "c"], range(3)),
]


@pytest.mark.parametrize(("labels", "columns"), [(["a", "b", "c"], range(3)), (["no", "yes"], (0,))])
def test_string_labels(labels, columns, provider):
    model, feeds = classifier("strings", labels, columns).build(is_open=True)
    assert_matches_onnxruntime(model, feeds, provider=provider, strict=False)  # Strings have no native kernels.


def test_the_greater_of_two_scores_wins(provider):
    # ONNX Runtime's label here is 0 or 1 whatever the classes are called, so only its scores can serve.
    model, feeds = classifier("two_scores", [3, 7], (0, 1)).build(is_open=True)
    expected = run_onnxruntime(model, feeds)[1]
    with opweave.load(model, providers=[provider], strict=True) as loaded:
        labels, scores = loaded.run(feeds).values()
    assert_close(scores, expected)
    assert_close(labels, ints(3, 7)[expected.argmax(1)])


@pytest.mark.parametrize("count", [10, 30, 100])
def test_a_tied_forest_rounds_as_onnxruntime_does(count, provider):
    """Tree i votes for the second class where feature i is 1, as half of each row is."""
    x = np.random.default_rng(0).permuted(np.tile(np.float32([0, 1]), (20, count // 2)), axis=1)
    stump = {"nodeids": [0, 1, 2], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0], "values": [0.5] * 3}
    stump["modes"] = ["BRANCH_LEQ", "LEAF", "LEAF"]
    attributes = {f"nodes_{name}": each * count for name, each in stump.items()}
    attributes |= dict.fromkeys(("nodes_treeids", "nodes_featureids"), np.arange(count).repeat(3).tolist())
    votes = {"treeids": list(range(count)), "nodeids": [2] * count, "ids": [0] * count, "weights": [1 / count] * count}
    attributes |= {f"class_{name}": each for name, each in votes.items()}
    classifier("tied", [3, 7], (0,), x, **attributes).check(provider)


def test_the_only_class_wins(provider):
    model, feeds = classifier("one_class", [3], (0,), base_values=[0.5]).build(is_open=True)
    with opweave.load(model, providers=[provider], strict=True) as loaded:
        labels, scores = loaded.run(feeds).values()
    assert_close(scores, run_onnxruntime(model, feeds)[1])
    assert_close(labels, np.full(len(X), 3))


def test_double_tables(provider):
    attributes = forest("target", range(2))
    for name in ("nodes_values", "target_weights"):
        attributes[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(attributes.pop(name)) - 1e-12)
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain=ML, n_targets=2, **attributes)
    inputs = [declare("x", np.float64, [None, 3])]
    model = make_model([node], inputs, ["y"], opset_imports=[helper.make_opsetid(ML, 3)])
    assert_matches_onnxruntime(model, {"x": X.astype(np.float64)}, provider=provider)


ERRORS = [
    (regressor("child", nodes_truenodeids=[8, 0, 3, 0, 0, 2, 0, 0, 0]), InvalidModelError, "node 8 of tree 0"),
    (regressor("cycle", nodes_truenodeids=[1, 0, 0, 0, 0, 2, 0, 0, 0]), InvalidModelError, "cycle"),
    (regressor("feature", X[:, :2]), InvalidModelError, "feature 2, but the input has 2"),
    (regressor("vector", X[0]), InvalidModelError, "row axis"),
    (regressor("own_child", nodes_truenodeids=[1, 0, 2, 0, 0, 2, 0, 0, 0]), InvalidModelError, "cycle"),
    (regressor("lengths", nodes_values=[1.0]), InvalidModelError, "nodes_values has 1"),
    (regressor("target", n_targets=1), InvalidModelError, "target_ids has 1"),
    (classifier("base", [0, 1], (0,), base_values=[1.0] * 3), InvalidModelError, "base_values has 3"),
]


TestTables = table_tests(cases=CASES, errors=ERRORS)

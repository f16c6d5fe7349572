from functools import partial

import numpy as np
from oracle import Case, Stored, ints, normal
from single_node import table_tests

from opweave.errors import InvalidModelError, OpweaveError

ml = partial(Case, domain="ai.onnx.ml")

X = normal(5, 3)
ROWS = np.float32([[1, -4, 2], [0, 0, 0], [-1, -2, -3]])
WHOLE = ROWS.astype(np.int64)
HOLES = np.where(X > 0, np.nan, X).astype(np.float32)


def linear(count, **attributes):
    return {"coefficients": normal(3 * count).tolist(), "intercepts": normal(count).tolist(), **attributes}


def classifier(name, x, count, labels, **attributes):
    return ml(name, "LinearClassifier", [x], linear(count, classlabels_ints=labels, **attributes), outputs=2)


CASES = [
    ml("vector", "LinearRegressor", [X[0]], linear(1)),
    ml("single_logistic", "LinearRegressor", [X], linear(1, post_transform="LOGISTIC")),
    ml("softmax", "LinearRegressor", [X], linear(2, targets=2, post_transform="SOFTMAX")),
    classifier("softmax", X, 3, [5, 1, 3], post_transform="SOFTMAX"),
    classifier("logistic", WHOLE, 2, [5, 1], post_transform="LOGISTIC"),
    classifier("single_score", X, 1, [5, 1]),
    classifier("single_logistic", X, 1, [5, 1], post_transform="LOGISTIC"),
    classifier("single_softmax", X, 1, [5, 1], post_transform="SOFTMAX"),
    ml("cut_and_filled", "FeatureVectorizer", [X, normal(5, 1, 2)], {"inputdimensions": [2, 3]}),
    ml("vectors", "FeatureVectorizer", [ints(1, 2), ints(3)], {"inputdimensions": [2, 1]}),
    classifier("no_rows", X[:0], 3, [5, 1, 3]),
    ml("each", "Scaler", [X.astype(np.float64)], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, -1.0, 2.0]}),
    ml("shared", "Scaler", [WHOLE], {"offset": [0.5], "scale": [3.0]}),
    ml("max", "Normalizer", [ROWS], {"norm": "MAX"}),
    ml("l1", "Normalizer", [WHOLE], {"norm": "L1"}),
    ml("l2", "Normalizer", [ROWS], {"norm": "L2"}),
    ml("vector", "Normalizer", [X[0]], {"norm": "L2"}),
    ml("at_threshold", "Binarizer", [ROWS], {"threshold": 1.0}),
    ml("nan", "Imputer", [HOLES], {"imputed_value_floats": [1.0, 2.0, 3.0], "replaced_value_float": np.nan}),
    ml("integers", "Imputer", [WHOLE], {"imputed_value_int64s": [9], "replaced_value_int64": -2}),
    ml("columns", "ArrayFeatureExtractor", [normal(2, 2, 3), Stored(ints(2, 0, 2))]),
    ml("vector", "ArrayFeatureExtractor", [ints(4, 5, 6), ints(2, 0).reshape(2, 1)]),
    ml("strings", "LinearClassifier", [X], linear(3, classlabels_strings=["b", "a", "c"]), outputs=2, on_host=True),
]


def without_intercepts(name, coefficients, labels):
    attributes = {"coefficients": coefficients, "classlabels_ints": labels}
    return ml(name, "LinearClassifier", [np.float32([[2], [-1]])], attributes, outputs=2)


SPECIFIED = [
    (without_intercepts("two_scores", [1.0, 3.0], [5, 1]), ints(1, 5), np.float32([[2, 6], [-1, -3]])),
    (without_intercepts("one_score", [1.0], [5, 1]), ints(1, 5), np.float32([[-1, 2], [2, -1]])),
    (without_intercepts("one_class", [1.0], [5]), ints(5, 5), np.float32([[2], [-1]])),
]

ERRORS = [
    (ml("features", "LinearRegressor", [normal(2, 4)], linear(1)), InvalidModelError, r"must be \[2, 3\]"),
    (ml("count", "FeatureVectorizer", [X, X], {"inputdimensions": [3]}), InvalidModelError, "each of the 2 inputs"),
    (ml("length", "Scaler", [X], {"offset": [1.0, 2.0]}), InvalidModelError, "offset has 2"),
    (ml("negative", "ArrayFeatureExtractor", [X, ints(-1)]), OpweaveError, "an index is -1"),
]


TestTables = table_tests(cases=CASES, specified=SPECIFIED, errors=ERRORS)

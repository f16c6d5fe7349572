import numpy as np
from oracle import Case, normal
from single_node import table_tests

from opweave.errors import InvalidModelError

ML = "ai.onnx.ml"
X = normal(12, 3)


def numbers(count, seed=0):
    return normal(count, seed=seed).tolist()


def regressor(name, x=X, **changes):
    attributes = {"coefficients": numbers(4), "support_vectors": numbers(12), "n_supports": 4, "rho": [0.25]}
    return Case(name, "SVMRegressor", [x], {**attributes, "kernel_params": [0.5, 1.0, 3.0], **changes}, domain=ML)


def classifier(name, counts, x=X, probabilities=False, **changes):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    attributes = {
        "classlabels_ints": [4, 2, 9, 7][:classes],
        "coefficients": numbers((classes - 1) * vectors or 3 * classes),
        "kernel_params": [0.2, 0.5, 2.0],
        "kernel_type": "RBF",
        "rho": (normal(pairs) / 8).tolist(),
        **({"support_vectors": numbers(3 * vectors, 1), "vectors_per_class": counts} if vectors else {}),
        **({"prob_a": numbers(pairs, 2), "prob_b": numbers(pairs, 3)} if probabilities else {}),
    }
    attributes = {key: value for key, value in (attributes | changes).items() if value is not None}
    on_host = "classlabels_strings" in attributes
    return Case(name, "SVMClassifier", [x], attributes, outputs=2, domain=ML, on_host=on_host)


CASES = [
    *(regressor(kernel, kernel_type=kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    regressor("far_from_zero", X + 1000, kernel_type="RBF", support_vectors=(normal(12) + 1000).tolist()),
    regressor("one_class", one_class=1),
    regressor("no_vectors", X[0], n_supports=0, coefficients=numbers(3), post_transform="PROBIT"),
    classifier("votes", [2, 1, 3, 2]),
    classifier("softmax", [2, 0, 3], X.astype(np.float64), post_transform="SOFTMAX", kernel_type="POLY"),
    classifier(
        "terms_cancel", [3, 1], coefficients=[2.0**20, 0.3, -(2.0**20), 0.1], support_vectors=numbers(6) + numbers(6)
    ),
    classifier("two", [2, 3]),
    classifier("two_logistic", [2, 3], post_transform="LOGISTIC"),
    classifier("two_softmax", [2, 3], (3 * X).astype(np.int64), post_transform="SOFTMAX"),
    classifier("probabilities", [2, 1, 3, 2], probabilities=True),
    classifier("two_probabilities", [2, 3], probabilities=True),
    classifier("no_rows", [2, 1, 3], X[:0], probabilities=True),
    classifier("linear", [0, 0, 0], post_transform="LOGISTIC"),
    classifier("two_linear", [0, 0]),
    classifier("strings", [2, 1, 3], classlabels_ints=None, classlabels_strings=["a", "b", "c"]),
]

ERRORS = [
    (regressor("features", X[:, :2]), InvalidModelError, r"must be \[12, 3\]"),
    (regressor("vectors", n_supports=5), InvalidModelError, "12 entries for 5 rows"),
    (classifier("rho", [1, 1, 1], rho=[0.0]), InvalidModelError, "rho has 1 entries, but it needs 3"),
    (classifier("counts", [1, 1, 1], vectors_per_class=[1, 2]), InvalidModelError, "for 3 labels"),
]

TestTables = table_tests(cases=CASES, errors=ERRORS)

"""The support vector machines of ai.onnx.ml."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import ML
from opweave.frontends.onnx.operators.ml_conventions import (
    POST_TRANSFORMS,
    as_matrix,
    class_labels,
    float_rows,
    transformed,
    two_scores,
)
from opweave.frontends.onnx.signatures import Floats, Ints, Strings, one_of, onnx_op
from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Value
from opweave.ops import nn, svm

LEAST_PROBABILITY = 1e-7


def _first(name: str, numbers: Floats, count: int) -> Floats:
    """Exporters may list more than are used."""
    if len(numbers) < count:
        raise InvalidModelError(f"{name} has {len(numbers)} entries, but it needs {count}.")
    return numbers[:count]


def _kernels(x: Value, vectors: Value, kernel_type: str, kernel_params: Floats = ()) -> Value:
    gamma, offset, degree = _first("kernel_params", kernel_params or (0, 0, 0), 3)
    return svm.similarities(float_rows(x, vectors.shape[1]), vectors, kernel_type, gamma, offset, degree)


@onnx_op("SVMRegressor", since=1, domain=ML)
def svm_regressor(
    x: Value,
    *,
    coefficients: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats,
    support_vectors: Floats = (),
) -> Value:
    one_of("kernel_type", kernel_type, svm.KERNELS)
    one_of("post_transform", post_transform, list(POST_TRANSFORMS))  # ONNX Runtime applies none of them.
    if n_supports:
        kernels = _kernels(x, as_matrix(x, support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
        weights = x.graph.constant(_first("coefficients", coefficients, n_supports), FLOAT32)
        score = ops.reduce_sum(kernels * weights, [1], keepdims=True)
    else:
        score = _kernels(x, as_matrix(x, coefficients, 1, "coefficients"), "LINEAR")
    score = score + _first("rho", rho, 1)[0]
    return ops.where(score > 0, 1, x.graph.constant(-1, FLOAT32)) if one_class else score


def _linear_winner(scores: Value, coefficients: Floats) -> Value:
    winner = ops.arg_max(scores, 1)
    if scores.shape[1] != 2:
        return winner
    # Of two classes, ONNX Runtime takes the second whenever either score is high.
    best = ops.reduce_max(scores, [1])
    return ops.where(best >= 0.5 if min(coefficients) >= 0 else best > 0, 1, winner)


@onnx_op("SVMClassifier", since=1, domain=ML)
def svm_classifier(
    x: Value,
    *,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    coefficients: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> list[Value]:
    one_of("kernel_type", kernel_type, svm.KERNELS)
    graph, labels = x.graph, class_labels(x.graph, classlabels_ints, classlabels_strings)
    classes, vectors = len(classlabels_ints or classlabels_strings), sum(vectors_per_class)
    if not any(vectors_per_class):
        scores = _kernels(x, as_matrix(x, coefficients, classes, "coefficients"), "LINEAR") + _first("rho", rho, 1)[0]
        return [ops.gather(labels, [_linear_winner(scores, coefficients)]), transformed(scores, post_transform)]
    if len(vectors_per_class) != classes or classes < 2 or min(vectors_per_class) < 0:
        raise InvalidModelError(
            f"vectors_per_class is {list(vectors_per_class)} for {classes} labels, "
            "but there must be two or more labels, and a count of at least 0 for each."
        )

    def per_pair(name: str, numbers: Floats) -> Value:
        return graph.constant(_first(name, numbers, classes * (classes - 1) // 2), FLOAT32)

    kernels = _kernels(x, as_matrix(x, support_vectors, vectors, "support_vectors"), kernel_type, kernel_params)
    weights = as_matrix(x, _first("coefficients", coefficients, (classes - 1) * vectors), classes - 1, "coefficients")
    offsets = per_pair("rho", rho)  # This comes first, because it bounds the number of pairs by the file's size.
    scores = svm.pair_scores(kernels, weights, vectors_per_class) + offsets
    label = ops.gather(labels, [svm.most_voted(scores, classes)])
    if prob_a or prob_b:
        first_wins = nn.sigmoid(-(scores * per_pair("prob_a", prob_a) + per_pair("prob_b", prob_b)))
        scores = svm.couple_pairs(ops.clip(first_wins, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY), classes)
    elif classes == 2:
        return [label, two_scores(scores, post_transform, is_probability=post_transform != "NONE")]
    return [label, transformed(scores, post_transform)]

"""Support vector machines: kernels, votes between pairs of classes, and probabilities from those."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.ir.dtypes import FLOAT64, INT32, INT64
from opweave.ir.graph import Graph, Value
from opweave.ops import control

KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
Step = tuple[Value, Sequence[Value], Sequence[Value]]


def similarities(x: Value, vectors: Value, kernel: str, gamma: float, offset: float, degree: float) -> Value:
    """The kernel, [rows, vectors], of each row of `x` with each of `vectors`."""
    if kernel == "RBF":
        # Expanding the square into products would cancel digits where features are far from zero.
        return ops.exp(ops.reduce_sum_square(ops.unsqueeze(x, [1]) - vectors, [2]) * -gamma)
    products = ops.matmul(x, ops.matrix_transpose(vectors))
    if kernel == "LINEAR":
        return products
    shifted = products * gamma + offset
    return ops.tanh(shifted) if kernel == "SIGMOID" else ops.power(shifted, degree)


def pair_scores(kernels: Value, coefficients: Value, counts: Sequence[int]) -> Value:
    """[rows, pairs], for the pairs of classes (0, 1), (0, 2) and so on to (1, 2) and beyond.

    Class i has `counts[i]` vectors, with a row of `coefficients` for each other class.
    """
    # The terms are large and mostly cancel, so they are added in float64.
    parts = zip(*(ops.split(ops.cast(each, FLOAT64), 1, counts) for each in (kernels, coefficients)))
    shares = ops.stack([ops.matmul(own, ops.matrix_transpose(weights)) for own, weights in parts], 1)
    first, second = (kernels.graph.constant(each, INT64) for each in np.triu_indices(len(counts), 1))
    return ops.cast(ops.gather(shares, [first, second - 1], 1) + ops.gather(shares, [second, first], 1), kernels.dtype)


def _against_each(for_first: Value, for_second: Value, classes: int) -> Value:
    """[rows, i, j]: what class i has of its pair with class j, and 0 where they are the same."""
    pairs = classes * (classes - 1) // 2
    places, (first, second) = np.full((classes, classes), 2 * pairs, INT64), np.triu_indices(classes, 1)
    places[first, second], places[second, first] = np.arange(2 * pairs).reshape(2, pairs)
    both = ops.pad(ops.concat([for_first, for_second], 1), (0, 0), (0, 1))
    return ops.gather(both, [for_first.graph.constant(places)], 1)


def most_voted(scores: Value, classes: int) -> Value:
    """A positive score is a vote for the first class of its pair, and any other for the second."""
    wins = ops.cast(scores > 0, INT32)
    return ops.arg_max(ops.reduce_sum(_against_each(wins, 1 - wins, classes), [2]), 1)


def couple_pairs(first_wins: Value, classes: int) -> Value:
    """Each class's probability, from those of the pairs, by the second method of Wu, Lin and Weng (2004).

    It minimises p·Qp one class at a time. Each row stops where LIBSVM would, which is well short of the minimum.
    """
    graph, wins = first_wins.graph, _against_each(first_wins, 1 - first_wins, classes)
    diagonal = ops.reduce_sum_square(wins, [1])
    is_diagonal = ops.equal(ops.positions_along(wins, 1), ops.positions_along(wins, 2))
    q = ops.where(is_diagonal, ops.unsqueeze(diagonal, [2]), -wins * ops.matrix_transpose(wins))

    def sweep(outer: Graph, _: Value, state: Sequence[Value]) -> Step:
        slopes = ops.reduce_sum(q * ops.unsqueeze(state[0], [1]), [2])
        cost = ops.reduce_sum(state[0] * slopes, [1], keepdims=True)
        is_unsettled = ops.reduce_max(ops.absolute(slopes - cost), [1], keepdims=True) >= 0.005 / classes

        def adjust(inner: Graph, at: Value, carried: Sequence[Value]) -> Step:
            p, slopes, cost = carried
            slope, curvature = (ops.unsqueeze(ops.take(each, at, 1), [1]) for each in (slopes, diagonal))
            change = ops.where(is_unsettled, (cost - slope) / curvature, 0)
            total = 1 + change
            p = ops.where(ops.equal(ops.positions_along(p, 1), at), p + change, p) / total
            cost = (cost + change * (change * curvature + 2 * slope)) / total / total
            return inner.constant(True), [p, (slopes + change * ops.take(q, at, 1)) / total, cost], []

        p = control.while_loop(outer.constant(True), classes, [state[0], slopes, cost], adjust)[0]
        return ops.reduce_max(ops.cast(is_unsettled, INT32)) > 0, [p], []

    return control.while_loop(graph.constant(True), 100, [ops.full_like(diagonal, 1 / classes)], sweep)[0]

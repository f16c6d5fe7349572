"""Turning the scores of classical models into probabilities, and back."""

from __future__ import annotations

import math

from opweave import ops
from opweave.ir.graph import Value


def softmax_of_nonzero(x: Value, least: float) -> Value:
    """A softmax on the last axis, in which a score within `least` of zero has no share."""
    counts = ops.absolute(x) > least
    peak = ops.reduce_max(ops.where(counts, x, -math.inf), [-1], keepdims=True)
    weights = ops.where(counts, ops.exp(x - peak), 0)
    return weights / ops.reduce_sum(weights, [-1], keepdims=True)


def approximate_probit(p: Value) -> Value:
    """The normal quantile by Winitzki's inverse of erf, which is good to about three digits."""
    a, centred = 0.147, 2 * p - 1
    log = ops.log((1 - centred) * (1 + centred))
    middle = 2 / (math.pi * a) + log / 2
    return math.sqrt(2) * ops.sign(centred) * ops.sqrt(ops.sqrt(middle * middle - log / a) - middle)

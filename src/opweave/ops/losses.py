"""Losses of classifiers."""

from __future__ import annotations

from opweave import ops
from opweave.ir.graph import Value
from opweave.ops import checks


@ops.in_wide_floats
def negative_log_likelihood(
    log_probabilities: Value, labels: Value, weights: Value | None, *, ignored: int | None, reduction: str
) -> Value:
    """The classes are on axis 1. `reduction` is "none", "sum" or "mean", which divides by the weights that count."""
    counts = labels.graph.constant(True) if ignored is None else ~ops.equal(labels, ignored)
    labels = ops.where(counts, labels, 0)
    checks.require_within(labels, log_probabilities.shape[1] - 1, "a label")
    picked = ops.squeeze(ops.take_along_axis(log_probabilities, ops.unsqueeze(labels, [1]), 1), [1])
    scales = ops.full_like(picked, 1) if weights is None else ops.take(ops.widen(weights), labels, 0)
    # A choice, and not a weight of zero, because what is ignored may be infinite.
    losses = ops.where(counts, -picked * scales, 0)
    if reduction == "none":
        return losses
    total = ops.reduce_sum(losses)
    return total if reduction == "sum" else total / ops.reduce_sum(ops.where(counts, scales, 0))

"""Losses of classifiers."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, losses, nn


def _check_scores(x: Value, weights: Value | None) -> None:
    common_dtype("a loss", *(each.tensor for each in (x, weights) if each is not None), allowed=FLOATS)
    if x.rank < 2:
        raise InvalidModelError(f"the input is {x.type}, but it needs batch and class axes.")


def _loss(x: Value, labels: Value, weights: Value | None, ignore_index: int | None, reduction: str) -> Value:
    one_of("reduction", reduction, ("none", "sum", "mean"))
    labels = ops.require_shape(checks.as_indices(labels, "the target"), (x.shape[0], *x.shape[2:]), "the target")
    weights = None if weights is None else ops.require_shape(weights, x.shape[1:2], "the weights")
    return losses.negative_log_likelihood(x, labels, weights, ignored=ignore_index, reduction=reduction)


@onnx_op("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    x: Value, target: Value, weights: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Value:
    _check_scores(x, weights)
    return _loss(x, target, weights, ignore_index, reduction)


@onnx_op("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    x: Value, labels: Value, weights: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Sequence[Value]:
    _check_scores(x, weights)
    log_probabilities = nn.log_softmax(ops.widen(x), axes=(1,))
    loss = _loss(log_probabilities, labels, weights, ignore_index, reduction)
    return [ops.cast(loss, x.dtype), ops.cast(log_probabilities, x.dtype)]

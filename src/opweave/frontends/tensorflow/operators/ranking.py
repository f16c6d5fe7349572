"""The greatest elements of each row."""

from __future__ import annotations

from opweave import ops
from opweave.errors import UnsupportedError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dtypes import INT32, INT64, DType
from opweave.ir.graph import Value
from opweave.ops import checks, ordering


@tf_op("TopK", "TopKV2")
def top_k(x: Value, count: Value | None = None, *, k: int = 0, index_type: DType = INT32) -> list[Value]:
    """The results are always sorted: `sorted=False` allows any order."""
    values, indices = ordering.top_k(x, k if count is None else number_in(count, "k"), -1)
    return [values, ops.cast(indices, index_type)]


@tf_op("ApproxTopK")
def approximate_top_k(
    x: Value, *, k: int, reduction_dimension: int, is_max_k: bool, aggregate_to_topk: bool
) -> list[Value]:
    """Exact, as it is on TensorFlow's CPU."""
    if not aggregate_to_topk:
        raise UnsupportedError("aggregate_to_topk is false, so the number of results would depend on the device.")
    values, indices = ordering.top_k(x, k, reduction_dimension, largest=is_max_k)
    return [values, ops.cast(indices, INT32)]


@tf_op("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool) -> Value:
    place, size = number_in(n, "n"), x.shape[ops.normalize_axis(-1, x.rank)]
    x.graph.require(
        dims.at_most(0, place) * dims.less(place, size), "n is {}, but it must be from 0 to {}.", place, size - 1
    )
    leaders, _ = ordering.top_k(x, place + 1, -1, largest=reverse)
    return ops.squeeze(ops.narrow(leaders, -1, place, 1), [-1])


@tf_op("InTopK", "InTopKV2")
def in_top_k(predictions: Value, targets: Value, count: Value | None = None, *, k: int = 0) -> Value:
    """Ties all count as in. A target that is out of range is not in, nor is any in a row that is not all finite."""
    checks.require_rank(predictions, 2, "predictions")
    targets = ops.unsqueeze(ops.cast(ops.require_shape(targets, predictions.shape[:1], "targets"), INT64), [1])
    classes = predictions.shape[1]
    # The spare column gives a target something to read even if there are no classes.
    own = ops.take_along_axis(ops.extend(predictions, 1, 1), ops.clip(targets, 0, classes), 1)
    ahead = ops.reduce_sum(ops.cast(predictions > own, INT64), [1])
    is_valid = ops.squeeze((targets >= 0) & (targets < classes), [1]) & ops.reduce_min(ops.is_finite(predictions), [1])
    return is_valid & (ahead < (k if count is None else ops.cast(ops.require_shape(count, (), "k"), INT64)))

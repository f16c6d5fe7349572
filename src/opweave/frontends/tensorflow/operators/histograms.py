"""Putting values in bins, and counting them."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64, DType
from opweave.ir.graph import Value
from opweave.ops import checks, histograms, segments
from opweave.ops.sparse import Sparse

NEGATIVE = "a value is negative, so it has no bin."


def _bins(size: Value) -> Dim:
    return number_in(size, "the number of bins")


@tf_op("Bucketize")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    return segments.bucketize(x, boundaries)


@tf_op("HistogramFixedWidth")
def histogram(values: Value, limits: Value, size: Value, *, dtype: DType) -> Value:
    low, high = ops.split(ops.require_shape(limits, (2,), "value_range"), 0, [1, 1])
    return ops.cast(histograms.fixed_width(ops.reshape(values, (values.size,)), low, high, _bins(size)), dtype)


@tf_op("Bincount")
def bincount(values: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    checks.require_all(values >= 0, NEGATIVE)
    row = values.graph.constant(0, INT64)
    return ops.squeeze(histograms.bin_counts(values, row, (1, _bins(size)), weights, binary=binary_output), [0])


@tf_op("DenseBincount")
def dense_bincount(values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    if values.rank > 2:
        raise InvalidModelError(f"the input is {values.type}, but it may have at most 2 axes.")
    matches = dims.product(map(dims.equal, weights.shape, values.shape)) if weights.rank == values.rank else 0
    message = "the weights have shape {}, but they must be empty or have that of the input, {}."
    values.graph.require(dims.either(matches, dims.equal(weights.size, 0)), message, weights.shape, values.shape)
    if values.rank < 2:
        return bincount(values, size, weights, binary_output=binary_output)
    checks.require_all(values >= 0, NEGATIVE)
    rows, shape = ops.positions_along(values, 0), (values.shape[0], _bins(size))
    return histograms.bin_counts(values, rows, shape, weights, binary=binary_output)


@tf_op("SparseBincount")
def sparse_bincount(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    """With more than one axis, a negative value is only left out."""
    x = Sparse.checked(indices, values, shape)
    x.require_within_shape()
    if x.rank == 0:
        raise InvalidModelError("the dense shape is empty, but it needs at least one axis.")
    if x.rank == 1:
        return bincount(x.values, size, weights, binary_output=binary_output)
    return histograms.bin_counts(x.values, x.column(0), (x.size(0), _bins(size)), weights, binary=binary_output)

"""Reductions of the slices that share a segment id."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import checks, grouping, segments
from opweave.ops.shapes import as_size

FUNCTIONS = {"Sum": "add", "Prod": "multiply", "Max": "maximum", "Min": "minimum"}


def _count(x: Value, name: str) -> Dim:
    return as_size(x.graph, number_in(x, name))


def _require_rows(x: Value) -> None:
    if x.rank == 0:
        raise InvalidModelError(f"the data is {x.type}, but it needs at least one axis.")


def _count_sorted(ids: Value) -> Dim:
    """The number of segments that sorted ids call for."""
    checks.require_rank(ids, 1, "segment_ids")
    ids = ops.cast(ids, INT64)
    previous = ops.narrow(ops.pad(ids, (1,), (0,)), 0, 0, ids.size)
    checks.require_all(previous <= ids, "segment ids must be sorted, and may not be negative.")
    return dims.maximum(ops.to_dim(ops.reduce_max(ids)) + 1, 0)


def _averaged(totals: Value, ids: Value, kind: str) -> Value:
    """Each row of `totals` divided as "Sum", "Mean" or "SqrtN" divides it."""
    if kind == "Sum":
        return totals
    sizes = ops.cast(segments.segment_sizes(ids, totals.shape[0]), totals.dtype)
    sizes = ops.along_axis(ops.where(ops.equal(sizes, 0), 1, sizes), 0, totals.rank)
    return totals / (ops.sqrt(sizes) if kind == "SqrtN" else sizes)


def _register_unsorted(kind: str, *names: str) -> None:
    @tf_op(*names)
    def unsorted(x: Value, ids: Value, count: Value) -> Value:
        return segments.reduce_segments(x, ops.cast(ids, INT64), _count(count, "num_segments"), FUNCTIONS[kind])


_register_unsorted("Sum", "UnsortedSegmentSum", "SegmentSumV2")
_register_unsorted("Prod", "UnsortedSegmentProd", "SegmentProdV2")
_register_unsorted("Max", "UnsortedSegmentMax", "SegmentMaxV2")
_register_unsorted("Min", "UnsortedSegmentMin", "SegmentMinV2")


def _register_sorted(kind: str, name: str) -> None:
    @tf_op(name)
    def in_order(x: Value, ids: Value) -> Value:
        _require_rows(x)
        count = _count_sorted(ids)
        if kind == "Mean":
            return ops.cast(_averaged(segments.reduce_segments(ops.widen(x), ids, count, "add"), ids, kind), x.dtype)
        reduce = segments.reduce_segments if kind == "Prod" else segments.reduce_filled_segments
        return reduce(x, ids, count, FUNCTIONS[kind])


_register_sorted("Sum", "SegmentSum")
_register_sorted("Prod", "SegmentProd")
_register_sorted("Max", "SegmentMax")
_register_sorted("Min", "SegmentMin")
_register_sorted("Mean", "SegmentMean")


def _checked_indices(indices: Value, ids: Value, rows: Dim) -> Value:
    checks.require_rank(ids, 1, "segment_ids")
    indices = ops.require_shape(indices, ids.shape, "indices")
    checks.require_within(indices, rows - 1, "an index")
    return indices


def _register_sparse(kind: str, plain: str, counted: str, gradient: str, sparse_gradient: str) -> None:
    @tf_op(plain, counted)
    def of_chosen_rows(x: Value, indices: Value, ids: Value, count: Value | None = None) -> Value:
        _require_rows(x)
        needed = _count_sorted(ids)
        rows = ops.widen(ops.take(x, _checked_indices(indices, ids, x.shape[0]), 0))
        totals = segments.reduce_segments(rows, ids, needed if count is None else _count(count, "num_segments"), "add")
        return ops.cast(_averaged(totals, ids, kind), x.dtype)

    def spread(grad: Value, ids: Value, places: Value, count: Dim) -> Value:
        _require_rows(grad)
        checks.require_within(ids, grad.shape[0] - 1, "a segment id")
        shares = ops.take(_averaged(ops.widen(grad), ids, kind), ids, 0)
        return ops.cast(segments.reduce_segments(shares, places, count, "add"), grad.dtype)

    @tf_op(gradient)
    def of_every_row(grad: Value, indices: Value, ids: Value, rows: Value) -> Value:
        count = _count(rows, "output_dim0")
        return spread(grad, ids, _checked_indices(indices, ids, count), count)

    @tf_op(sparse_gradient)
    def of_used_rows(grad: Value, indices: Value, ids: Value, rows: Value) -> list[Value]:
        used = grouping.unique(_checked_indices(indices, ids, _count(rows, "dense_output_dim0")), 0, ascending=True)
        return [spread(grad, ids, used.groups, used.values.size), used.values]


_register_sparse(
    "Sum", "SparseSegmentSum", "SparseSegmentSumWithNumSegments", "SparseSegmentSumGrad", "SparseSegmentSumGradV2"
)
_register_sparse(
    "Mean", "SparseSegmentMean", "SparseSegmentMeanWithNumSegments", "SparseSegmentMeanGrad", "SparseSegmentMeanGradV2"
)
_register_sparse(
    "SqrtN",
    "SparseSegmentSqrtN",
    "SparseSegmentSqrtNWithNumSegments",
    "SparseSegmentSqrtNGrad",
    "SparseSegmentSqrtNGradV2",
)

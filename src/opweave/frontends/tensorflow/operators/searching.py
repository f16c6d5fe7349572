"""Operators that find where elements are."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import indices_below, sizes_in, with_axes, with_rows
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir import dims
from opweave.ir.dtypes import INT64, UINT32, DType
from opweave.ir.graph import Value
from opweave.ops import checks, grouping, ordering, segments


@tf_op("Where")
def where(condition: Value) -> Value:
    return ops.transpose(ordering.nonzero(with_rows(condition, "the condition")), (1, 0))


@tf_op("DmlNonzeroCoordinates")
def padded_coordinates(x: Value) -> list[Value]:
    """The count, and a row for every element of the input. DirectML leaves the spare rows undefined."""
    found = ops.cast(ops.transpose(ordering.nonzero(x), (1, 0)), UINT32)
    rows = ops.require_shape(ops.extend(found, 0, x.size - found.shape[0]), (x.size, x.rank), "the coordinates")
    return [x.graph.from_dims(found.shape[0], UINT32), rows]


@tf_op("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(x: Value, axis: Value | None = None, *, out_idx: DType) -> list[Value]:
    axes = () if axis is None else ops.static_ints(with_axes(axis, "axis", 1))
    if len(axes) > 1:
        raise InvalidModelError(f"axis is {list(axes)}, but it may hold at most one number.")
    along = ops.normalize_axis(axes[0] if axes else 0, (x if axes else with_axes(x, "x", 1)).rank)
    found = grouping.unique(x, along, ascending=False, equal_nan=False)
    return [found.values, ops.cast(found.groups, out_idx), ops.cast(found.counts, out_idx)]


@tf_op("Unique", "UniqueV2")
def unique(x: Value, axis: Value | None = None, *, out_idx: DType) -> list[Value]:
    return unique_with_counts(x, axis, out_idx=out_idx)[:2]


@tf_op("ListDiff")
def list_difference(x: Value, y: Value, *, out_idx: DType) -> list[Value]:
    places = ordering.flat_nonzero(~grouping.is_among(with_axes(x, "x", 1), with_axes(y, "y", 1)))
    return [ops.take(x, places, 0), ops.cast(places, out_idx)]


@tf_op("LowerBound", "UpperBound")
def bound(rising: Value, values: Value, *, out_type: DType, node: NodeContext) -> Value:
    shape = with_axes(rising, "sorted_inputs", 2).shape[0], with_axes(values, "values", 2).shape[1]
    values = ops.require_shape(values, shape, "values")
    return ops.cast(segments.count_before(rising, values, counts_equal=node.definition.op == "UpperBound"), out_type)


@tf_op("InvertPermutation")
def invert_permutation(x: Value) -> Value:
    places = ops.cast(ops.iota(x.graph, with_axes(x, "x", 1).size), x.dtype)
    inverse = ops.scatter(ops.full_like(x, -1), [indices_below(x, x.size)], places)
    checks.require_all(inverse >= 0, "an index occurs twice, but a permutation has each one once.")
    return inverse


@tf_op("UnravelIndex")
def unravel_index(offsets: Value, shape: Value) -> Value:
    sizes = sizes_in(shape, "dims")
    shape.graph.require(dims.less(0, offsets.size * len(sizes)), "neither indices nor dims may be empty.")
    for size in sizes:
        shape.graph.require(dims.less(0, size), "dims are {}, but each must be at least 1.", sizes)
    wide = ops.cast(indices_below(with_axes(offsets, "indices", 0, 1), dims.product(sizes)), INT64)
    return ops.cast(ordering.coordinates(wide, sizes), offsets.dtype)

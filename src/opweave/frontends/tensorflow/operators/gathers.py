"""Reading and writing at indices. None may be negative."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import indices_below, sizes_in, with_axes, with_rows
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir import dims
from opweave.ir.dtypes import BOOL, FLOATS, INT32, INT64, NUMBERS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import partitions, slicing


@tf_op("Gather", "GatherV2")
def gather(x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    with_rows(x, "params")
    along = 0 if axis is None else ops.normalize_axis(ops.static_axis(with_axes(axis, "axis", 0)), x.rank)
    batch_axes = batch_dims + indices.rank * (batch_dims < 0)
    return slicing.take_batched(x, indices_below(indices, x.shape[along]), along, batch_axes)


def _ignores_bad_indices(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidModelError(f"bad_indices_policy is {policy!r}, but it must be DEFAULT, ERROR or IGNORE.")
    return policy == "IGNORE"


def _as_coordinates(indices: Value) -> Value:
    return indices if indices.dtype == INT64 else ops.cast(indices, INT32)


def _from_start(indices: Value) -> Value:
    """Gathers and scatters check the other end themselves."""
    least = ops.to_dim(ops.reduce_min(indices))
    indices.graph.require(dims.at_most(0, least), "an index is {}, but it may not be negative.", least)
    return indices


def _are_within(x: Value, indices: Value) -> Value:
    """For each row of coordinates, with a last axis of 1."""
    sizes = x.shape[: ops.decide(x.graph, indices.shape[-1])]
    wide = ops.cast(ops.require_shape(indices, (*indices.shape[:-1], len(sizes)), "the indices"), INT64)
    return ops.reduce_min((wide >= 0) & (wide < x.graph.from_dims(sizes)), [-1], keepdims=True)


@tf_op("GatherNd")
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: str) -> Value:
    with_rows(x, "params")
    indices = _as_coordinates(with_rows(indices, "indices"))
    has_enough = dims.either(dims.less(0, x.size), dims.equal(dims.product(indices.shape[:-1]), 0))
    x.graph.require(has_enough, "params has shape {}, so there is nothing to gather.", x.shape)
    if not _ignores_bad_indices(bad_indices_policy):
        return ops.gather_nd(x, _from_start(indices))
    is_within = _are_within(x, indices)
    found = ops.gather_nd(x, ops.where(is_within, indices, 0))
    is_within = ops.reshape(is_within, (*indices.shape[:-1], *(1,) * found.rank)[: found.rank])
    return ops.where(is_within, found, ops.zero_of(x))


def scattered(x: Value, indices: Value, updates: Value, combine: str | None, policy: str) -> Value:
    """`x` with a slice of `updates` written or combined at each row of coordinates."""
    with_rows(x, "the tensor")
    indices = _as_coordinates(with_axes(indices, "indices", 2, math.inf))
    count = ops.decide(x.graph, indices.shape[-1])
    if not 1 <= count <= x.rank:
        raise InvalidModelError(f"each index has {count} coordinates, but for {x.type} it needs from 1 to its rank.")
    updates = ops.require_shape(updates, indices.shape[:-1] + x.shape[count:], "the updates")
    if combine in ("minimum", "maximum") and x.dtype in FLOATS:  # TensorFlow keeps the old value against a NaN.
        updates = ops.where(ops.is_nan(updates), math.inf if combine == "minimum" else -math.inf, updates)
    combine = {"add": "maximum", "subtract": "xor"}.get(combine or "", combine) if x.dtype == BOOL else combine
    if not _ignores_bad_indices(policy):
        return ops.scatter_nd(x, _from_start(indices), updates, combine)
    spare_row = x.graph.constant([-1, *(0,) * (count - 1)], indices.dtype)
    longer = ops.pad(x, (0,) * x.rank, (1, *(0,) * (x.rank - 1)), ops.zero_of(x))
    written = ops.scatter_nd(longer, ops.where(_are_within(x, indices), indices, spare_row), updates, combine)
    return ops.narrow(written, 0, 0, x.shape[0])


@tf_op("ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str) -> Value:
    zeros = ops.broadcast_to(ops.zero_of(updates), sizes_in(shape, "shape"))
    return scattered(zeros, indices, updates, "add", bad_indices_policy)


TENSOR_SCATTERS = {
    "TensorScatterUpdate": None,
    "TensorScatterAdd": "add",
    "ScatterNdNonAliasingAdd": "add",
    "TensorScatterSub": "subtract",
    "TensorScatterMin": "minimum",
    "TensorScatterMax": "maximum",
}
ROW_UPDATES = {"InplaceUpdate": None, "InplaceAdd": "add", "InplaceSub": "subtract"}


@tf_op(*TENSOR_SCATTERS)
def tensor_scatter(x: Value, indices: Value, updates: Value, *, bad_indices_policy: str, node: NodeContext) -> Value:
    return scattered(x, indices, updates, TENSOR_SCATTERS[node.definition.op], bad_indices_policy)


@tf_op(*ROW_UPDATES)
def update_rows(x: Value, rows: Value, updates: Value, *, node: NodeContext) -> Value:
    """The numbers of the rows wrap around. Unlike in TensorFlow, other readers of `x` do not see the change."""
    if combine := ROW_UPDATES[node.definition.op]:
        common_dtype(combine, x.tensor, allowed=NUMBERS)
    count, *rest = with_rows(x, "x").shape
    updates = ops.require_shape(updates, (with_axes(rows, "i", 1).size, *rest), "v")
    return ops.scatter(x, [ops.remainder(rows, dims.maximum(count, 1))], updates, combine=combine)


@tf_op("DynamicPartition")
def dynamic_partition(x: Value, groups: Value, *, num_partitions: int) -> list[Value]:
    return partitions.partition(x, groups, num_partitions)


@tf_op("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(indices: list[Value], parts: list[Value]) -> Value:
    return partitions.stitch(indices, parts, ops.zero_of(parts[0]))

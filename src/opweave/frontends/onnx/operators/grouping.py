"""Unique and GroupedMatMul."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, grouping


@onnx_op("Unique", since=11)
def unique(x: Value, *, axis: int | None = None, sorted: bool = True) -> list[Value]:
    found = grouping.unique(ops.reshape(x, (x.size,)) if axis is None else x, axis or 0, ascending=sorted)
    return [found.values, found.firsts, found.groups, found.counts]


@onnx_op("Unique", since=1, domain=MICROSOFT)
def unique_by_occurrence(x: Value) -> list[Value]:
    if x.rank != 1:
        raise InvalidModelError(f"the input is {x.type}, but it must be a vector.")
    found = grouping.unique(x, 0, ascending=False)
    return [found.values, found.groups, found.counts]


@onnx_op("GroupedMatMul", since=29)
def grouped_matmul(
    x: Value, weights: Value, group_indices: Value, bias: Value | None = None, *, transB: int = 0
) -> Value:
    if (x.rank, weights.rank, group_indices.rank) != (2, 3, 2):
        raise InvalidModelError(
            f"the input, the weights and the indices have {x.rank}, {weights.rank} and {group_indices.rank} axes, "
            "but they must have 2, 3 and 2."
        )
    common_dtype("GroupedMatMul", *(each.tensor for each in (x, weights, bias) if each), allowed=FLOATS)
    weights = ops.matrix_transpose(weights) if transB else weights
    count, depth, columns = weights.shape
    x = ops.require_shape(x, (group_indices.shape[0], depth), "the input")
    bias = bias and ops.require_shape(bias, (count, columns), "the bias")
    return grouping.grouped_matmul(x, weights, checks.as_indices(group_indices, "group_indices"), bias)

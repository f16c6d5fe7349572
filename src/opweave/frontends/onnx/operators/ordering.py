"""TopK, running totals, and selections whose size depends on data."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import one_dim
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.dtypes import BOOL, FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import ordering


@onnx_op("TopK", since=1, through=9)
def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> Sequence[Value]:
    return ordering.top_k(x, k, axis)


@onnx_op("TopK", since=10)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> Sequence[Value]:
    # Without `sorted` any order will do, so the sorted one serves.
    return ordering.top_k(x, one_dim(k, "k"), axis, largest=largest)


@onnx_op("CumSum", since=11)
def cumulative_sum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return ordering.cumulative(x, "add", ops.static_axis(axis), exclusive=exclusive, reverse=reverse)


@onnx_op("CumProd", since=26)
def cumulative_product(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return ordering.cumulative(x, "multiply", ops.static_axis(axis), exclusive=exclusive, reverse=reverse)


@onnx_op("LogCumSumExp", since=29)
def cumulative_log_sum_exp(x: Value, *, axis: int = 0) -> Value:
    common_dtype("LogCumSumExp", x.tensor, allowed=FLOATS)
    return ordering.cumulative_log_sum_exp(x, axis)


@onnx_op("NonZero", since=9)
def nonzero(x: Value) -> Value:
    return ordering.nonzero(x)


@onnx_op("Compress", since=9)
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.rank != 1 or condition.dtype != BOOL:
        raise InvalidModelError(f"the condition is {condition.type}, but it must be a vector of bool.")
    return ordering.compress(ops.reshape(x, (x.size,)) if axis is None else x, condition, axis or 0)


@onnx_op("ReverseSequence", since=10)
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidModelError(f"batch_axis is {batch_axis} and time_axis {time_axis}, but one must be 0 and one 1.")
    return ordering.reverse_sequences(x, lengths, time_axis=time_axis, batch_axis=batch_axis)

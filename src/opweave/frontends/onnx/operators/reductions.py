"""Reductions."""

from __future__ import annotations

from collections.abc import Callable

from opweave import ops
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.ir.graph import Value

Reduction = Callable[..., Value]


def _axes_as_attribute(reduce: Reduction) -> Reduction:
    def translation(x: Value, *, axes: Ints = (), keepdims: bool = True) -> Value:
        return reduce(x, axes or None, keepdims=keepdims)

    return translation


def _axes_as_input(reduce: Reduction) -> Reduction:
    def translation(
        x: Value, axes: Value | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        if axes is not None:
            check_rank(axes, "axes", 0, 1)
        chosen = () if axes is None or axes.size == 0 else ops.static_ints(axes)
        # Reducing over no axes still takes the absolute value, the square or the logarithm.
        return reduce(x, chosen if chosen or noop_with_empty_axes else None, keepdims=keepdims)

    return translation


# Each with the opset in which its axes became an input.
REDUCTIONS: list[tuple[str, int, Reduction]] = [
    ("ReduceSum", 13, ops.reduce_sum),
    ("ReduceProd", 18, ops.reduce_prod),
    ("ReduceMean", 18, ops.reduce_mean),
    ("ReduceMax", 18, ops.reduce_max),
    ("ReduceMin", 18, ops.reduce_min),
    ("ReduceL1", 18, ops.reduce_l1),
    ("ReduceL2", 18, ops.reduce_l2),
    ("ReduceSumSquare", 18, ops.reduce_sum_square),
    ("ReduceLogSum", 18, ops.reduce_log_sum),
    ("ReduceLogSumExp", 18, ops.reduce_log_sum_exp),
]
for name, changed, builder in REDUCTIONS:
    onnx_op(name, since=1, through=changed - 1)(_axes_as_attribute(builder))
    onnx_op(name, since=changed)(_axes_as_input(builder))


@onnx_op("ArgMax", since=1)
def arg_max(x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Value:
    return ops.arg_max(x, axis, keepdims=keepdims, last=select_last_index)


@onnx_op("ArgMin", since=1)
def arg_min(x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Value:
    return ops.arg_min(x, axis, keepdims=keepdims, last=select_last_index)

"""Pooling over height and width. Quantised results have the steps of the input, whatever their scale says."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import clamped, require_floats, require_rank, sliding
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir.dtypes import INTEGERS, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point_nn, windows

Pooling = Callable[[Value, Sequence[int], windows.Sliding], Value]


def _maximum(x: Value, window: Sequence[int], moves: windows.Sliding) -> Value:
    return windows.pool(x, "maximum", window, moves)


def _average(x: Value, window: Sequence[int], moves: windows.Sliding) -> Value:
    if x.dtype in INTEGERS and x.dtype.itemsize <= 2:
        return ops.cast(fixed_point_nn.average_pool(x, window, moves), x.dtype)
    return windows.average_pool(require_floats(x), window, moves)


@ops.in_wide_floats
def _root_mean_square(x: Value, window: Sequence[int], moves: windows.Sliding) -> Value:
    return ops.sqrt(windows.average_pool(require_floats(x) * x, window, moves))


def _register(name: str, pooling: Pooling, *, on_stored: bool) -> None:
    @tflite_op(name, on_stored=on_stored)
    def pool(
        x: Value,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: str,
        node: NodeContext,
    ) -> Value:
        require_rank(x, 4, "the input")
        window = filter_height, filter_width
        if min(window) < 1:
            raise InvalidModelError(f"the window is {list(window)}, but its sizes must be at least 1.")
        pooled = pooling(x, window, sliding(x.shape[1:3], window, padding, (stride_h, stride_w)))
        if node.output.encoding is None or x.dtype not in INTEGERS:
            return clamped(pooled, fused_activation_function)
        limits = node.result.limits(fused_activation_function)
        return pooled if limits == extremes(node.result.dtype) else ops.clip(pooled, *limits)


_register("MAX_POOL_2D", _maximum, on_stored=True)
_register("AVERAGE_POOL_2D", _average, on_stored=True)
_register("L2_POOL_2D", _root_mean_square, on_stored=False)

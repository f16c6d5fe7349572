"""Printing, and the debugger's operators. These give their results, but never publish them to a debug URL."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError, listed, quoted
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir.broadcasting import Operand, as_value
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import COMPLEX, FLOAT64, INT64, STRING, Array, DType
from opweave.ir.graph import Value
from opweave.ir.prims.printing import PrintSummaries, PrintText
from opweave.ops.objects import call_host

_STREAMS = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")
_SHOWN_SIZES = 6


@tf_op("Print", has_effect=True)
def print_(x: Value, data: list[Value], *, message: str, first_n: int, summarize: int, node: NodeContext) -> Value:
    node.graph.emit(PrintSummaries(message, summarize, f"lines printed by {node.name}", first_n), *data)
    return x


@tf_op("PrintV2", has_effect=True)
def print_text(text: Value, *, output_stream: str, end: str, node: NodeContext) -> None:
    if output_stream.startswith("file://"):
        raise UnsupportedError(f"it prints to {quoted(output_stream)}, but a model may not write files.")
    if output_stream not in _STREAMS:
        raise InvalidModelError(f"output_stream is {quoted(output_stream)}, but it must be one of {listed(_STREAMS)}.")
    stream = "stdout" if output_stream == "stdout" else "stderr"
    node.graph.emit(PrintText(stream, end), ops.require_shape(text, (), "the text"))


def _now() -> Array:
    return np.array(time.time())


@tf_op("Timestamp", has_effect=True, is_transient=True)
def timestamp(*, node: NodeContext) -> Sequence[Value]:
    return call_host(node.graph, _now, [], [ItemType(FLOAT64, ())], has_effect=True)


def _gated(result: Value, node: NodeContext) -> Value:
    """A node that waits for a debugger to ask for it gives an empty vector, for none ever does."""
    urls = node.definition["debug_urls"]
    is_closed = node.definition["gated_grpc"] and all(url.startswith(b"grpc://") for url in urls)
    return node.graph.constant(np.empty(0, result.dtype)) if is_closed else result


def _numbers(x: Value) -> Value:
    if x.dtype == STRING or x.dtype in COMPLEX:
        raise InvalidModelError(f"its input is {x.type}, but it must hold real numbers.")
    return ops.cast(x, FLOAT64)


def _count(holds: Value) -> Value:
    return ops.reduce_sum(ops.cast(holds, INT64))


def _counts(x: Value, lowest: float = -math.inf, highest: float = math.inf) -> list[Value]:
    """Of NaN, and of the numbers that are too low, negative, zero, positive and too high."""
    is_finite = ops.is_finite(x)
    is_low = ops.where(is_finite, x <= lowest, x < 0)
    is_high = ops.where(is_finite, x >= highest, x > 0) & ~is_low
    within = [each & ~(is_low | is_high) for each in (x < 0, ops.equal(x, 0), x > 0)]
    return list(map(_count, (ops.is_nan(x), is_low, *within, is_high)))


def _vector(items: Sequence[Operand], node: NodeContext, dtype: DType = FLOAT64) -> Value:
    return ops.stack([ops.cast(as_value(each, node.graph, dtype), dtype) for each in items])


@tf_op("DebugIdentity", "DebugIdentityV3")
def identity(x: Value, *, node: NodeContext) -> Value:
    return _gated(x, node)


@tf_op("DebugNanCount")
def nan_count(x: Value, *, node: NodeContext) -> Value:
    return _gated(_vector([_count(ops.is_nan(_numbers(x)))], node, INT64), node)


@tf_op("DebugNumericSummary")
def numeric_summary(x: Value, *, lower_bound: float, upper_bound: float, node: NodeContext) -> Value:
    is_finite = ops.is_finite(x := _numbers(x))
    count = ops.cast(_count(is_finite), FLOAT64)
    mean = ops.reduce_sum(ops.where(is_finite, x, 0)) / count
    variance = ops.reduce_sum_square(ops.where(is_finite, x - mean, 0)) / count
    least, most = ops.reduce_min(ops.where(is_finite, x, math.inf)), ops.reduce_max(ops.where(is_finite, x, -math.inf))
    counts = _counts(x, lower_bound, upper_bound)
    kind = [node.definition.raw("T").type, x.rank, *x.shape]
    return _gated(_vector([1, x.size, *counts, least, most, mean, variance, *kind], node), node)


@tf_op("DebugNumericSummaryV2")
def health(x: Value, *, output_dtype: DType, tensor_debug_mode: int, tensor_id: int, node: NodeContext) -> Value:
    nans, lows, *signs, highs = _counts(_numbers(x))
    kind, odd = [node.definition.raw("T").type, x.rank, x.size], [lows, highs, nans]
    marks = [node.graph.constant(each, output_dtype) for each in (-math.inf, math.inf, math.nan)]
    by_mode: dict[int, list[Operand]] = {
        2: [tensor_id, lows + highs + nans > 0],
        3: [tensor_id, x.size, *odd],
        4: [tensor_id, -1, *kind, *odd, *signs],
        5: [tensor_id, *kind, *(x.shape[-_SHOWN_SIZES:] + (0,) * _SHOWN_SIZES)[:_SHOWN_SIZES]],
        8: [ops.where(count > 0, mark, 0) for count, mark in zip(odd, marks)],
    }
    if tensor_debug_mode not in by_mode:
        raise InvalidModelError(f"tensor_debug_mode is {tensor_debug_mode}, but it must be one of {list(by_mode)}.")
    if tensor_debug_mode != 8 and tensor_id > (most := 2 ** (np.finfo(output_dtype).nmant + 1)):
        raise InvalidModelError(f"tensor_id is {tensor_id}, but {output_dtype} holds only those up to {most}.")
    return _vector(by_mode[tensor_debug_mode], node, output_dtype)

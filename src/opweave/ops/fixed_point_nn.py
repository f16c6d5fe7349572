"""Activations, normalisations and means in integer arithmetic. Each rounding is part of the result.

Inputs and results are int32 counts of steps from zero, unless they are said to be stored bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.ir import dims
from opweave.ir.broadcasting import as_value
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT16, INT32, INT64, UINT8, Array, extremes
from opweave.ir.graph import Graph, Value
from opweave.ops import control, fixed_point, tabulation, windows
from opweave.ops import fixed_point_functions as functions

# The integer bits of the logits below a row's peak, and of the sum of their weights.
LOGIT_BITS, TOTAL_BITS = 5, 12


def _gaps(stored: Value) -> Value:
    """How far each byte lies below the greatest of its row."""
    return ops.bitcast(ops.reduce_max(stored, [-1], keepdims=True), UINT8) - ops.bitcast(stored, UINT8)


def _logits(gaps: Value, step: float) -> Value:
    """The least int32 stands for those that are too low to count."""
    multiplier, exponent = fixed_point.split_factor(min(step * 2.0 ** (31 - LOGIT_BITS), 2.0**30 - 1))
    widest = min(math.floor((2**LOGIT_BITS - 1) * 2.0 ** (31 - LOGIT_BITS - int(exponent))), 255)
    return ops.where(gaps > widest, -(2**31), fixed_point.scale_by(-ops.cast(gaps, INT32), multiplier, exponent))


def _weights(gaps: Value, step: float) -> Value:
    return tabulation.tabulated(lambda each: functions.exp_of_negative(_logits(each, step), LOGIT_BITS), gaps)


def _row_sums(terms: Value, largest: int) -> Value:
    """They saturate."""
    if dims.bounds(terms.shape[-1])[1] * largest < 2**31:
        return ops.reduce_sum(terms, [-1], keepdims=True)
    return ops.cast(ops.minimum(ops.reduce_sum(ops.cast(terms, INT64), [-1], keepdims=True), 2**31 - 1), INT32)


def _total(weights: Value) -> Value:
    return _row_sums(fixed_point.shift_right_rounding(weights, TOTAL_BITS, positive_only=True), 2 ** (31 - TOTAL_BITS))


def softmax_of_bytes(stored: Value, step: float, bits: int) -> Value:
    """Along the last axis, in steps of 2 ** -bits."""
    weights = _weights(_gaps(stored), step)
    share, count = functions.reciprocal(_total(weights))
    return ops.shift_right(ops.shift_right(functions.multiply(weights, share), count + (TOTAL_BITS - bits - 1)) + 1, 1)


def log_softmax_of_bytes(stored: Value, step: float) -> Value:
    """Along the last axis, in steps of 1/16. What lies below -16 is only sure to stay there."""
    gaps = _gaps(stored)
    logits = tabulation.tabulated(lambda each: ops.maximum(_logits(each, step), -(2**30)), gaps)
    log_total = functions.log(_total(_weights(gaps, step)), TOTAL_BITS, LOGIT_BITS)
    return fixed_point.shift_right_rounding(logits - log_total, 31 - LOGIT_BITS - 4)


@functools.cache
def _softmax_knots() -> tuple[Array, Array]:
    """Those of exp from -10 to 0, and of the reciprocal from 1 to 2."""
    gain = np.array(2.0**15)
    exp = tabulation.fit_pieces(np.exp, np.array([-10.0, 0.0]), gain)
    return exp, tabulation.fit_pieces(lambda x: 1 / (1 + x), np.array([0.0, 1.0]), gain)


def softmax_of_int16(x: Value, step: float) -> Value:
    """Along the last axis, in steps of 2 ** -15."""
    exp, reciprocal = _softmax_knots()
    factor = min(step / (10 / 65535), 2**17)  # A mask of the least float makes the step enormous.
    # Beyond this, a gap is off the table anyway, and scaling it could overflow.
    gaps = ops.maximum(x - ops.reduce_max(x, [-1], keepdims=True), -math.ceil(2**17 / max(factor, 1)))
    weights = tabulation.interpolate(exp, ops.maximum(fixed_point.scale(gaps, factor) + 32767, -32768))
    total = _row_sums(weights, 2**15)
    length = functions.bit_length(total)
    leading = ops.shift_right(ops.shift_right(ops.shift_left(total, 31 - length), 13) + 1, 1)
    share = tabulation.interpolate(reciprocal, ops.clip(leading - 3 * 2**15, *extremes(INT16)))
    return ops.shift_right(ops.shift_right(weights * share, length - 2) + 1, 1)


def _logistic_knots() -> Array:
    """2 ** 16 times the function at each 1/24, moved by half the error in the middle of the next piece."""
    start, middle, end = (2**16 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 2**16 - 1).astype(INT32)


def _logistic_above_half(x: Value, bits: int, limit: int) -> Value:
    """How far the function of x / (24 * 2 ** bits) lies from 1/2, with 16 + `bits` bits behind the point."""
    knots, size = _logistic_knots(), ops.absolute(x)
    at = ops.minimum(ops.shift_right(size, bits), 255)
    starts, rises = np.append(knots[:-1], limit) - 2**15 << bits, np.append(np.diff(knots), 0)
    start, rise = (ops.gather(x.graph.constant(table, INT32), [at]) for table in (starts, rises))
    return start + rise * (size & (1 << bits) - 1)


def _with_sign_of(x: Value, size: Value, count: int) -> Value:
    rounded = ops.shift_right(size + (1 << count - 1), count)
    return ops.where(x < 0, -rounded, rounded)


def _in_table_steps(x: Value, step: float) -> Value:
    """Steps of 1 / (3 * 2 ** 12), by a multiplier that is cut to 15 bits."""
    factor, count = min(step * 3 * 2**12, 2**16 - 1), 0
    while factor <= 32767 / 2 and count <= 30:
        factor, count = 2 * factor, count + 1
    return ops.shift_right(x * int(factor) + (1 << count >> 1), count)


def logistic_of_int16(x: Value, step: float) -> Value:
    """In steps of 2 ** -15."""
    x = _in_table_steps(x, step)
    return _with_sign_of(x, _logistic_above_half(x, 9, 2**16 - 2), 10) + 2**14


def tanh_of_int16(x: Value, step: float) -> Value:
    """In steps of 2 ** -15."""
    x = _in_table_steps(x, step)
    return _with_sign_of(x, _logistic_above_half(x, 8, 2**16 - 1), 8)


def _times_short(x: Value, multiplier: Array) -> Value:
    """With the multiplier rounded to 15 bits."""
    return ops.shift_right(x * min(int(multiplier) + 2**15 >> 16, 2**15 - 1) + 2**14, 15)


def hard_swish_of_bytes(x: Value, step: float, result_step: float) -> Value:
    """Every intermediate result has 16 bits."""
    fine, fine_step = x * 128, np.float32(step) / 128
    multiplier, exponent = fixed_point.split_factor(fine_step / np.float32(3 / 2**15))
    gate = ops.clip(fine * (1 << min(max(int(exponent) - 1, 0), 16)), *extremes(INT16))
    gate = _times_short(gate, multiplier)
    gate = ops.clip(2 * gate, *extremes(INT16)) if exponent > 0 else fixed_point.shift_right_rounding(gate, -exponent)
    multiplier, exponent = fixed_point.split_factor(fine_step / np.float32(result_step))
    gated = ops.shift_right(gate + 2**15, 1) * _times_short(fine, multiplier) / 2**15
    return gated * (1 << min(int(exponent), 15)) if exponent > 0 else fixed_point.shift_right_rounding(gated, -exponent)


def unit_norm(x: Value, *, raise_first: bool) -> Value:
    """Each row scaled to an L2 norm of 128, a factor that goes into `x` first or into the exponent.

    `x` holds differences of bytes.
    """
    multiplier, exponent = functions.inverse_sqrt(_row_sums(x * x, 255**2))
    return fixed_point.scale_by_values(x * 128 if raise_first else x, multiplier, exponent + 7 * (not raise_first))


def divide(a: Value, b: Value, factor: float) -> Value:
    """factor * a / b. Dividing by zero gives a result beyond 16 bits, unless `a` is zero too."""
    a, size = ops.where(b < 0, -a, a), ops.absolute(b)
    share, count = functions.reciprocal(ops.maximum(size, 1))
    room = 31 - functions.bit_length(ops.maximum(a, ~a))
    multiplier, exponent = fixed_point.split_factor(factor)
    quotient = fixed_point.multiply_high(functions.multiply(ops.shift_left(a, room), share), int(multiplier))
    return ops.where(size > 0, fixed_point.shift_right_by_values(quotient, count + room - int(exponent)), a * 2**15)


def mean_of_sums(sums: Value, count: Dim, factor: float) -> Value:
    """factor * sums / count, with the division folded into the multiplier."""
    multiplier, exponent = map(int, fixed_point.split_factor(factor))
    terms = as_value(dims.maximum(count, 1), sums.graph, INT64)
    shift = ops.minimum(functions.bit_length(ops.cast(terms, INT32)) - 1, 31 + exponent)
    share = ops.cast(ops.shift_left(multiplier, ops.cast(shift, INT64)) / terms, INT32)
    return fixed_point.scale_by_values(sums, share, exponent - shift)


def product_of_rows(rows: Value, factor: float) -> Value:
    """Along the first axis, which must not be empty. Each partial product is scaled by `factor`."""

    def step(graph: Graph, carried: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        return [fixed_point.scale(ops.cast(carried[0], INT64) * ops.cast(items[0], INT64), factor)], []

    product = ops.squeeze(ops.narrow(rows, 0, 0, 1), [0])
    if rows.shape[0] != 1:
        [product] = control.scan([product], [ops.narrow(rows, 0, 1, rows.shape[0] - 1)], step)
    return fixed_point.scale(ops.cast(product, INT64), factor)


def average_pool(stored: Value, window: Sequence[int], sliding: windows.Sliding) -> Value:
    """The int32 means of integers of up to 16 bits. Padding takes no part, and halves round away from zero."""
    sums = windows.pool(ops.cast(stored, INT32), "add", window, sliding)
    # Processors divide floats a vector at a time, and the whole part is exact if the dividend is.
    exact = FLOAT32 if math.prod(window) << 8 * stored.dtype.itemsize < 2**24 else FLOAT64
    totals = ops.cast(sums, exact)
    counts = sums.graph.constant(math.prod(window), exact)
    if any(pad != 0 for pad in (*sliding.before, *sliding.after)):
        counts = windows.pool(ops.full_like(totals, 1, (1, *stored.shape[1:-1], 1)), "add", window, sliding)
    half = ops.floor(counts * 0.5)
    return ops.cast((totals + (half if stored.dtype == UINT8 else ops.where(sums < 0, -half, half))) / counts, INT32)

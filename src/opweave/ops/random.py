"""Random tensors, from the counter-based generator Philox-4x32-10 (Salmon et al., SC 2011)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT64, FLOATS, INT32, INT64, UINT32, UINT64, DType, compute_dtype
from opweave.ir.graph import Graph, Value
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.generators import NextBlock, NextCounters, NextFromTwister
from opweave.ops import checks, control
from opweave.ops.ordering import cumulative

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


@dataclass(frozen=True)
class Stream:
    """The words that Philox gives for a counter and those after it. Equal streams give equal numbers."""

    key: Value  # uint32[2]
    counter: Value  # uint32[4], the lowest word first.


def next_stream(graph: Graph, resource: str, seed: int | None) -> Stream:
    """Another stream each time that a run gets here. With a seed, they follow from it and the resource's count."""
    return Stream(*graph.emit(NextBlock(resource, None if seed is None else seed % 2**64)))


def continued_stream(graph: Graph, resource: str, seeds: tuple[int, int], counters: Dim) -> Stream:
    """One stream for a pair of seeds. Each time that a run gets here, it moves on by `counters`, of four words each."""
    return Stream(*graph.emit(NextCounters(resource, seeds[0] % 2**64, seeds[1] % 2**64), graph.from_dims(counters)))


def next_from_twister(graph: Graph, resource: str, seed: int, shape: Shape) -> Value:
    """Float64s from 0 up to 1, for formats that prescribe NumPy's Mersenne Twister. It runs on the host."""
    count = dims.product(shape)
    [numbers] = graph.emit(NextFromTwister(resource, seed % 2**32, count), graph.from_dims(count))
    return ops.reshape(numbers, shape)


def _halves(x: Value) -> tuple[Value, Value]:
    """The low and the high word of a uint64."""
    return ops.cast(x, UINT32), ops.cast(ops.shift_right(x, 32), UINT32)


def _joined(low: Value, high: Value) -> Value:
    return ops.cast(low, UINT64) | ops.shift_left(ops.cast(high, UINT64), 32)


def _columns(x: Value, count: int) -> list[Value]:
    """The elements of a vector, dealt in turn into `count` vectors."""
    rows = ops.reshape(x, (x.size // count, count))
    return [ops.squeeze(column, [1]) for column in ops.split(rows, 1, [1] * count)]


def _interleaved(columns: Sequence[Value]) -> Value:
    return ops.reshape(ops.stack(columns, 1), (columns[0].size * len(columns),))


def philox(key: Value, counters: Value) -> Value:
    """uint32[n, 4] from a uint32[2] key and uint64[2, n] counters, whose low halves come first."""
    steps = [[step * at % 2**32 for step in _KEY_STEPS] for at in range(_ROUNDS)]
    keys = key + key.graph.constant(steps, UINT32)
    multipliers = ops.unsqueeze(key.graph.constant(_MULTIPLIERS, UINT64), [1])
    even, odd = _halves(counters)  # Words 0 and 2, and words 1 and 3. Taken in pairs, a round is one kernel.
    for round_key in ops.split(keys, 0, [1] * _ROUNDS):
        low, high = _halves(ops.flip(ops.cast(even, UINT64) * multipliers, 0))
        even, odd = high ^ odd ^ ops.transpose(round_key, [1, 0]), low
    return ops.reshape(ops.stack([ops.transpose(pair, [1, 0]) for pair in (even, odd)], 2), (counters.shape[1], 4))


def words(stream: Stream, count: Dim) -> Value:
    """The first `count` of a stream's uint32s."""
    first = _columns(stream.counter, 4)
    start = _joined(*first[:2])
    low = start + ops.cast(ops.iota(stream.key.graph, dims.ceil_div(count, 4)), UINT64)
    high = _joined(*first[2:]) + ops.cast(low < start, UINT64)
    blocks = philox(stream.key, ops.stack([low, high]))
    return ops.narrow(ops.reshape(blocks, (blocks.size,)), 0, 0, count)


def fractions(stream: Stream, shape: Shape, dtype: DType) -> Value:
    """From 0 up to but not including 1, in the even steps that `dtype` has from 1 to 2."""
    count, digits = dims.product(shape), ml_dtypes.finfo(dtype).nmant
    if dtype == FLOAT64:
        high, low = _columns(words(stream, 2 * count), 2)
        bits = ops.cast(_joined(low, high), INT64)
    else:
        bits = ops.cast(words(stream, count), INT32)
    steps = ops.cast(bits & (1 << digits) - 1, compute_dtype(dtype))
    return ops.reshape(ops.cast(steps * 2.0**-digits, dtype), shape)


def uniform(stream: Stream, shape: Shape, dtype: DType, low: float = 0, high: float = 1) -> Value:
    """From `low` towards `high`, which is left out unless `dtype` has no other value there."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InvalidModelError(f"low is {low:g} and high is {high:g}, but both must be finite.")
    # In two halves, because the whole span may overflow.
    half = fractions(stream, shape, compute_dtype(dtype)) * (high / 2 - low / 2)
    x = half + low + half
    least, most = sorted([_inwards(low, high, dtype, may_stay=True), _inwards(high, low, dtype, may_stay=False)])
    is_inside = min(low, high) <= least and most <= max(low, high)
    return ops.cast(ops.clip(x, least, most) if is_inside else x, dtype)


def _inwards(end: float, other: float, dtype: DType, *, may_stay: bool) -> float:
    """The value of `dtype` that is nearest to one end of a range and does not lie beyond it."""
    with np.errstate(all="ignore"):
        nearest = np.array(end).astype(dtype)
        margin = (float(nearest) - end) * (other - end)
        stays = margin > 0 or (margin == 0 and may_stay)
        return float(nearest if stays else np.nextafter(nearest, np.array(other).astype(dtype)))


def normal(stream: Stream, shape: Shape, dtype: DType, mean: float = 0, deviation: float = 1) -> Value:
    """By the Box-Muller method, which makes two numbers from each two fractions."""
    count, wide = dims.product(shape), compute_dtype(dtype)
    height, turn = _columns(fractions(stream, (2 * dims.ceil_div(count, 2),), wide), 2)
    radius = ops.sqrt(ops.log(ops.maximum(height, float(np.finfo(wide).eps) / 2)) * -2)
    angle = turn * math.tau
    standard = ops.narrow(_interleaved([radius * ops.sin(angle), radius * ops.cos(angle)]), 0, 0, count)
    return ops.reshape(ops.cast(standard * deviation + mean, dtype), shape)


def bernoulli(stream: Stream, probability: Value) -> Value:
    common_dtype("a probability", probability.tensor, allowed=FLOATS)
    wide = ops.widen(probability)
    return fractions(stream, wide.shape, wide.dtype) < wide


def categorical(stream: Stream, logits: Value, count: Dim) -> Value:
    """[batch, count] int64 classes, drawn by [batch, classes] log-probabilities that need not be normalised."""
    if logits.rank != 2 or logits.dtype not in FLOATS:
        raise InvalidModelError(
            f"the log-probabilities are {logits.type}, but they must be floats of [batch, classes]."
        )
    wide = ops.cast(logits, FLOAT64)
    peak = ops.reduce_max(wide, [1], keepdims=True)
    _require_all(peak > -math.inf, "a row of log-probabilities has NaN or no class above -inf, but it needs a class.")
    # Classes at +inf share all the probability.
    totals = cumulative(ops.where(ops.equal(wide, peak), 1, ops.exp(wide - peak)), "add", 1)
    targets = fractions(stream, (logits.shape[0], count), FLOAT64) * ops.reduce_max(totals, [1], keepdims=True)
    return _first_above(totals, targets)


def _first_above(rising: Value, targets: Value) -> Value:
    """For each target, the place of the first greater element of its row, by bisection. There must be one."""

    def halve(graph: Graph, at: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        start, length = carried
        half = ops.shift_right(length, 1)
        is_beyond = ops.take_along_axis(graph.adopt(rising), start + (half - 1), 1) <= targets
        return length - half > 1, [ops.where(is_beyond, start + half, start), length - half], []

    length = targets.graph.from_dims(rising.shape[1])
    start = ops.full_like(length, 0, targets.shape)
    return control.while_loop(length > 1, None, [start, length], halve)[0]


def dropout(x: Value, ratio: Value, draws: Value) -> list[Value]:
    """`x` without the elements whose draw is below `ratio` and scaled to keep its mean, and the mask of those kept."""
    for operand in (x, ratio):
        common_dtype("dropout", operand.tensor, allowed=FLOATS)
    ratio, wide = ops.widen(checks.single(ratio, "ratio")), ops.widen(x)
    found = "NaN or out of range" if ratio.constant is None else f"{ratio.constant.item():g}"
    _require_all((ratio >= 0) & (ratio < 1), f"ratio is {found}, but it must be at least 0 and below 1.")
    kept = draws >= ops.cast(ratio, draws.dtype)
    return [ops.cast(wide * ops.cast(kept, wide.dtype) * ops.cast(1 / (1 - ratio), wide.dtype), x.dtype), kept]


def _require_all(holds: Value, message: str) -> None:
    holds.graph.require(ops.to_dim(ops.reduce_min(holds)), message)

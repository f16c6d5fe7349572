"""Random tensors, from streams of Philox blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT64, FLOATS, INT32, INT64, UINT32, UINT64, DType, compute_dtype
from opweave.ir.graph import Graph, Value, apply, graph_of
from opweave.ir.primitive import common_dtype
from opweave.ir.prims.generators import NextBlock, NextCounters, NextFromTwister
from opweave.ir.prims.philox import Philox
from opweave.ops import checks, segments
from opweave.ops.ordering import cumulative


@dataclass(frozen=True)
class Stream:
    """The words that Philox gives for a counter and those after it. Equal streams give equal numbers."""

    key: Value  # uint32[2]
    counter: Value  # uint32[4], the lowest word first.

    @property
    def graph(self) -> Graph:
        return graph_of(self.key, self.counter)

    def state(self) -> Value:
        """Three uint64: the low and the high half of the counter, and the key."""
        return joined_words(*_pairs(ops.concat([self.counter, self.key], 0)))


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


def as_words(x: Value) -> Value:
    """A vector of uint64 as twice as many uint32, the low halves first."""
    halves = ops.shift_right(ops.unsqueeze(x, [1]), x.graph.constant([0, 32], UINT64))
    return ops.reshape(ops.cast(halves, UINT32), (2 * x.size,))


def joined_words(low: Value, high: Value) -> Value:
    return ops.cast(low, UINT64) | ops.shift_left(ops.cast(high, UINT64), 32)


def _pairs(x: Value) -> list[Value]:
    """The elements at even places on the last axis, and those at odd ones."""
    pairs = ops.reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2))
    return [ops.squeeze(each, [-1]) for each in ops.split(pairs, -1, [1, 1])]


def stream_from(state: Value) -> Stream:
    """The inverse of `Stream.state`."""
    counter, key = ops.split(as_words(state), 0, [4, 2])
    return Stream(key, counter)


def skipped(state: Value, count: Value) -> Value:
    """A stream's state after a uint64 count of blocks."""
    low, high, key = ops.split(state, 0, [1, 1, 1])
    return ops.concat([low + count, high + ops.cast(low + count < low, UINT64), key], 0)


def blocks(stream: Stream, offsets: Value) -> Value:
    """uint32[n, 4] from n uint64 offsets."""
    return apply(Philox(), stream.key, stream.counter, offsets)


def words(stream: Stream, count: Dim) -> Value:
    """The first `count` of a stream's uint32s."""
    rows = blocks(stream, ops.cast(ops.iota(stream.graph, dims.ceil_div(count, 4)), UINT64))
    return ops.narrow(ops.reshape(rows, (rows.size,)), 0, 0, count)


def bits(stream: Stream, shape: Shape, dtype: DType) -> Value:
    """Any integers of a dtype of 32 or 64 bits."""
    count = dims.product(shape)
    drawn = joined_words(*_pairs(words(stream, 2 * count))) if dtype.itemsize == 8 else words(stream, count)
    return ops.reshape(ops.cast(drawn, dtype), shape)


def integers(stream: Stream, shape: Shape, low: Value, high: Value) -> Value:
    """From `low` up to but not including `high`, as remainders. So there is a slight bias if the range is huge."""
    unsigned = UINT64 if low.dtype.itemsize == 8 else UINT32
    start, span = ops.cast(low, unsigned), ops.cast(high, unsigned) - ops.cast(low, unsigned)
    return ops.cast(start + ops.remainder(bits(stream, shape, unsigned), ops.maximum(span, 1)), low.dtype)


def as_fractions(drawn: Value, dtype: DType) -> Value:
    """From words to the even steps that `dtype` has from 1 to 2, less 1. A float64 takes two along the last axis."""
    digits = ml_dtypes.finfo(dtype).nmant
    whole = ops.cast(joined_words(*_pairs(drawn)[::-1]), INT64) if dtype == FLOAT64 else ops.cast(drawn, INT32)
    return ops.cast(ops.cast(whole & (1 << digits) - 1, compute_dtype(dtype)) * 2.0**-digits, dtype)


def _words_for(stream: Stream, count: Dim, dtype: DType) -> Value:
    return words(stream, 2 * count if dtype == FLOAT64 else count)


def fractions(stream: Stream, shape: Shape, dtype: DType) -> Value:
    """From 0 up to but not including 1."""
    if dtype == FLOAT64:
        return ops.reshape(as_fractions(_words_for(stream, dims.product(shape), dtype), dtype), shape)
    # Shaped first, so that whatever reads them can do the arithmetic in its own loop.
    return as_fractions(bits(stream, shape, UINT32), dtype)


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


def as_normals(drawn: Value, dtype: DType, least_height: float) -> Value:
    """From words, by the Box-Muller method, which makes two numbers from each two fractions along the last axis."""
    source = as_fractions(drawn, compute_dtype(dtype))
    height, turn = _pairs(source)
    radius, angle = ops.sqrt(ops.log(ops.maximum(height, least_height)) * -2), turn * math.tau
    return ops.cast(ops.reshape(ops.stack([radius * ops.sin(angle), radius * ops.cos(angle)], -1), source.shape), dtype)


def standard_normal(stream: Stream, shape: Shape, dtype: DType, least_height: float) -> Value:
    count = dims.product(shape)
    numbers = as_normals(_words_for(stream, 2 * dims.ceil_div(count, 2), dtype), dtype, least_height)
    return ops.reshape(ops.narrow(numbers, 0, 0, count), shape)


def normal(stream: Stream, shape: Shape, dtype: DType, mean: float = 0, deviation: float = 1) -> Value:
    wide = compute_dtype(dtype)
    return ops.cast(standard_normal(stream, shape, wide, float(np.finfo(wide).eps) / 2) * deviation + mean, dtype)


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
    message = "a row of log-probabilities has NaN or no class above -inf, but it needs a class."
    checks.require_all(peak > -math.inf, message)
    # Classes at +inf share all the probability.
    totals = cumulative(ops.where(ops.equal(wide, peak), 1, ops.exp(wide - peak)), "add", 1)
    targets = fractions(stream, (logits.shape[0], count), FLOAT64) * ops.reduce_max(totals, [1], keepdims=True)
    return segments.count_before(totals, targets, counts_equal=True)


def dropout(x: Value, ratio: Value, draws: Value) -> list[Value]:
    """`x` without the elements whose draw is below `ratio` and scaled to keep its mean, and the mask of those kept."""
    for operand in (x, ratio):
        common_dtype("dropout", operand.tensor, allowed=FLOATS)
    ratio, wide = ops.widen(checks.single(ratio, "ratio")), ops.widen(x)
    found = "NaN or out of range" if ratio.constant is None else f"{ratio.constant.item():g}"
    checks.require_all((ratio >= 0) & (ratio < 1), f"ratio is {found}, but it must be at least 0 and below 1.")
    kept = draws >= ops.cast(ratio, draws.dtype)
    return [ops.cast(wide * ops.cast(kept, wide.dtype) * ops.cast(1 / (1 - ratio), wide.dtype), x.dtype), kept]

"""Convolution and pooling, over [batch, *space, channels]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opweave import ops
from opweave.ir import dims
from opweave.ir.broadcasting import as_value
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOATS, INT64
from opweave.ir.graph import Value, apply
from opweave.ir.prims.contraction import Conv, Patches, Pool


@dataclass(frozen=True)
class Sliding:
    """How a window moves: one entry for each spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape


def extents(window: Shape, dilations: Sequence[int]) -> Shape:
    """How many elements a dilated window spans on each axis."""
    return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(window, dilations))


def with_partial_windows(sliding: Sliding, window: Shape) -> Sliding:
    """Pad the end further, so that a last window may overhang it, as long as it does not start in the padding."""
    axes = zip(sliding.after, sliding.strides, extents(window, sliding.dilations))
    return replace(sliding, after=tuple(dims.minimum(pad + stride - 1, extent - 1) for pad, stride, extent in axes))


def same_padding(space: Shape, window: Shape, strides: Sequence[int], dilations: Sequence[int]) -> list[Dim]:
    """The total padding of each axis that gives ceil(size / stride) windows."""
    return [
        dims.maximum((dims.ceil_div(size, stride) - 1) * stride + span - size, 0)
        for size, span, stride in zip(space, extents(window, dilations), strides)
    ]


def conv(
    x: Value, weights: Value, sliding: Sliding, *, groups: int = 1, input_dilations: Sequence[int] | None = None
) -> Value:
    """`weights` is [*window, channels / groups, filters]."""
    spread = tuple(input_dilations or (1,) * len(sliding.strides))
    return apply(Conv(sliding.strides, sliding.dilations, sliding.before, sliding.after, spread, groups), x, weights)


def pool(x: Value, function: str, window: Sequence[int], sliding: Sliding) -> Value:
    """Reduce each window by "maximum", "minimum", "add" or "multiply". Padding takes no part."""
    return apply(Pool(sliding.strides, sliding.dilations, sliding.before, sliding.after, tuple(window), function), x)


def patches(x: Value, window: Sequence[int], sliding: Sliding, fill: float = 0) -> Value:
    """What each window meets, as [batch, *windows, *taps, channels]."""
    op = Patches(sliding.strides, sliding.dilations, sliding.before, sliding.after, tuple(window))
    return apply(op, x, as_value(fill, x.graph, x.dtype))


def window_counts(space: Shape, window: Shape, sliding: Sliding) -> Shape:
    """How many windows fit on each axis."""
    axes = zip(space, extents(window, sliding.dilations), sliding.strides, sliding.before, sliding.after)
    return tuple(dims.maximum((a + size + b - span) // stride + 1, 0) for size, span, stride, a, b in axes)


@ops.in_wide_floats
def average_pool(x: Value, window: Sequence[int], sliding: Sliding, counted: Sliding | None = None) -> Value:
    """The mean of each window. Only the pads of `counted` take part, as zeros."""
    total = pool(x, "add", window, sliding)
    return total / average_divisors(total, x.shape[1:-1], window, sliding, counted)


def average_divisors(
    total: Value, space: Shape, window: Sequence[int], sliding: Sliding, counted: Sliding | None = None
) -> Value:
    """How many elements each window over `space` averages, in a shape that broadcasts against its `total`."""
    none = (0,) * len(window)
    pads = zip(counted.before, counted.after) if counted else zip(none, none)
    divisor = total.graph.constant(1, total.dtype)
    for axis, (before, after) in enumerate(pads):
        uncounted = (sliding.before[axis] - before,), (sliding.after[axis] - after,)
        if uncounted == ((0,), (0,)):
            divisor = divisor * window[axis]
            continue
        ones = ops.full_like(total, 1, (1, before + space[axis] + after, 1))
        along = Sliding((sliding.strides[axis],), (sliding.dilations[axis],), *uncounted)
        counts = ops.reshape(pool(ones, "add", (window[axis],), along), (total.shape[axis + 1],))
        divisor = divisor * ops.along_axis(ops.maximum(counts, 1), axis + 1, total.rank)
    return divisor


def _magnitude_to_power(x: Value, p: float) -> Value:
    return x * x if p == 2 else ops.absolute(x) if p == 1 else ops.power(ops.absolute(x), p)


def _root(x: Value, p: float) -> Value:
    return ops.sqrt(x) if p == 2 else x if p == 1 else ops.power(x, 1 / p)


@ops.in_wide_floats
def lp_pool(x: Value, p: float, window: Sequence[int], sliding: Sliding) -> Value:
    return _root(pool(_magnitude_to_power(x, p), "add", window, sliding), p)


@ops.in_wide_floats
def global_lp_pool(x: Value, p: float, axes: Sequence[int]) -> Value:
    return _root(ops.reduce_sum(_magnitude_to_power(x, p), axes, keepdims=True), p)


def max_pool_positions(x: Value, window: Sequence[int], sliding: Sliding) -> Value:
    """The row-major offset in space of each window's first maximum."""
    maxima, rank = pool(x, "maximum", window, sliding), len(window)
    space, tap_axes = x.shape[1:-1], range(rank + 1, 2 * rank + 1)
    places, offset = [], x.graph.constant(0, INT64)
    inside = x.graph.constant(True)
    for axis, size in enumerate(space):
        at = ops.along_axis(ops.iota(x.graph, maxima.shape[axis + 1]), axis, 2 * rank)
        tap = ops.along_axis(ops.iota(x.graph, window[axis]), rank + axis, 2 * rank)
        place = at * sliding.strides[axis] + tap * sliding.dilations[axis] - sliding.before[axis]
        inside, offset = inside & (place >= 0) & (place < size), offset * size + place
        places.append(ops.clip(place, 0, size - 1))
    met = ops.gather(x, places, 1)  # [batch, *windows, *taps, channels]
    is_maximum = ops.equal(met, ops.unsqueeze(maxima, tap_axes))
    if x.dtype in FLOATS:
        is_maximum = is_maximum | ops.is_nan(met)
    candidates = ops.where(is_maximum & ops.unsqueeze(inside, [-1]), ops.unsqueeze(offset, [-1]), dims.product(space))
    return ops.reduce_min(candidates, tap_axes)


def _sum_nearby_channels(x: Value, before: int, after: int) -> Value:
    rows = ops.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1], 1))
    return ops.reshape(pool(rows, "add", (before + 1 + after,), Sliding((1,), (1,), (before,), (after,))), x.shape)


def _raised(base: Value, exponent: float) -> Value:
    # Nearly every model has this exponent, and two roots cost far less than a power.
    return ops.sqrt(base) * ops.sqrt(ops.sqrt(base)) if exponent == 0.75 else ops.power(base, exponent)


@ops.in_wide_floats
def local_response_norm(x: Value, before: int, after: int, *, bias: float, scale: float, exponent: float) -> Value:
    """x / (bias + scale * s) ** exponent, where s sums the squares from `before` channels back to `after` on."""
    return x / _raised(bias + scale * _sum_nearby_channels(x * x, before, after), exponent)


@ops.in_wide_floats
def local_response_norm_gradient(
    gradient: Value, x: Value, y: Value, radius: int, *, bias: float, scale: float, exponent: float
) -> Value:
    """`y` is the result for `x`, with `radius` channels on each side."""
    x, y = ops.widen(x), ops.widen(y)
    base = bias + scale * _sum_nearby_channels(x * x, radius, radius)
    through_sums = x * _sum_nearby_channels(gradient * y / base, radius, radius)
    return gradient / _raised(base, exponent) - 2 * scale * exponent * through_sums

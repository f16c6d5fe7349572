"""The transpose of `windows.conv`, over [batch, *space, channels]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ops.overlaps import sum_windows
from opweave.ops.windows import Sliding, conv, extents

FEW_FILTERS = 8  # Fewer leave lanes of a convolution's vectors empty.
MAX_STORED_GROWTH = 8  # Of the windows, over the larger of the input and the result.
MAX_GAP = 16  # Between windows or their taps. The gaps are stored too, even those that the pads cut off.


def conv_transpose(x: Value, weights: Value, sliding: Sliding, *, groups: int = 1) -> Value:
    """Each input element adds a window of weights to the result, one stride on from that of its neighbour.

    `weights` is [*window, channels / groups, filters]. The pads are cut from the result; negative ones extend it.
    """
    rank, spans = x.rank - 2, extents(weights.shape[:-2], sliding.dilations)
    axes = zip(x.shape[1:-1], sliding.strides, spans, sliding.before, sliding.after)
    space = tuple((size - 1) * stride + span - before - after for size, stride, span, before, after in axes)
    for size in space:
        x.graph.require(dims.at_most(0, size), "the result would have sizes {}, but none may be negative.", space)
    has_phases = all(1 in pair for pair in zip(sliding.strides, sliding.dilations))
    if groups == 1 and x.dtype in FLOATS and _suits_overlapping(weights.shape, sliding, has_phases):
        return _by_overlapping(x, weights, sliding, space)
    if has_phases:
        return _by_phases(x, weights, sliding, groups, space)
    for axis in range(rank):
        weights = ops.flip(weights, axis)
    pads = (tuple(span - 1 - pad for span, pad in zip(spans, side)) for side in (sliding.before, sliding.after))
    moving = Sliding((1,) * rank, sliding.dilations, *pads)
    result = conv(x, weights, moving, groups=groups, input_dilations=sliding.strides)
    for axis, size in enumerate(space, 1):  # It is longer only where the input is empty.
        result = ops.narrow(result, axis, 0, size)
    return result


def _suits_overlapping(shape: Shape, sliding: Sliding, has_phases: bool) -> bool:
    """A convolution would fill few lanes or multiply inserted zeros, and the windows are small enough to be stored."""
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    if len(sizes) < len(shape):
        return False
    *window, channels, filters = sizes
    fits = math.prod(window) * filters <= MAX_STORED_GROWTH * max(channels, math.prod(sliding.strides) * filters)
    gaps = [*sliding.dilations, *(stride - taps for stride, taps in zip(sliding.strides, window))]
    return fits and max(gaps) <= MAX_GAP and (filters < FEW_FILTERS or not has_phases)


@ops.in_wide_floats
def _by_overlapping(x: Value, weights: Value, sliding: Sliding, space: Shape) -> Value:
    """One product gives every window, with vectors along the pixels."""
    (batch, *counts, channels), (*window, _, filters) = x.shape, weights.shape
    rows = ops.reshape(ops.move_axis(ops.widen(weights), -1, 0), (filters * dims.product(window), weights.shape[-2]))
    pixels = ops.reshape(ops.move_axis(x, -1, 1), (batch, channels, dims.product(counts)))
    parts = ops.reshape(ops.matmul(rows, pixels), (batch, filters, *window, *counts))
    return ops.move_axis(sum_windows(parts, space, sliding), 1, -1)


def _by_phases(x: Value, weights: Value, sliding: Sliding, groups: int, space: Shape) -> Value:
    """Outputs a stride apart share their taps, so each phase is an ordinary convolution with its own filters."""
    rank, strides, (*window, channels, filters) = len(space), sliding.strides, weights.shape
    is_depthwise = 1 < groups == filters and channels == 1
    skipped = [pad // stride for pad, stride in zip(sliding.before, strides)]
    offsets = [pad % stride for pad, stride in zip(sliding.before, strides)]
    counts = [dims.ceil_div(offset + size, stride) for offset, size, stride in zip(offsets, space, strides)]
    after = tuple(count + skip - size for count, skip, size in zip(counts, skipped, x.shape[1:-1]))

    def convolved(phased: Value) -> Value:
        """[batch, *counts, groups, *phases, filters / groups]."""
        taps, shape = phased.shape[:rank], (x.shape[0], *counts, *phased.shape[rank + 1 :])
        if 0 in taps:
            return ops.full_like(x, 0, shape)
        before = tuple(span - 1 - skip for span, skip in zip(extents(taps, sliding.dilations), skipped))
        # With a copy of the input for each phase it stays depthwise, and channels stay together.
        copies = ops.decide(x.graph, dims.product(phased.shape[rank + 2 : -1])) if is_depthwise else 1
        merged = ops.reshape(phased, (*taps, channels, dims.product(phased.shape[rank + 1 :])))
        moving = Sliding((1,) * rank, sliding.dilations, before, after)
        return ops.reshape(conv(ops.tile(x, -1, copies), merged, moving, groups=groups * copies), shape)

    def by_lengths(phased: Value, axis: int) -> Value:
        """The later phases of an axis may have a tap less. A zero in its place would make NaN of an infinite input."""
        if axis == rank or 0 in phased.shape[:rank]:
            return convolved(phased)
        full, along = window[axis] % strides[axis], rank + 2 + axis
        if full == 0 or not isinstance(full, int) or x.dtype not in FLOATS:
            return by_lengths(phased, axis + 1)
        short = ops.narrow(ops.narrow(phased, along, full, strides[axis] - full), axis, 1, phased.shape[axis] - 1)
        return ops.concat([by_lengths(each, axis + 1) for each in (ops.narrow(phased, along, 0, full), short)], along)

    phases = by_lengths(_phase_filters(weights, strides, 1 if is_depthwise else groups), 0)
    pairs = [at for axis in range(1, rank + 1) for at in (axis, rank + 1 + axis)]
    woven = ops.transpose(phases, (0, *pairs, rank + 1, phases.rank - 1))
    result = ops.reshape(woven, (x.shape[0], *(count * stride for count, stride in zip(counts, strides)), filters))
    for axis, (offset, size) in enumerate(zip(offsets, space), 1):
        result = ops.narrow(result, axis, offset, size)
    return result


def _phase_filters(weights: Value, strides: Sequence[int], groups: int) -> Value:
    """[*window / strides, channels / groups, groups, *strides, filters / groups], with the taps in reverse."""
    *window, channels, filters = weights.shape
    rank, taps = len(window), [dims.ceil_div(size, stride) for size, stride in zip(window, strides)]
    for axis, stride in enumerate(strides):
        weights = ops.extend(weights, axis, taps[axis] * stride - window[axis])
    split = [size for pair in zip(taps, strides) for size in pair]
    weights = ops.reshape(weights, (*split, channels, groups, filters // groups))
    order = (*range(0, 2 * rank, 2), 2 * rank, 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank + 2)
    weights = ops.transpose(weights, order)
    for axis in range(rank):
        weights = weights if taps[axis] == 1 else ops.flip(weights, axis)
    return weights

"""The gradients of `windows.conv`, as convolutions and products that multiply no inserted zeros."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.ops import transposed_convolution, windows
from opweave.ops.windows import Sliding

MAX_PHASES = 16  # Each is a convolution to compile. Beyond this, the filter is padded so that one serves them all.


def input_gradient(gradient: Value, weights: Value, space: Shape, sliding: Sliding, *, groups: int = 1) -> Value:
    """For an input of sizes `space`, from the `gradient` of the result."""
    window, strides = tuple(ops.decide(weights.graph, size) for size in weights.shape[:-2]), sliding.strides
    weights, phases = _exchange_channels(weights, groups), math.prod(strides)
    axes = zip(window, strides, sliding.dilations)
    are_phases_alike = all(stride == 1 or (dilation == 1 and taps % stride == 0) for taps, stride, dilation in axes)
    if phases > MAX_PHASES or (phases > 1 and groups == 1 and are_phases_alike):
        spans = windows.extents(window, sliding.dilations)
        ends = ((count - 1) * stride + span for count, stride, span in zip(gradient.shape[1:-1], strides, spans))
        after = tuple(end - before - size for end, before, size in zip(ends, sliding.before, space))
        return transposed_convolution.conv_transpose(gradient, weights, replace(sliding, after=after), groups=groups)
    return _by_phases(
        gradient, weights, list(map(_Axis, space, window, strides, sliding.dilations, sliding.before)), groups
    )


def _exchange_channels(weights: Value, groups: int) -> Value:
    """From [*window, channels / groups, filters] to [*window, filters / groups, channels]."""
    *window, channels, filters = weights.shape
    if groups == 1:
        return ops.matrix_transpose(weights)
    rank, by_group = len(window), ops.reshape(weights, (*window, channels, groups, filters // groups))
    exchanged = ops.transpose(by_group, (*range(rank), rank + 2, rank + 1, rank))
    return ops.reshape(exchanged, (*window, filters // groups, groups * channels))


@dataclass(frozen=True)
class _Axis:
    """Inputs a stride apart are one phase: the same taps meet them all."""

    size: Dim
    window: int
    stride: int
    dilation: int
    before: Dim

    @property
    def offset(self) -> Dim:
        """How far ahead of the input the phases start. Only an open pad needs any."""
        return 0 if isinstance(self.before, int) else self.before % self.stride

    @property
    def count(self) -> Dim:
        """Of the inputs in each phase."""
        return dims.ceil_div(self.offset + self.size, self.stride)

    def taps(self, phase: int) -> range:
        """From the last to the first."""
        shift = self.before if isinstance(self.before, int) else 0
        last_period = range(self.window)[::-1][: self.stride]
        met = (tap for tap in last_period if (phase + shift - tap * self.dilation) % self.stride == 0)
        return range(next(met, -1), -1, -self.stride // math.gcd(self.stride, self.dilation))

    def lead(self, phase: int) -> Dim:
        """The pad that puts the last tap of a phase on the window in which it meets the first input."""
        reach = self.taps(phase)[0] * self.dilation - phase
        if isinstance(self.before, int):
            return (reach - self.before) // self.stride
        return reach // self.stride - self.before // self.stride


def _one_phase(gradient: Value, weights: Value, axes: Sequence[_Axis], phase: Sequence[int], groups: int) -> Value:
    for at, (axis, taps) in enumerate(zip(axes, map(_Axis.taps, axes, phase))):
        weights = ops.slice_axis(weights, at, taps.start, -axis.window - 1, taps.step) if axis.window > 1 else weights
    dilations = tuple(axis.dilation // math.gcd(axis.stride, axis.dilation) for axis in axes)
    before, spans = tuple(map(_Axis.lead, axes, phase)), windows.extents(weights.shape[:-2], dilations)
    after = tuple(
        axis.count + span - 1 - lead - size for axis, span, lead, size in zip(axes, spans, before, gradient.shape[1:])
    )
    return windows.conv(gradient, weights, Sliding((1,) * len(axes), dilations, before, after), groups=groups)


def _by_phases(gradient: Value, weights: Value, axes: Sequence[_Axis], groups: int) -> Value:
    strides, batch, channels = [axis.stride for axis in axes], gradient.shape[0], weights.shape[-1]
    if math.prod(strides) == 1:
        return _one_phase(gradient, weights, axes, (0,) * len(axes), groups)
    # Choosing by the number of the phase weaves them together in one pass, where joining would take one for each axis.
    numbers = ops.iota(gradient.graph, math.prod(strides))
    numbers = ops.reshape(numbers, (1, *(size for stride in strides for size in (1, stride)), 1))
    woven = ops.full_like(gradient, 0, ())
    for number, phase in enumerate(itertools.product(*map(range, strides))):
        if all(map(_Axis.taps, axes, phase)):
            part = ops.unsqueeze(_one_phase(gradient, weights, axes, phase, groups), range(2, numbers.rank - 1, 2))
            woven = ops.where(ops.equal(numbers, number), part, woven)
    woven = ops.broadcast_to(woven, (batch, *(size for axis in axes for size in (axis.count, axis.stride)), channels))
    result = ops.reshape(woven, (batch, *(axis.count * axis.stride for axis in axes), channels))
    for at, axis in enumerate(axes, 1):
        result = ops.narrow(result, at, axis.offset, axis.size)
    return result


@ops.in_wide_floats
def filter_gradient(gradient: Value, x: Value, window: Sequence[int], sliding: Sliding, *, groups: int = 1) -> Value:
    """As [*window, channels / groups, filters], from the `gradient` of the result."""
    x, window = ops.widen(x), tuple(window)
    if groups > 1:
        by_groups = _depthwise if x.shape[-1] == groups else _correlate
        return by_groups(gradient, x, window, sliding, groups)
    if all(taps <= stride for taps, stride in zip(window, sliding.strides)):
        return _as_product(gradient, x, window, sliding)
    if sliding.strides[-1] == 1:
        return _correlate(gradient, x, window, sliding, 1)
    # With the taps of the last axis as more channels, what one weight meets along that axis is again adjacent.
    ones, none = (1,) * (len(window) - 1), (0,) * (len(window) - 1)
    along = Sliding(
        (*ones, sliding.strides[-1]), sliding.dilations, (*none, sliding.before[-1]), (*none, sliding.after[-1])
    )
    across = Sliding((*sliding.strides[:-1], 1), sliding.dilations, (*sliding.before[:-1], 0), (*sliding.after[:-1], 0))
    met = windows.patches(x, (*ones, window[-1]), along)
    met = ops.reshape(met, (*met.shape[: x.rank - 1], window[-1] * x.shape[-1]))
    sums = _correlate(gradient, met, (*window[:-1], 1), across, 1)
    return ops.reshape(sums, (*window, x.shape[-1], gradient.shape[-1]))


def _as_product(gradient: Value, x: Value, window: tuple[int, ...], sliding: Sliding) -> Value:
    """Windows that do not overlap are no larger than the input when they are written out."""
    is_whole = set(sliding.strides) == {1} and all(pad == 0 for pad in sliding.before + sliding.after)
    met = x if is_whole else windows.patches(x, window, sliding)
    pixels, channels, filters = dims.product(gradient.shape[:-1]), x.shape[-1], gradient.shape[-1]
    met = ops.reshape(met, (pixels, math.prod(window) * channels))
    sums = ops.matmul(ops.matrix_transpose(met), ops.reshape(gradient, (pixels, filters)))
    return ops.reshape(sums, (*window, channels, filters))


def _correlate(gradient: Value, x: Value, window: tuple[int, ...], sliding: Sliding, groups: int) -> Value:
    """The gradient slides over the input as a filter, with the batch and the channels in each other's place."""
    rank, none = len(window), (0,) * len(window)
    spans = windows.extents(window, sliding.dilations)
    axes = zip(gradient.shape[1:-1], sliding.strides, spans, sliding.before, x.shape[1:-1])
    after = [(count - 1) * stride + span - before - size for count, stride, span, before, size in axes]
    # An empty gradient spans less than nothing, so it gets one row of zeros, and the input what that needs.
    lacking = [dims.equal(count, 0) for count in gradient.shape[1:-1]]
    gradient = ops.pad(gradient, (0,) * x.rank, (0, *lacking, 0))
    after = [pad + lacks * stride for pad, lacks, stride in zip(after, lacking, sliding.strides)]
    # Padded beforehand, each row of the input is read as one run.
    x = ops.pad(x, (0, *sliding.before, 0), (0, *after, 0))
    batch, *space, channels = x.shape
    if groups == 1:
        x = ops.transpose(x, (rank + 1, *range(1, rank + 1), 0))
    else:
        x = ops.reshape(x, (batch, *space, groups, channels // groups))
        x = ops.transpose(x, (rank + 2, *range(1, rank + 2), 0))
        x = ops.reshape(x, (channels // groups, *space, groups * batch))
    exchanged = Sliding(sliding.dilations, sliding.strides, none, none)
    sums = ops.move_axis(windows.conv(x, ops.move_axis(gradient, 0, -2), exchanged, groups=groups), 0, -2)
    return ops.require_shape(sums, (*window, *sums.shape[-2:]), "the gradient of the filter")


def _depthwise(gradient: Value, x: Value, window: tuple[int, ...], sliding: Sliding, groups: int) -> Value:
    rank = len(window)
    met = windows.patches(ops.repeat_each(x, -1, gradient.shape[-1] // groups), window, sliding)
    products = met * ops.unsqueeze(gradient, range(rank + 1, 2 * rank + 1))
    # One image at a time, which stays in cache for all its taps.
    return ops.unsqueeze(ops.reduce_sum(ops.reduce_sum(products, range(1, rank + 1)), [0]), [-2])

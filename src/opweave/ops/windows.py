"""Convolution and pooling, over [batch, *space, channels]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value, apply
from opweave.ir.prims.contraction import Conv, Pool


@dataclass(frozen=True)
class Sliding:
    """How a window moves: one entry for each spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape


def same_padding(space: Shape, window: Shape, strides: Sequence[int], dilations: Sequence[int]) -> list[Dim]:
    """The total padding of each axis that gives ceil(size / stride) windows."""
    return [
        dims.maximum((dims.ceil_div(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation in zip(space, window, strides, dilations)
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

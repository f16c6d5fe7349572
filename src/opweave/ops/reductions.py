"""Reductions. `axes` of None means all of them, and no axes means none."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.ir import dims
from opweave.ir.dtypes import INTEGERS
from opweave.ir.graph import Value, apply
from opweave.ir.prims.reduction import Reduce
from opweave.ops.elementwise import in_wide_floats
from opweave.ops.shapes import squeeze
from opweave.ops.sizes import normalize_axes

__all__ = ["reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum"]

Axes = Sequence[int] | None


def chosen_axes(x: Value, axes: Axes) -> tuple[int, ...]:
    return tuple(range(x.rank) if axes is None else sorted(normalize_axes(axes, x.rank)))


def _reduce(function: str, x: Value, axes: Axes, keepdims: bool) -> Value:
    axes = chosen_axes(x, axes)
    total = apply(Reduce(function, axes), x) if any(x.shape[axis] != 1 for axis in axes) else x
    return total if keepdims else squeeze(total, axes)


def reduce_sum(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return _reduce("add", x, axes, keepdims)


def reduce_prod(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return _reduce("multiply", x, axes, keepdims)


def reduce_max(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return _reduce("maximum", x, axes, keepdims)


def reduce_min(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return _reduce("minimum", x, axes, keepdims)


@in_wide_floats
def reduce_mean(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    count = dims.product(x.shape[axis] for axis in chosen_axes(x, axes))
    return reduce_sum(x, axes, keepdims=keepdims) / (dims.maximum(count, 1) if x.dtype in INTEGERS else count)

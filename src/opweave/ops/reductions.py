"""Reductions. `axes` of None means all of them, and no axes means none."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.ir import dims
from opweave.ir.dtypes import FLOATS, INT64, INTEGERS
from opweave.ir.graph import Value, apply
from opweave.ir.prims.reduction import Reduce
from opweave.ops.elementwise import (
    absolute,
    cast,
    equal,
    exp,
    in_floats,
    in_wide_floats,
    is_finite,
    is_nan,
    log,
    sqrt,
    where,
)
from opweave.ops.shapes import positions_along, squeeze
from opweave.ops.sizes import normalize_axes, normalize_axis

__all__ = [
    "arg_max",
    "arg_min",
    "reduce_l1",
    "reduce_l2",
    "reduce_log_sum",
    "reduce_log_sum_exp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_sum_square",
]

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
    if x.dtype not in INTEGERS:
        return reduce_sum(x, axes, keepdims=keepdims) / count
    wide = x if x.dtype.itemsize == 8 else cast(x, INT64)  # The sum may overflow where the mean does not.
    return cast(reduce_sum(wide, axes, keepdims=keepdims) / dims.maximum(count, 1), x.dtype)


def reduce_l1(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return reduce_sum(absolute(x), axes, keepdims=keepdims)


@in_wide_floats
def reduce_sum_square(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return reduce_sum(x * x, axes, keepdims=keepdims)


@in_floats
def reduce_l2(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return sqrt(reduce_sum_square(x, axes, keepdims=keepdims))


@in_floats
def reduce_log_sum(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    return log(reduce_sum(x, axes, keepdims=keepdims))


@in_floats
def reduce_log_sum_exp(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    # Shifting by the maximum keeps exp finite, but an infinite shift would turn the answer into NaN.
    peak = reduce_max(x, axes, keepdims=True)
    shift = where(is_finite(peak), peak, 0)
    total = log(reduce_sum(exp(x - shift), axes, keepdims=True)) + shift
    return total if keepdims else squeeze(total, chosen_axes(x, axes))


def _position_of(function: str, x: Value, axis: int, keepdims: bool, last: bool) -> Value:
    axis = normalize_axis(axis, x.rank)
    size = x.shape[axis]
    others = dims.product(x.shape[:axis] + x.shape[axis + 1 :])
    message = f"axis {axis} of shape {{}} is empty, but it needs an element to have a {function}."
    x.graph.require(dims.either(dims.less(0, size), dims.equal(others, 0)), message, x.shape)
    found = equal(x, _reduce(function, x, [axis], keepdims=True))
    found = found | is_nan(x) if x.dtype in FLOATS else found
    positions = where(found, positions_along(x, axis), -1 if last else size)
    return _reduce("maximum" if last else "minimum", positions, [axis], keepdims)


def arg_max(x: Value, axis: int, *, keepdims: bool = False, last: bool = False) -> Value:
    """The int64 index of the first greatest element, or of the `last`. NaN wins, as in `reduce_max`."""
    return _position_of("maximum", x, axis, keepdims, last)


def arg_min(x: Value, axis: int, *, keepdims: bool = False, last: bool = False) -> Value:
    """The int64 index of the first least element, or of the `last`. NaN wins, as in `reduce_min`."""
    return _position_of("minimum", x, axis, keepdims, last)

"""Products of floats by integer weights, for which the floats are first rounded to int8 with a scale of their own."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32
from opweave.ir.graph import Value
from opweave.ops import quantization


def steps_and_scale(x: Value, axes: Sequence[int], *, asymmetric: bool) -> tuple[Value, Value]:
    """int32 steps from zero, and the size of a step, which is the same all along `axes`. Halves round away from zero.

    The 255 steps lie evenly about zero or, if `asymmetric`, cover only the range of `x` and zero.
    """
    return (_asymmetric if asymmetric else _symmetric)(ops.cast(x, FLOAT32), axes)


def _symmetric(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    largest = ops.reduce_max(ops.absolute(x), axes, keepdims=True)
    largest = ops.where(largest <= 0, 127, largest)
    stored = ops.cast(ops.clip(ops.round_half_away(x * (127 / largest)), -127, 127), INT8)
    return ops.cast(stored, INT32), largest / 127


def _asymmetric(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    low = ops.minimum(ops.reduce_min(x, axes, keepdims=True), 0)
    high = ops.maximum(ops.reduce_max(x, axes, keepdims=True), 0)
    step = ops.where(ops.equal(low, high), 1, ops.cast(high - low, FLOAT64) / 255)
    # The zero point is measured from the end that is nearer to it, where rounding harms it less.
    below, above = ops.cast(-low, FLOAT64) / step, ops.cast(high, FLOAT64) / step
    zero = ops.round_half_away(ops.where(128 + below < 127 + above, below - 128, 127 - above))
    zero, scale = ops.cast(ops.clip(zero, -128, 127), FLOAT32), ops.cast(step, FLOAT32)
    stored = quantization.saturate(zero + ops.round_half_away(x * (1 / scale)), INT8)
    return quantization.centred(stored, ops.cast(zero, INT8), INT32), scale

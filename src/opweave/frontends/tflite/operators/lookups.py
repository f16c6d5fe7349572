"""What the integer forms of one-input operators share: rescaling, and tables that LiteRT fills with float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import ops
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8, Array, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point, tabulation

BYTES = frozenset({INT8, UINT8})
NARROW = BYTES | {INT16}  # The types for which LiteRT has kernels that heed a scale.

RealFunction = Callable[[Array], Array]


def ratio(*scales: float, over: float) -> float:
    """A product of scales over another, worked out in float32."""
    with np.errstate(all="ignore"):
        return float(np.prod(scales, dtype=FLOAT32) / np.float32(over))


def rescaled(steps: Value, factor: float, result: Encoding, activation: str = "NONE") -> Value:
    clamps_at_zero = result.limits(activation)[0] >= result.zero_point
    return result.from_steps(fixed_point.scale(steps, factor, positive_only=clamps_at_zero), activation)


def rounded_once(function: Callable[[Any], Any]) -> RealFunction:
    """A function of float32 that is as exact as the C library's, which NumPy's are not."""
    return lambda x: np.asarray(function(x.astype(FLOAT64)), FLOAT32)


def looked_up(function: RealFunction, x: Operand, result: Encoding) -> Value | None:
    """A table of every byte, or straight pieces for int16. None for other types."""
    if x.dtype not in NARROW or result.dtype != x.dtype or (x.dtype == INT16 and result.zero_point):
        return None
    with np.errstate(all="ignore"):
        if x.dtype == INT16:
            ends, span = (_reals(np.array(extremes(INT16)), each) for each in (x.encoding, result))
            knots = tabulation.fit_pieces(function, ends, 2**16 / np.diff(span))
            return ops.cast(tabulation.interpolate(knots, ops.cast(x.value, INT32)), INT16)
        steps = function(_reals(tabulation.every_integer(x.dtype), x.encoding)) * (1 / np.float32(result.scale))
        table = (tabulation.round_away(steps) + result.zero_point).clip(*extremes(x.dtype)).astype(x.dtype)
    return tabulation.read(table, x.value)


def _reals(stored: Array, encoding: Encoding) -> Array:
    return (stored.astype(FLOAT32) - encoding.zero_point) * np.float32(encoding.scale)

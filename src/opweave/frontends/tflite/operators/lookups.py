"""What the integer forms of one-input operators share: rescaling, and tables that LiteRT fills with float32."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, Array, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point, tabulation

BYTES = frozenset({INT8, UINT8})
NARROW = BYTES | {INT16}  # The types for which LiteRT has kernels that heed a scale.
_SATURATING = 2**16  # So many steps lie beyond any result of 16 bits.

RealFunction = Callable[[Array], Array]


def rescaled(steps: Value, factor: float, result: Encoding, activation: str = "NONE") -> Value:
    if factor > _SATURATING and result.dtype.itemsize <= 2:
        # Real files have such factors on dead branches. LiteRT's shift overflows there.
        return result.from_steps(ops.sign(steps) * _SATURATING, activation)
    clamps_at_zero = result.limits(activation)[0] >= result.zero_point
    return result.from_steps(fixed_point.scale(steps, factor, positive_only=clamps_at_zero), activation)


def in_c(name: str, x: Array) -> Array:
    """A float32 function of the C library, whose last bit decides some entries of LiteRT's tables."""
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library))
    return np.array(list(map(function, x.tolist())), FLOAT32)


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
        table = (fixed_point.nearest(steps) + result.zero_point).clip(*extremes(x.dtype)).astype(x.dtype)
    return tabulation.read(table, x.value)


def _reals(stored: Array, encoding: Encoding) -> Array:
    return (stored.astype(FLOAT32) - encoding.zero_point) * np.float32(encoding.scale)

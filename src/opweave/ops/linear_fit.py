"""Finding a short formula that gives the very same integers as a weighted sum that is rounded many times."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opweave import ops
from opweave.ir.dtypes import INT64, Array
from opweave.ir.graph import Value

_REACH = 4  # How far from their real values weights are tried.


@dataclass(frozen=True)
class RoundedSum:
    """(first * a + second * b + offset) >> shift, in int32."""

    first: int
    second: int
    offset: int
    shift: int

    def __call__(self, a: Value, b: Value) -> Value:
        return ops.shift_right(a * self.first + b * self.second + self.offset, self.shift)


def fit(a: Array, b: Array, results: Array, slopes: tuple[float, float], limits: tuple[int, int]) -> RoundedSum | None:
    """One that, clamped to `limits`, equals `results` for every pair, if one lies near the `slopes` of `a` and `b`."""
    a, b, results = (each.astype(INT64).ravel() for each in np.broadcast_arrays(a, b, results))
    shift = 31 - int(np.frexp(np.abs(a * slopes[0] + b * slopes[1]).max() + 2)[1])
    if shift < 16 or limits[0] == limits[1]:
        return None
    first, second = (round(slope * 2**shift) for slope in slopes)
    # Each pair bounds the offset from below and from above, unless the clamp does that job.
    floors = (results << shift) - first * a - second * b
    nudges = np.indices((2 * _REACH + 1,) * 2).reshape(2, -1) - _REACH
    least = _greatest(floors, results > limits[0], a, b, nudges)
    most = 2**shift - 1 - _greatest(-floors, results < limits[1], -a, -b, nudges)
    best = int(np.argmax(most - least))
    if least[best] > most[best]:
        return None
    return RoundedSum(first + int(nudges[0, best]), second + int(nudges[1, best]), int(least[best]), shift)


def _greatest(bounds: Array, counted: Array, a: Array, b: Array, nudges: Array) -> Array:
    """The greatest of 0 and the counted bounds, for each pair of changes to the weights."""
    sway = 2 * _REACH * (np.abs(a).max() + np.abs(b).max())
    near = counted & (bounds >= bounds[counted].max(initial=0) - sway)
    return (bounds[near] - nudges[0, :, None] * a[near] - nudges[1, :, None] * b[near]).max(axis=1, initial=0)

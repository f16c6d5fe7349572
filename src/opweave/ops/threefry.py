"""The counter-based generator Threefry-2x32-20 (Salmon et al., SC 2011)."""

from __future__ import annotations

from opweave import ops
from opweave.ir.dtypes import UINT32
from opweave.ir.graph import Value
from opweave.ops.bits import rotate_left

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _words(x: Value) -> tuple[Value, Value]:
    return ops.cast(x, UINT32), ops.cast(ops.shift_right(x, 32), UINT32)


def threefry(key: Value, counters: Value) -> tuple[Value, Value]:
    """Two uint32 for each uint64 counter, from one uint64 key."""
    low, high = _words(key)
    keys, (a, b) = (low, high, low ^ high ^ _PARITY), _words(counters)
    a, b = a + low, b + high
    for group in range(1, 6):
        for count in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = rotate_left(b, count) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return a, b

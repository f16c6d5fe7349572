"""FarmHash's Fingerprint64, whose results are fixed for all time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.ir.broadcasting import Operand
from opweave.ir.dtypes import BOOL, UINT8, UINT64
from opweave.ir.graph import Graph, Value
from opweave.ir.string_hashes import FARM_PRIMES
from opweave.ops import control
from opweave.ops.bits import rotate_left

_K0, _K1, _K2 = FARM_PRIMES
_BLOCK = 64


def bytes_of(x: Value) -> Value:
    """Each number's little-endian bytes, along a new last axis."""
    if x.dtype == BOOL:
        return ops.unsqueeze(ops.cast(x, UINT8), [-1])
    bits = ops.unsqueeze(ops.bitcast(x, np.dtype(f"u{x.dtype.itemsize}")), [-1])
    return ops.cast(ops.shift_right(bits, x.graph.constant(range(0, 8 * x.dtype.itemsize, 8), bits.dtype)), UINT8)


def _word(text: Value, start: int, width: int = 8) -> Value:
    """A negative start counts from the end."""
    parts = ops.cast(ops.narrow(text, -1, text.shape[-1] * (start < 0) + start, width), UINT64)
    return ops.reduce_sum(ops.shift_left(parts, text.graph.constant(range(0, 8 * width, 8), UINT64)), [-1])


def _turned(x: Value, bits: int) -> Value:
    return rotate_left(x, -bits)


def folded(x: Value) -> Value:
    """The step with which FarmHash and MurmurHash bring the high bits of a uint64 down."""
    return x ^ ops.shift_right(x, 47)


def _merged(a: Value, b: Value, factor: Operand) -> Value:
    return folded((b ^ folded((a ^ b) * factor)) * factor) * factor


def _crossed(a: Value, b: Value, c: Value, d: Value, extra: Operand, factor: Value) -> tuple[Value, Value]:
    """Four words as one, and the first half of that mixture."""
    half = _turned(a + b, 43) + _turned(c, 30) + d
    return _merged(half, a + _turned(b + extra, 18) + c, factor), half


def _of_one_block(text: Value, length: int) -> Value:
    k0, k1, k2, factor = (text.graph.constant(each, UINT64) for each in (_K0, _K1, _K2, _K2 + 2 * length))
    if length == 0:
        return ops.broadcast_to(k2, text.shape[:-1])
    if length < 4:
        first, middle, last = (_word(text, at, 1) for at in (0, length // 2, -1))
        return folded((first + middle * 256) * k2 ^ (last * 4 + length) * k0) * k2
    if length < 8:
        return _merged(_word(text, 0, 4) * 8 + length, _word(text, -4, 4), factor)
    if length <= 16:
        head, tail = _word(text, 0) + k2, _word(text, -8)
        return _merged(_turned(tail, 37) * factor + head, (_turned(head, 25) + tail) * factor, factor)
    head = _word(text, 0) * (k1 if length <= 32 else k2)
    outer, half = _crossed(head, _word(text, 8), _word(text, -8) * factor, _word(text, -16) * k2, k2, factor)
    if length <= 32:
        return outer
    tails = (half + _word(text, -32)) * factor, (outer + _word(text, -24)) * factor
    return _crossed(_word(text, 16) * factor, _word(text, 24), *tails, head, factor)[0]


def _lanes(words: Sequence[Value], first: Value, second: Value) -> list[Value]:
    opening = first + words[0]
    total = opening + words[1] + words[2]
    return [total + words[3], _turned(second + opening + words[3], 21) + _turned(total, 44) + opening]


def _absorbed(state: Sequence[Value], block: Value, factor: Value, weight: int) -> list[Value]:
    x, y, z, v0, v1, w0, w1 = state
    words = [_word(block, at) for at in range(0, _BLOCK, 8)]
    x = _turned(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _turned(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _turned(z + w0, 33) * factor
    return [z, y, x, *_lanes(words[:4], v1 * factor, x + w0), *_lanes(words[4:], z + w1, y + words[2])]


def fingerprint64(text: Value) -> Value:
    """A uint64 for each row of bytes on the last axis."""
    graph, length = text.graph, ops.decide(text.graph, text.shape[-1])
    if length <= _BLOCK:
        return _of_one_block(text, length)
    k0, k1, k2 = (graph.constant(each, UINT64) for each in (_K0, _K1, _K2))
    count, rest = divmod(length - 1, _BLOCK)
    seed = k1 * 81 + 113
    start = [k2 * 81 + _word(text, 0), seed, folded(seed * k2 + 113) * k2, *[graph.constant(0, UINT64)] * 4]

    def absorb(_: Graph, state: Sequence[Value], blocks: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        return _absorbed(state, blocks[0], k1, 1), []

    blocks = ops.move_axis(
        ops.reshape(ops.narrow(text, -1, 0, count * _BLOCK), (*text.shape[:-1], count, _BLOCK)), -2, 0
    )
    x, y, z, v0, v1, w0, w1 = control.scan(
        [ops.broadcast_to(each, text.shape[:-1]) for each in start], [blocks], absorb
    )
    factor, v0 = k1 + (z & 0xFF) * 2, v0 + w0 + rest
    last = ops.narrow(text, -1, length - _BLOCK, _BLOCK)
    x, y, z, v0, v1, w0, w1 = _absorbed([x, y, z, v0, v1, w0 + rest + v0, w1], last, factor, 9)
    return _merged(_merged(v0, w0, factor) + folded(y) * k0 + z, _merged(v1, w1, factor) + x, factor)

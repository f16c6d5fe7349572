"""Hashes of numbers and strings."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import STRING, UINT32, UINT64
from opweave.ir.graph import Graph, Value
from opweave.ops import control, strings
from opweave.ops.bits import rotate_left


def _with_word(state: Value, word: Value) -> Value:
    return state ^ (rotate_left(word * 0xCC9E2D51, 15) * 0x1B873593)


def _stirred(state: Value) -> Value:
    return rotate_left(state, 13) * 5 + 0xE6546B64


def _after_text(state: Value, text: Value, lengths: Value) -> Value:
    width = text.shape[-1]
    count, none = dims.ceil_div(width, 4), (0,) * text.rank
    quads = ops.reshape(ops.pad(text, none, (*none[1:], 4 * count - width)), (*lengths.shape, count, 4))
    shifts = text.graph.constant([0, 8, 16, 24], UINT32)
    words = ops.reduce_sum(ops.shift_left(ops.cast(quads, UINT32), shifts), [-1])

    def absorb(body: Graph, at: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        # A word of padding changes nothing, and only whole words are stirred in.
        mixed = _with_word(carried[0], ops.take(words, at, -1))
        return body.constant(True), [ops.where(at < lengths / 4, _stirred(mixed), mixed)], []

    return control.while_loop(text.graph.constant(True), count, [ops.broadcast_to(state, lengths.shape)], absorb)[0]


def murmur3(x: Value, seed: int) -> Value:
    """The 32-bit MurmurHash3, as uint32, of each string's UTF-8 or of each number's 4 or 8 little-endian bytes."""
    state = x.graph.constant(seed % 2**32, UINT32)
    if x.dtype == STRING:
        text, lengths = strings.utf8_bytes(x)
        state = _after_text(state, text, lengths) ^ ops.cast(lengths, UINT32)
    else:
        bits = ops.bitcast(x, UINT32 if x.dtype.itemsize == 4 else UINT64)
        for word in [bits] if x.dtype.itemsize == 4 else [bits, ops.shift_right(bits, 32)]:
            state = _stirred(_with_word(state, ops.cast(word, UINT32)))
        state = state ^ x.dtype.itemsize
    state = (state ^ ops.shift_right(state, 16)) * 0x85EBCA6B
    state = (state ^ ops.shift_right(state, 13)) * 0xC2B2AE35
    return state ^ ops.shift_right(state, 16)

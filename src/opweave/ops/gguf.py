"""Decoding the quantised blocks of GGUF files.

Each format says, for the element numbers `at` of a block, where the fields of those elements lie.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from opweave import ops
from opweave.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT16, Array
from opweave.ir.graph import Value

UNEVEN_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # Their scales are halved to match.


@dataclass(frozen=True)
class Blocks:
    """Reads fields from [blocks, bytes]. A position is one number, or an array with one for each element."""

    data: Value

    def constant(self, numbers: Any) -> Value:
        return self.data.graph.constant(np.atleast_1d(numbers), INT32)

    def bits(self, byte: Any, shift: Any, width: int) -> Value:
        """An unsigned field that starts `shift` bits after the start of `byte`, as int32."""
        byte, shift = byte + shift // 8, shift % 8
        word = ops.cast(ops.take(self.data, self.constant(byte), 1), INT32)
        if np.any(crosses := shift + width > 8):
            word = word | ops.shift_left(self.bits(byte + crosses, 0, 8), 8)
        return ops.shift_right(word, self.constant(shift)) & (2**width - 1)

    def packed(self, start: int, width: int, at: Array, lanes: int = 1) -> Value:
        """Fields that fill runs of `lanes` bytes: first the lowest bits of each byte, then the next ones."""
        return self.bits(start + at // (lanes * 8 // width) * lanes + at % lanes, at // lanes * width % 8, width)

    def signed(self, byte: Any) -> Value:
        return _floats(ops.cast(self.bits(byte, 0, 8), INT8))

    def half(self, byte: int) -> Value:
        return _as_half(self.bits(byte, 0, 16))


def _floats(x: Value) -> Value:
    return ops.cast(x, FLOAT32)


def _as_half(bits: Value) -> Value:
    return _floats(ops.bitcast(ops.cast(bits, UINT16), FLOAT16))


def _look_up(table: Any, index: Value) -> Value:
    return ops.take(index.graph.constant(table, FLOAT32), index, 0)


@dataclass(frozen=True)
class Format:
    elements: int
    size: int  # In bytes.
    decoder: Callable[[Blocks, Array], Value]

    def decode(self, blocks: Value) -> Value:
        """From uint8 [blocks, size] to float32 [blocks, elements]."""
        return self.decoder(Blocks(blocks), np.arange(self.elements))


def _q1_0(b: Blocks, at: Array) -> Value:
    return ops.where(b.packed(2, 1, at) > 0, b.half(0), -b.half(0))


def _q2_0(b: Blocks, at: Array) -> Value:
    return b.half(0) * _floats(b.packed(2, 2, at) - 1)


def _q4_0(b: Blocks, at: Array) -> Value:
    return b.half(0) * _floats(b.packed(2, 4, at, 16) - 8)


def _q4_1(b: Blocks, at: Array) -> Value:
    return b.half(0) * _floats(b.packed(4, 4, at, 16)) + b.half(2)


def _q5_0(b: Blocks, at: Array) -> Value:
    return b.half(0) * _floats(b.packed(6, 4, at, 16) + 16 * b.packed(2, 1, at) - 16)


def _q5_1(b: Blocks, at: Array) -> Value:
    return b.half(0) * _floats(b.packed(8, 4, at, 16) + 16 * b.packed(4, 1, at)) + b.half(2)


def _q8_0(b: Blocks, at: Array) -> Value:
    return b.half(0) * b.signed(2 + at)


def _q8_1(b: Blocks, at: Array) -> Value:
    return b.half(0) * b.signed(4 + at)


def _q2_k(b: Blocks, at: Array) -> Value:
    scale, offset = (_floats(b.bits(at // 16, shift, 4)) for shift in (0, 4))
    return b.half(80) * scale * _floats(b.packed(16, 2, at, 32)) - b.half(82) * offset


def _q3_k(b: Blocks, at: Array) -> Value:
    scale = b.packed(96, 4, at // 16, 8) + 16 * b.packed(104, 2, at // 16, 4) - 32
    return b.half(108) * _floats(scale) * _floats(b.packed(32, 2, at, 32) + 4 * b.packed(0, 1, at, 32) - 4)


def _with_six_bit_scales(b: Blocks, at: Array, codes: Value) -> Value:
    """The scales and offsets of the last four groups keep their top bits above those of the first four."""
    group = at // 32 % 4

    def field(start: int, shift: int) -> Value:
        late = b.bits(12 + group, shift, 4) + 16 * b.bits(start + group, 6, 2)
        return _floats(ops.where(b.constant(at) < 128, b.bits(start + group, 0, 6), late))

    return b.half(0) * field(4, 0) * _floats(codes) - b.half(2) * field(8, 4)


def _q4_k(b: Blocks, at: Array) -> Value:
    return _with_six_bit_scales(b, at, b.packed(16, 4, at, 32))


def _q5_k(b: Blocks, at: Array) -> Value:
    return _with_six_bit_scales(b, at, b.packed(48, 4, at, 32) + 16 * b.packed(16, 1, at, 32))


def _q6_k(b: Blocks, at: Array) -> Value:
    codes = b.packed(0, 4, at, 64) + 16 * b.packed(128, 2, at, 32) - 32
    return b.half(208) * b.signed(192 + at // 16) * _floats(codes)


def _q8_k(b: Blocks, at: Array) -> Value:
    return ops.bitcast(b.bits(0, 0, 16) | ops.shift_left(b.bits(2, 0, 16), 16), FLOAT32) * b.signed(4 + at)


def _tq1_0(b: Blocks, at: Array) -> Value:
    # A byte is a fraction of 256, whose ternary digits are codes. Three runs have 32, 16 and 4 bytes.
    run = np.searchsorted([160, 240], at, "right")
    first, start, lanes = np.array([(0, 0, 32), (160, 32, 16), (240, 48, 4)])[run].T
    fraction = (b.bits(start + (at - first) % lanes, 0, 8) * b.constant(3 ** ((at - first) // lanes))) & 255
    return b.half(52) * _floats(ops.shift_right(3 * fraction, 8) - 1)


def _tq2_0(b: Blocks, at: Array) -> Value:
    return b.half(64) * _floats(b.packed(0, 2, at, 32) - 1)


def _mxfp4(b: Blocks, at: Array) -> Value:
    return _look_up(2.0 ** np.arange(-128, 128), b.bits(0, 0, 8)) * _look_up(DOUBLED_FLOAT4, b.packed(1, 4, at, 16))


def _nvfp4(b: Blocks, at: Array) -> Value:
    # A scale is a float8 with 4 bits of exponent and 3 of mantissa. Its sign is ignored, and the code 127 means 0.
    exponent, mantissa = np.divmod(np.arange(256) % 128, 8)
    scales = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11)
    scales[127] = 0
    return _look_up(scales, b.bits(at // 16, 0, 8)) * _look_up(DOUBLED_FLOAT4, b.packed(4, 4, at, 8))


def _iq4_nl(b: Blocks, at: Array) -> Value:
    return b.half(0) * _look_up(UNEVEN_LEVELS, b.packed(2, 4, at, 16))


def _iq4_xs(b: Blocks, at: Array) -> Value:
    scale = b.packed(4, 4, at // 32) + 16 * b.packed(2, 2, at // 32) - 32
    return b.half(0) * _floats(scale) * _look_up(UNEVEN_LEVELS, b.packed(8, 4, at, 16))


@functools.cache
def _codebook(name: str) -> Array:
    text = resources.files("opweave.ops").joinpath("gguf_codebooks.txt").read_text("ascii")
    levels, *lines = text.split(f"[{name}]")[1].split("[")[0].strip().splitlines()
    rows = [list(map(int, row)) for line in lines for row in line.split()]
    return np.array(levels.split(), FLOAT32)[np.array(rows)]


def _entry(b: Blocks, name: str, row: Value, at: Array) -> Value:
    """Neighbouring elements share a row of a codebook."""
    book = _codebook(name)
    return ops.gather(b.data.graph.constant(book), [row, b.constant(at % book.shape[1])])


def _signs(b: Blocks, bits: Value, at: Array) -> Value:
    return _floats(1 - 2 * (ops.shift_right(bits, b.constant(at % 8)) & 1))


def _even_signs(b: Blocks, byte: Array, shift: Any, at: Array) -> Value:
    """Seven signs are stored, and the eighth makes the number of negative ones even."""
    completed = b.constant([bits + 128 * (bits.bit_count() % 2) for bits in range(128)])
    return _signs(b, ops.take(completed, b.bits(byte, shift, 7), 0), at)


def _odd(field: Value) -> Value:
    return _floats(2 * field + 1)


def _iq2_xxs(b: Blocks, at: Array) -> Value:
    start, lane = 2 + at // 32 * 8, at // 8 % 4
    entries = _entry(b, "iq2_xxs", b.bits(start + lane, 0, 8), at) * _even_signs(b, start + 4, 7 * lane, at)
    return b.half(0) * _odd(b.bits(start + 7, 4, 4)) * 0.125 * entries


def _iq2_xs(b: Blocks, at: Array) -> Value:
    start = 2 + at // 8 * 2
    entries = _entry(b, "iq2_xs", b.bits(start, 0, 9), at) * _even_signs(b, start, 9, at)
    return b.half(0) * _odd(b.packed(66, 4, at // 16)) * 0.125 * entries


def _iq2_s(b: Blocks, at: Array) -> Value:
    row = b.packed(2, 8, at // 8) + 256 * b.packed(66, 2, at // 8)
    entries = _entry(b, "iq2_s", row, at) * _signs(b, b.packed(34, 8, at // 8), at)
    return b.half(0) * _odd(b.packed(74, 4, at // 16)) * 0.125 * entries


def _iq3_xxs(b: Blocks, at: Array) -> Value:
    start = 66 + at // 32 * 4
    entries = _entry(b, "iq3_xxs", b.packed(2, 8, at // 4), at) * _even_signs(b, start, at // 8 % 4 * 7, at)
    return b.half(0) * _odd(b.bits(start + 3, 4, 4)) * 0.25 * entries


def _iq3_s(b: Blocks, at: Array) -> Value:
    row = b.packed(2, 8, at // 4) + 256 * b.packed(66, 1, at // 4)
    entries = _entry(b, "iq3_s", row, at) * _signs(b, b.packed(74, 8, at // 8), at)
    return b.half(0) * _odd(b.packed(106, 4, at // 32)) * entries


def _shifted_ternary(b: Blocks, row: Value, downwards: Value, at: Array) -> Value:
    return _entry(b, "iq1", row, at) + _floats(1 - 2 * downwards) * 0.125


def _iq1_s(b: Blocks, at: Array) -> Value:
    start = 34 + at // 32 * 2
    row = b.packed(2, 8, at // 8) + 256 * b.bits(start, at // 8 % 4 * 3, 3)
    return b.half(0) * _odd(b.bits(start, 12, 3)) * _shifted_ternary(b, row, b.bits(start, 15, 1), at)


def _iq1_m(b: Blocks, at: Array) -> Value:
    # The block's own scale is spread over the top four bits of its last four 16-bit words.
    nibbles = [ops.shift_left(b.bits(48 + 2 * word, 12, 4), 4 * word) for word in range(4)]
    scale = _as_half(sum(nibbles[1:], nibbles[0])) * _odd(b.bits(48 + at // 64 * 2, at // 16 % 4 * 3, 3))
    row = b.packed(0, 8, at // 8) + 256 * b.bits(32, at // 8 * 4, 3)
    return scale * _shifted_ternary(b, row, b.bits(32, at // 8 * 4 + 3, 1), at)


FORMATS = {
    "q1_0": Format(128, 18, _q1_0),
    "q2_0": Format(64, 18, _q2_0),
    "q4_0": Format(32, 18, _q4_0),
    "q4_1": Format(32, 20, _q4_1),
    "q5_0": Format(32, 22, _q5_0),
    "q5_1": Format(32, 24, _q5_1),
    "q8_0": Format(32, 34, _q8_0),
    "q8_1": Format(32, 36, _q8_1),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, _q4_k),
    "q5_k": Format(256, 176, _q5_k),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, _q8_k),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, _tq2_0),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
    "iq1_s": Format(256, 50, _iq1_s),
    "iq1_m": Format(256, 56, _iq1_m),
    "iq2_xxs": Format(256, 66, _iq2_xxs),
    "iq2_xs": Format(256, 74, _iq2_xs),
    "iq2_s": Format(256, 82, _iq2_s),
    "iq3_xxs": Format(256, 98, _iq3_xxs),
    "iq3_s": Format(256, 110, _iq3_s),
    "iq4_nl": Format(32, 18, _iq4_nl),
    "iq4_xs": Format(256, 136, _iq4_xs),
}

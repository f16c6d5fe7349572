"""Small codes in a stream of bits along the last axis, with the least significant bit and digit first."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import UINT8, UINT32, UINT64, DType
from opweave.ir.graph import Value


@dataclass(frozen=True)
class Coding:
    """Each run of `digits` codes makes one number in base `radix`, which takes as few whole bits as it can."""

    radix: int
    digits: int = 1

    @property
    def limit(self) -> int:
        return self.radix**self.digits

    @property
    def bits(self) -> int:
        return (self.limit - 1).bit_length()

    @property
    def dtype(self) -> DType:
        return UINT32 if self.bits < 32 else UINT64

    def place_values(self, like: Value) -> Value:
        return like.graph.constant([self.radix**at for at in range(self.digits)], self.dtype)

    def words_for(self, count: Dim, word: DType) -> Dim:
        return dims.ceil_div(dims.ceil_div(count, self.digits) * self.bits, 8 * word.itemsize)


def _in_runs(x: Value, count: Dim, length: int) -> Value:
    """The last axis as [count, length], cut or padded with zeros to fit."""
    *outer, size = x.shape
    padded = ops.pad(x, (0,) * x.rank, (*(0 for _ in outer), dims.maximum(count * length - size, 0)))
    return ops.reshape(ops.narrow(padded, -1, 0, count * length), (*outer, count, length))


def _joined(runs: Value) -> Value:
    return ops.reshape(runs, (*runs.shape[:-2], dims.product(runs.shape[-2:])))


def _regrouped(x: Value, old_bits: int, new_bits: int, count: Dim) -> Value:
    """The same stream as `count` numbers of another width."""
    unit = math.gcd(old_bits, new_bits)  # Pieces of this width never straddle two numbers.
    old_shifts, new_shifts = (x.graph.constant(range(0, bits, unit), x.dtype) for bits in (old_bits, new_bits))
    pieces = _joined(ops.shift_right(ops.unsqueeze(x, [-1]), old_shifts) & (2**unit - 1))
    return ops.reduce_sum(ops.shift_left(_in_runs(pieces, count, new_bits // unit), new_shifts), [-1])


def _require_below(x: Value, limit: int, message: str) -> None:
    x.graph.require(1 - ops.to_dim(ops.reduce_max(x >= limit)), message)


def pack(codes: Value, coding: Coding, word: DType) -> Value:
    count, codes = codes.shape[-1], ops.cast(codes, coding.dtype)
    _require_below(codes, coding.radix, f"a code is too large: each must be from 0 to {coding.radix - 1}.")
    runs = _in_runs(codes, dims.ceil_div(count, coding.digits), coding.digits)
    numbers = ops.reduce_sum(runs * coding.place_values(codes), [-1])
    return ops.cast(_regrouped(numbers, coding.bits, 8 * word.itemsize, coding.words_for(count, word)), word)


def unpack(words: Value, coding: Coding, count: Dim) -> Value:
    """`count` codes from each row, as uint8."""
    graph, needed = words.graph, coding.words_for(count, words.dtype)
    message = "there are {} words in a row, but {} codes take {}."
    graph.require(dims.equal(words.shape[-1], needed), message, words.shape[-1], count, needed)
    wide = ops.cast(words, coding.dtype)
    codes = _regrouped(wide, 8 * words.dtype.itemsize, coding.bits, dims.ceil_div(count, coding.digits))
    if coding.limit < 2**coding.bits:
        _require_below(codes, coding.limit, f"a packed group is too large: each must be below {coding.limit}.")
    if coding.digits > 1:
        codes = _joined(ops.remainder(ops.unsqueeze(codes, [-1]) / coding.place_values(words), coding.radix))
    return ops.cast(ops.narrow(codes, -1, 0, count), UINT8)

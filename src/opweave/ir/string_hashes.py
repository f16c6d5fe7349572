"""64-bit hashes of one string of bytes, whose results are fixed for all time."""

from __future__ import annotations

import struct
from collections.abc import Sequence

_MASK = 2**64 - 1
FARM_PRIMES = _K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MURMUR_FACTOR = 0xC6A4A7935BD1E995
_one_word, _two_words = struct.Struct("<Q").unpack_from, struct.Struct("<2Q").unpack_from
_block = struct.Struct("<8Q").unpack_from

# Sums and products may grow beyond 64 bits. They are cut where high bits would otherwise move down.


def _turned(x: int, bits: int) -> int:
    x &= _MASK
    return x >> bits | x << 64 - bits


def _folded(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _merged(a: int, b: int, factor: int) -> int:
    a = (a ^ b) * factor & _MASK
    b = (b ^ a ^ a >> 47) * factor & _MASK
    return (b ^ b >> 47) * factor & _MASK


def _crossed(a: int, b: int, c: int, d: int, extra: int, factor: int) -> tuple[int, int]:
    half = _turned(a + b, 43) + _turned(c, 30) + d
    return _merged(half, a + _turned(b + extra, 18) + c, factor), half


def _lanes(words: Sequence[int], first: int, second: int) -> tuple[int, int]:
    opening = first + words[0]
    total = opening + words[1] + words[2]
    return total + words[3], _turned(second + opening + words[3], 21) + _turned(total, 44) + opening


def _absorbed(state: Sequence[int], words: Sequence[int], factor: int, weight: int) -> list[int]:
    x, y, z, v0, v1, w0, w1 = state
    x = _turned(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _turned(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _turned(z + w0, 33) * factor
    lanes = *_lanes(words[:4], v1 * factor, x + w0), *_lanes(words[4:], z + w1, y + words[2])
    return [each & _MASK for each in (z, y, x, *lanes)]


def _farm_of_blocks(text: bytes) -> int:
    seed = _K1 * 81 + 113
    state = [_K2 * 81 + _one_word(text)[0], seed, _folded(seed * _K2 + 113) * _K2, 0, 0, 0, 0]
    for at in range(0, len(text) - 64, 64):
        state = _absorbed(state, _block(text, at), _K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    rest, factor = (len(text) - 1) % 64, _K1 + (z & 0xFF) * 2
    v0 += w0 + rest
    x, y, z, v0, v1, w0, w1 = _absorbed([x, y, z, v0, v1, w0 + rest + v0, w1], _block(text, -64), factor, 9)
    return _merged(_merged(v0, w0, factor) + _folded(y) * _K0 + z, _merged(v1, w1, factor) + x, factor)


def farm(text: bytes) -> int:
    """FarmHash's Fingerprint64. `ops/fingerprints.py` compiles it for rows of one length."""
    length = len(text)
    factor = _K2 + 2 * length
    if length < 4:
        if not text:
            return _K2
        return _folded((text[0] + text[length // 2] * 256) * _K2 ^ (text[-1] * 4 + length) * _K0) * _K2 & _MASK
    if length < 8:
        return _merged(int.from_bytes(text[:4], "little") * 8 + length, int.from_bytes(text[-4:], "little"), factor)
    if length <= 16:
        head, tail = _one_word(text)[0] + _K2, _one_word(text, -8)[0]
        return _merged(_turned(tail, 37) * factor + head, (_turned(head, 25) + tail) * factor, factor)
    if length > 64:
        return _farm_of_blocks(text)
    (head, second), (before_last, last) = _two_words(text), _two_words(text, -16)
    head *= _K1 if length <= 32 else _K2
    outer, half = _crossed(head, second, last * factor, before_last * _K2, _K2, factor)
    if length <= 32:
        return outer
    (third, fourth), tails = _two_words(text, 16), _two_words(text, -32)
    return _crossed(third * factor, fourth, (half + tails[0]) * factor, (outer + tails[1]) * factor, head, factor)[0]


def murmur(text: bytes, seed: int) -> int:
    """MurmurHash64A."""
    state, count = seed ^ len(text) * MURMUR_FACTOR, len(text) // 8
    for word in struct.unpack_from(f"<{count}Q", text):
        state = (state ^ _folded(word * MURMUR_FACTOR) * MURMUR_FACTOR) * MURMUR_FACTOR & _MASK
    if rest := text[8 * count :]:
        state = (state ^ int.from_bytes(rest, "little")) * MURMUR_FACTOR
    return _folded(_folded(state) * MURMUR_FACTOR)


def _sip_rounds(a: int, b: int, c: int, d: int, count: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _turned(b, 51) ^ a, _turned(d, 48) ^ c
        a, c = _turned(a, 32) + d, c + b
        b, d, c = _turned(b, 47) ^ c, _turned(d, 43) ^ a, _turned(c, 32)
    return a & _MASK, b & _MASK, c & _MASK, d & _MASK


def sip(text: bytes, first_key: int, second_key: int) -> int:
    """SipHash-2-4."""
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = (word ^ key for word, key in zip(start, (first_key, second_key) * 2))
    padded = text + bytes(7 - len(text) % 8) + bytes([len(text) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        a, b, c, d = _sip_rounds(a, b, c, d ^ word, 2)
        a ^= word
    a, b, c, d = _sip_rounds(a, b, c ^ 0xFF, d, 4)
    return a ^ b ^ c ^ d

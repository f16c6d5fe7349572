"""The byte codes under TensorFlow's files."""

from __future__ import annotations

from opweave.errors import InvalidModelError


def varints(content: bytes | memoryview, count: int, at: int = 0) -> tuple[list[int], int]:
    """The next `count` numbers, and where they end."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if at >= len(content) or shift > 63:
            raise InvalidModelError("a list of lengths is truncated or damaged.")
        number, shift, at = number | (content[at] & 127) << shift, shift + 7, at + 1
        if content[at - 1] < 128:
            numbers.append(number % 2**64)
            number = shift = 0
    return numbers, at


def from_snappy(packed: memoryview) -> memoryview:
    """Snappy's raw format: runs of literal bytes, and copies from what came before."""
    [length], at = varints(packed, 1)
    plain = bytearray()
    while at < len(packed) and len(plain) < length:
        kind, size = packed[at] & 3, packed[at] >> 2
        width = (max(size - 59, 0), 1, 2, 4)[kind]
        number, at = int.from_bytes(packed[at + 1 : at + 1 + width], "little"), at + 1 + width
        if kind == 0:
            size = (number if width else size) + 1
            plain += packed[at : at + size]
            at += size
            continue
        back, size = (number | size >> 3 << 8, (size & 7) + 4) if kind == 1 else (number, size + 1)
        if not 0 < back <= len(plain):
            break
        plain += (plain[len(plain) - back : len(plain) - back + size] * -(-size // back))[:size]
    if len(plain) != length:
        raise InvalidModelError("a compressed block is damaged.")
    return memoryview(bytes(plain))

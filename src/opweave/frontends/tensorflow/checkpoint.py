"""A tensor bundle: an index, which is a LevelDB table, and the shards that it points into."""

from __future__ import annotations

import math
import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import google_crc32c
import numpy as np

from opweave.errors import InvalidModelError, OpweaveError, OutOfMemoryError, UnsupportedError, printable, quoted
from opweave.frontends.files import Files
from opweave.frontends.tensorflow.messages import Message, parse_binary
from opweave.frontends.tensorflow.tensors import data_type, from_bytes, stored_shape, strings_from
from opweave.frontends.tensorflow.wire import from_snappy, varints
from opweave.ir.dtypes import STRING, Array, DType
from opweave.limits import excess

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_BIG_ENDIAN = 1
_MAX_KEY_GROWTH = 256  # A key may begin as the one before it does, but TensorFlow spells out every 16th.


def _checksum(*parts: bytes | memoryview) -> int:
    """CRC-32C, masked as LevelDB stores it."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, np.frombuffer(part, np.uint8))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _block(table: memoryview, start: int, size: int) -> Iterator[tuple[bytes, memoryview]]:
    block = table[start : start + size + 5]  # A byte for its compression and a checksum follow it.
    if len(block) != size + 5 or _checksum(block[:-4]) != int.from_bytes(block[-4:], "little"):
        raise InvalidModelError("a block fails its checksum, so the file is damaged.")
    block = from_snappy(block[:size]) if block[size] else block[:size]
    end, key, at = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1), b"", 0
    room = _MAX_KEY_GROWTH * len(block)
    while at < end:
        (shared, own, length), at = varints(block, 3, at)
        key, at = key[:shared] + block[at : at + own], at + own + length
        if (room := room - len(key)) < 0:
            raise InvalidModelError("a block's keys are far longer than it is, so the file is damaged.")
        yield key, block[at - length : at]


def _entries(table: memoryview) -> dict[bytes, memoryview]:
    if len(table) < _FOOTER_BYTES or table[-8:] != _MAGIC:
        raise InvalidModelError("it is not a checkpoint's index, or it is truncated.")
    footer, _ = varints(table[-_FOOTER_BYTES:], 4)
    places = [varints(handle, 2)[0] for _, handle in _block(table, *footer[2:])]
    if sum(size for _, size in places) > len(table):
        raise InvalidModelError("its blocks are larger than it is, so it is damaged.")
    return {key: value for place in places for key, value in _block(table, *place)}


class Checkpoint:
    def __init__(self, files: Files, prefix: str) -> None:
        self._files, self._prefix = files, prefix
        self._assembled: dict[bytes, Array] = {}  # Each part of a partitioned variable asks for the whole.
        index = files.beside(f"{prefix}.index")
        try:
            self._entries = _entries(index)
            self._header = parse_binary("BundleHeaderProto", self._entries.get(b"", b""))
        except OpweaveError as error:
            raise type(error)(f"{printable(prefix)}.index: {error}") from None
        if self._header.endianness == _BIG_ENDIAN:
            raise UnsupportedError(f"{printable(prefix)} was saved on a big-endian machine.")

    def tensor(self, key: bytes) -> Array:
        name = quoted(key.decode(errors="replace"))
        entry = self._entry(key, name)
        if not entry.slices:
            return self._stored(entry, name)
        if key not in self._assembled:
            self._assembled[key] = self._from_slices(key, entry, name)
        return self._assembled[key]

    def _entry(self, key: bytes, name: str) -> Message:
        if not key or key not in self._entries:
            raise InvalidModelError(f"the checkpoint {printable(self._prefix)} has no tensor {name}.")
        return parse_binary("BundleEntryProto", self._entries[key])

    def _from_slices(self, key: bytes, entry: Message, name: str) -> Array:
        dtype, shape = _dtype(entry, name), stored_shape(entry.shape)
        parts = [self._entry(_slice_key(key, each.extent), name) for each in entry.slices]
        places = [tuple(_place(each, size) for each, size in zip(part.extent, shape)) for part in entry.slices]
        for place, part in zip(places, parts):
            sizes = tuple(each.stop - each.start for each in place)
            is_inside = all(each.start >= 0 and each.stop <= size for each, size in zip(place, shape))
            is_alike = len(sizes) == len(shape) and part.dtype == entry.dtype
            if not (is_inside and is_alike and sizes == stored_shape(part.shape)):
                raise InvalidModelError(f"a slice of {name} in the checkpoint does not fit it.")
        uneven = InvalidModelError(f"the slices of {name} in the checkpoint do not make up the whole of it.")
        if sum(math.prod(stored_shape(each.shape)) for each in parts) != math.prod(shape):
            raise uneven
        if cause := excess(math.prod(shape) * dtype.itemsize, lambda: sum(x.nbytes for x in self._assembled.values())):
            raise OutOfMemoryError(f"for {name} in the checkpoint, {cause}")
        if not _covers(places, shape):
            raise uneven
        whole = np.empty(shape, dtype)
        for place, part in zip(places, parts):
            whole[place] = self._stored(part, name)
        return whole

    def _stored(self, entry: Message, name: str) -> Array:
        dtype, shape = _dtype(entry, name), stored_shape(entry.shape)
        shard = f"{self._prefix}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}"
        content = self._files.beside(shard)[entry.offset : entry.offset + entry.size]
        if len(content) != entry.size or entry.offset < 0:
            raise InvalidModelError(f"{printable(shard)} is truncated: it ends before the tensor {name} does.")
        covered = [content]
        if dtype == STRING:
            lengths, end = varints(content, math.prod(shape))
            # The checksum takes the lengths as words. Their own checksum lies between them and the text.
            covered = [memoryview(np.array(lengths, np.uint64).astype("<u4").tobytes()), content[end:]]
        if _checksum(*covered) != entry.crc32c:
            raise InvalidModelError(f"the tensor {name} fails its checksum, so {printable(shard)} is damaged.")
        if dtype == STRING:
            return strings_from(content[end + 4 :], lengths).reshape(shape)
        return from_bytes(content, dtype, math.prod(shape)).reshape(shape)


def _dtype(entry: Message, name: str) -> DType:
    if isinstance(dtype := data_type(entry.dtype), str):
        raise UnsupportedError(f"{name} in the checkpoint is a {dtype}, which only TensorFlow can read.")
    return dtype


def _place(extent: Message, size: int) -> slice:
    return slice(extent.start, extent.start + extent.length) if extent.HasField("length") else slice(0, size)


def _covers(places: Sequence[tuple[slice, ...]], shape: tuple[int, ...]) -> bool:
    """Tried on the grid that the edges of the places make, which is usually far smaller than the tensor."""
    edges = [
        sorted({0, size, *(end for place in places for end in (place[axis].start, place[axis].stop))})
        for axis, size in enumerate(shape)
    ]
    is_covered = np.zeros([len(each) - 1 for each in edges], bool)
    for place in places:
        is_covered[
            tuple(slice(bisect_left(at, each.start), bisect_left(at, each.stop)) for each, at in zip(place, edges))
        ] = True
    return bool(is_covered.all())


def _slice_key(name: bytes, extents: Sequence[Message]) -> bytes:
    """In TensorFlow's ordered code: zero, the name, the rank, and each axis's start and length."""
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    bounds = [number for each in extents for number in (each.start, each.length if each.HasField("length") else -1)]
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(map(_signed_code, bounds))


def _signed_code(number: int) -> bytes:
    """As many leading ones as it has bytes, over the two's complement."""
    length = (~number if number < 0 else number).bit_length() // 7 + 1
    return ((number % 256**length) ^ ((1 << length) - 1) << 7 * length).to_bytes(length, "big")

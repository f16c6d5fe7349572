"""Host primitives that take strings of `bytes` one at a time."""

from __future__ import annotations

import base64
import functools
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from opweave.errors import InvalidInputError, InvalidModelError, quoted
from opweave.ir import regex, string_hashes
from opweave.ir.budget import reserve, text_length, texts_of
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import BOOL, INT64, STRING, UINT8, UINT64, Array, DType
from opweave.ir.primitive import Primitive
from opweave.ir.prims.strings import check_strings
from opweave.ir.regex_rewriting import MALFORMED, as_text, rewriter
from opweave.ir.types import TensorType

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb"(?s).[\x80-\xbf]*")
_BASE64 = re.compile(rb"((?:[\w-]{4})*(?:[\w-]{2,3})?)(={0,2})")
_PIECE_BYTES = 1 << 20


def shown(text: bytes) -> str:
    return quoted(text[:60].decode(errors="replace"))


def strings_of(items: Iterable[bytes]) -> Array:
    return np.fromiter(items, STRING)


@dataclass(frozen=True)
class EachString(Primitive):
    """A function of each string. Further operands, such as a pattern, have one value for all."""

    result: ClassVar[DType] = STRING

    def function(self, *settings: Any) -> Callable[[bytes], Any]:
        raise NotImplementedError

    def infer(self, x: TensorType, *settings: TensorType) -> TensorType:
        check_strings(x)
        return TensorType(self.result, x.shape)

    def reference(self, x: Array, *settings: Array) -> Array:
        try:
            function = self.function(*(each.tolist() for each in settings))
        except InvalidModelError as error:  # It was fed.
            raise InvalidInputError(str(error)) from None
        return np.fromiter(map(function, texts_of(x)), self.result, x.size).reshape(x.shape)


@dataclass(frozen=True)
class Recase(EachString):
    """With `is_utf8`, by Unicode's full mappings, and up to the first NUL as ICU reads a C string. Else only ASCII."""

    upper: bool
    is_utf8: bool

    def function(self, *_: Any) -> Callable[[bytes], bytes]:
        if not self.is_utf8:
            return bytes.upper if self.upper else bytes.lower
        change = str.upper if self.upper else str.lower
        return lambda text: change(text.partition(b"\0")[0].decode(errors="replace")).encode()


@dataclass(frozen=True)
class StripSpace(EachString):
    def function(self, *_: Any) -> Callable[[bytes], bytes]:
        return bytes.strip


@dataclass(frozen=True)
class StringLength(EachString):
    result = INT64
    in_characters: bool

    def function(self, *_: Any) -> Callable[[bytes], int]:
        return (lambda text: len(text.translate(None, _CONTINUATIONS))) if self.in_characters else len


@dataclass(frozen=True)
class MatchesWhole(EachString):
    result = BOOL

    def function(self, *settings: Any) -> Callable[[bytes], bool]:
        matches = regex.compiled(as_text(settings[0])).matches_whole
        return lambda encoded: matches(text := as_text(encoded)) and not MALFORMED.search(text)


@dataclass(frozen=True)
class ReplaceMatches(EachString):
    """Takes a pattern and its replacement."""

    everywhere: bool

    def function(self, *settings: Any) -> Callable[[bytes], bytes]:
        return rewriter(*settings, self.everywhere)

    def reference(self, x: Array, *settings: Array) -> Array:
        reserve((text_length(x) + x.size) * len(settings[1].item()))  # There may be a match at every place.
        return super().reference(x, *settings)


@dataclass(frozen=True)
class HashStrings(EachString):
    """Murmur takes a vector of one uint64 for its seed, and SipHash one of two for its key."""

    result = UINT64
    method: Literal["farm", "murmur", "sip"]

    def function(self, *settings: Any) -> Callable[[bytes], int]:
        hashed: Callable[..., int] = getattr(string_hashes, self.method)
        return functools.cache((lambda text: hashed(text, *settings[0])) if settings else hashed)  # Categories repeat.


@dataclass(frozen=True)
class ToBase64(EachString):
    """In the alphabet for URLs."""

    is_padded: bool

    def function(self, *_: Any) -> Callable[[bytes], bytes]:
        return lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if self.is_padded else b"=")


@dataclass(frozen=True)
class FromBase64(EachString):
    def function(self, *_: Any) -> Callable[[bytes], bytes]:
        def decoded(text: bytes) -> bytes:
            if not (found := _BASE64.fullmatch(text)) or (found[2] and len(text) % 4):
                raise InvalidInputError(f"{shown(text)} is not base64 in the alphabet for URLs, with - and _.")
            return base64.urlsafe_b64decode(found[1] + b"==")

        return decoded


def _gzip_pieces(text: bytes) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(text)) as file:
        while piece := file.read1(_PIECE_BYTES):
            yield piece


def _zlib_pieces(text: bytes) -> Iterator[bytes]:
    stream, step = zlib.decompressobj(), _PIECE_BYTES // 1024  # Deflate shrinks by at most 1,032 to 1.
    for at in range(0, len(text), step):
        yield stream.decompress(text[at : at + step])
        if stream.eof:
            return
    raise EOFError("it is cut short")


@dataclass(frozen=True)
class Inflate(EachString):
    is_gzip: bool

    def function(self, *_: Any) -> Callable[[bytes], bytes]:
        total = 0

        def inflated(text: bytes) -> bytes:
            nonlocal total
            pieces = []
            try:
                for piece in _gzip_pieces(text) if self.is_gzip else _zlib_pieces(text):
                    reserve(total := total + len(piece))
                    pieces.append(piece)
            except (zlib.error, OSError, EOFError) as error:
                raise InvalidInputError(f"a compressed string is damaged: {error}.") from None
            return b"".join(pieces)

        return inflated


@dataclass(frozen=True)
class Substring(Primitive):
    """Takes strings, starts and lengths of one shape. A negative start counts from the end.

    A negative length takes all the remaining bytes, but no characters.
    """

    in_characters: bool

    def infer(self, x: TensorType, starts: TensorType, lengths: TensorType) -> TensorType:
        check_strings(x)
        return x

    def reference(self, x: Array, starts: Array, lengths: Array) -> Array:
        parts = map(self._part, texts_of(x), starts.ravel().tolist(), lengths.ravel().tolist())
        return strings_of(parts).reshape(x.shape)

    def _part(self, text: bytes, start: int, length: int) -> bytes:
        units = _CHARACTER.findall(text) if self.in_characters and not text.isascii() else text
        size = len(units)
        if not -size <= start <= size:
            raise InvalidInputError(f"a position is {start}, but for {shown(text)} it must be from {-size} to {size}.")
        if self.in_characters and start < 0 and start + length < -size:
            raise InvalidInputError(f"a length is {length}, which reaches back beyond the start of {shown(text)}.")
        start += size * (start < 0)
        part = units[start : start + max(length, 0) if length >= 0 or self.in_characters else None]
        return part if isinstance(part, bytes) else b"".join(part)


@dataclass(frozen=True)
class PackBytes(Primitive):
    """The little-endian bytes of each row of a matrix of numbers, as a string."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(STRING, x.shape[:1])

    def reference(self, x: Array) -> Array:
        return strings_of(row.tobytes() for row in x)


@dataclass(frozen=True)
class UnpackBytes(Primitive):
    """The numbers that each string holds, along a new last axis.

    With a second operand, each string is first cut or padded with zeros to that many bytes.
    """

    count: Symbol
    dtype: DType
    is_little_endian: bool

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.count,)

    def infer(self, x: TensorType, length: TensorType | None = None) -> TensorType:
        check_strings(x)
        return TensorType(self.dtype, (*x.shape, self.count.dim))

    def reference(self, x: Array, length: Array | None = None) -> Array:
        texts = x.ravel().tolist()
        size = max(map(len, texts), default=0) if length is None else int(length)
        if size % self.dtype.itemsize:
            raise InvalidInputError(f"a string has {size} bytes, but each number takes {self.dtype.itemsize}.")
        reserve(x.size * size)
        if length is not None:
            texts = [text[:size].ljust(size, b"\0") for text in texts]
        elif (least := min(map(len, texts), default=0)) != size:
            raise InvalidInputError(f"the strings have from {least} to {size} bytes, but they must be equally long.")
        raw = np.frombuffer(b"".join(texts), UINT8)
        if not self.is_little_endian:
            raw = raw.reshape(-1, self.dtype.itemsize // (2 if self.dtype.kind == "c" else 1))[:, ::-1].ravel()
        numbers = raw != 0 if self.dtype == BOOL else raw.view(self.dtype)
        return numbers.reshape(*x.shape, size // self.dtype.itemsize)

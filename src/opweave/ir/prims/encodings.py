"""Host primitives between strings of `bytes` and rows of code points."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from dataclasses import dataclass

from opweave.errors import UnsupportedError, quoted
from opweave.ir.budget import OBJECT_BYTES, texts_of
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import INT32, INT64, STRING, Array
from opweave.ir.primitive import Primitive
from opweave.ir.prims.byte_strings import strings_of
from opweave.ir.prims.strings import check_strings
from opweave.ir.prims.tokens import items_and_splits, ragged_rows
from opweave.ir.types import TensorType

# In these, the bytes of a character do not depend on those before it.
_STATELESS = re.compile(r"utf-8|utf-(16|32)(-[bl]e)?|ascii|iso8859-\d+|cp\d+|koi8-.|shift_jis|euc_..|gb\w+|big5")
_MARK = 0xDC00  # Plus their number, it stands for malformed bytes. No decoder gives a lone surrogate itself.


def _marked(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding == "charmap" and (byte := error.object[error.start]) < 0xA0:
        return chr(byte), error.end  # The gaps in Windows' code pages are control characters.
    return chr(_MARK + error.end - error.start), error.end


codecs.register_error("opweave.mark", _marked)


def codec_named(encoding: str) -> str:
    try:
        if _STATELESS.fullmatch(name := codecs.lookup(encoding).name):
            return name
    except (LookupError, ValueError):
        pass
    raise UnsupportedError(f"the encoding {quoted(encoding)} is not supported. UTF-8, UTF-16 and UTF-32 are.")


@functools.lru_cache(maxsize=1 << 16)
def _width(character: str, codec: str) -> int:
    return ord(character) - _MARK if 0 < ord(character) - _MARK < 256 else len(character.encode(codec, "replace"))


@dataclass(frozen=True)
class DecodeText(Primitive):
    """For a vector of strings: the code points, with -1 for malformed bytes; where each starts; and their splits."""

    total: Symbol
    codec: str

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.total,)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        check_strings(x)
        shape = (self.total.dim,)
        return TensorType(INT32, shape), TensorType(INT64, shape), TensorType(INT64, (x.size + 1,))

    def reference(self, x: Array) -> tuple[Array, ...]:
        rows = list(map(self._decoded, texts_of(x, OBJECT_BYTES)))
        codes, splits = items_and_splits([row[0] for row in rows], INT32)
        codes[(codes >= _MARK) & (codes < _MARK + 256)] = -1
        return codes, items_and_splits([row[1] for row in rows], INT64)[0], splits

    def _decoded(self, encoded: bytes) -> tuple[list[int], list[int]]:
        codec, skipped = self.codec, 0
        if codec in ("utf-16", "utf-32"):  # Big-endian, unless a mark says otherwise. It counts to the first character.
            codec += "-le" if encoded.startswith("\ufeff".encode(f"{codec}-le")) else "-be"
            skipped = len(mark) if encoded.startswith(mark := "\ufeff".encode(codec)) else 0
        text = encoded[skipped:].decode(codec, "opweave.mark")
        ends = itertools.accumulate(map(_width, text, itertools.repeat(codec)))
        return list(map(ord, text)), [0, *(skipped + end for end in ends)][:-1]


@dataclass(frozen=True)
class EncodeText(Primitive):
    """One string for each row of code points."""

    codec: str

    def infer(self, codes: TensorType, splits: TensorType) -> TensorType:
        return TensorType(STRING, (splits.size - 1,))

    def reference(self, codes: Array, splits: Array) -> Array:
        return strings_of(
            "".join(map(chr, row)).encode(self.codec, "surrogatepass") for row in ragged_rows(codes, splits)
        )

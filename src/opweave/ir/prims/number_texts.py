"""Host primitives between numbers and strings of `bytes`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from opweave.errors import InvalidInputError
from opweave.ir.budget import reserve, text_length
from opweave.ir.dtypes import FLOAT32, FLOAT64, FLOATS, STRING, UINT64, Array, DType, dtype_name
from opweave.ir.primitive import Primitive
from opweave.ir.prims.byte_strings import shown, strings_of
from opweave.ir.prims.strings import check_strings
from opweave.ir.types import TensorType

_INTEGER = re.compile(rb"\s*([+-]?)0*(\d{1,20})\s*")
_HEXADECIMAL = re.compile(rb"(?i)\s*[+-]?0x(?:[\da-f]+(?:\.[\da-f]*)?|\.[\da-f]+)(?:p[+-]?\d+)?\s*")
_TAGGED_NAN = re.compile(rb"(?i)\s*[+-]?nan\(\w*\)\s*")


def _integer(text: bytes, least: int, most: int, name: str) -> int:
    found = _INTEGER.fullmatch(text)
    if not found or not least <= (number := int(found[1] + found[2])) <= most or (found[1] == b"-" and not least):
        raise InvalidInputError(f"{shown(text)} is not an integer that {name} can hold.")
    return number


def _float(text: bytes) -> float:
    try:
        if b"_" not in text:
            return float(text)
    except ValueError:
        pass
    if _TAGGED_NAN.fullmatch(text):
        return math.nan
    if not _HEXADECIMAL.fullmatch(text):
        raise InvalidInputError(f"{shown(text)} is not a number, such as 3.14, -1e-5, inf or nan.")
    try:
        return float.fromhex(text.decode())
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf


def read_numbers(texts: list[bytes], dtype: DType) -> Array:
    """Each string must be one number, with nothing but white space around it."""
    if dtype not in FLOATS:
        limits = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), dtype_name(dtype)
        return np.array([_integer(text, *limits) for text in texts], dtype)
    numbers = np.fromiter(map(_float, texts), FLOAT64, len(texts))
    if dtype == FLOAT32:  # Where rounding once gave a tie between two float32, the digits must settle it.
        for at in np.flatnonzero((numbers.view(UINT64) % 2**29 == 2**28) & np.isfinite(numbers)):
            if not _HEXADECIMAL.fullmatch(texts[at]):
                side = int(Decimal(texts[at].decode()).compare(Decimal(numbers[at])))
                numbers[at] += side * abs(np.spacing(numbers[at]))
    with np.errstate(over="ignore"):
        return numbers.astype(dtype)


@dataclass(frozen=True)
class ReadNumbers(Primitive):
    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        check_strings(x)
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        return read_numbers(x.ravel().tolist(), self.dtype).reshape(x.shape)


@dataclass(frozen=True)
class Printf(Primitive):
    """Each integer, float64 or string as C's printf writes it."""

    flag: bytes
    width: int
    precision: int  # Negative for the default.
    conversion: bytes

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(STRING, x.shape)

    def reference(self, x: Array) -> Array:
        sizes = (b"%d" % self.width if self.width else b"") + (b".%d" % self.precision if self.precision >= 0 else b"")
        flat = x.ravel()
        reserve(x.size * self.width + (text_length(x) if x.dtype == STRING else x.size * self.precision))
        texts = strings_of(map((b"%" + self.flag + sizes + self.conversion).__mod__, flat.tolist()))
        if x.dtype == FLOAT64:  # Python would pad these with zeros, and drop the sign of NaN.
            for at in np.flatnonzero(~np.isfinite(flat)):
                sign = b"-" if np.signbit(flat[at]) else self.flag * (self.flag in b"+ ")
                word = sign + (b"nan" if np.isnan(flat[at]) else b"inf")
                texts[at] = word.ljust(self.width) if self.flag == b"-" else word.rjust(self.width)
        return texts.reshape(x.shape)

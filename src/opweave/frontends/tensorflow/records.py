"""Host primitives for TensorFlow's own forms of text and records: its CSV, `TensorProto`, and printed tensors."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, OpweaveError
from opweave.frontends.tensorflow.messages import message_class, parse_binary
from opweave.frontends.tensorflow.tensors import TYPE_NAMES, data_type, stored_array
from opweave.ir.dims import Symbol
from opweave.ir.dtypes import COMPLEX, FLOAT32, FLOAT64, FLOATS, INT64, STRING, Array, DType
from opweave.ir.primitive import Primitive
from opweave.ir.prims.byte_strings import shown, strings_of
from opweave.ir.prims.number_texts import read_numbers
from opweave.ir.types import TensorType
from opweave.limits import check_time

_ESCAPES = {b"\n": b"\\n", b"\r": b"\\r", b"\t": b"\\t", b'"': b'\\"', b"'": b"\\'", b"\\": b"\\\\"}


@functools.cache
def _field_pattern(delimiter: bytes, has_quotes: bool) -> re.Pattern[bytes]:
    escaped = re.escape(delimiter)
    quoted, quote = (rb'"((?:[^"]|"")*+)"', b'"') if has_quotes else (rb"((?!))", b"")
    return re.compile(rb"[\r\n]*+(?:%s|([^%s%s\r\n]*+))(%s|\Z)" % (quoted, escaped, quote, escaped))


@dataclass(frozen=True)
class ReadCsv(Primitive):
    """Takes records, and for each column its default, which is empty if the column is required."""

    delimiter: bytes
    has_quotes: bool
    missing: bytes  # It is taken as an empty field.
    chosen: tuple[int, ...]  # The columns to read, or none for all.

    def infer(self, records: TensorType, *defaults: TensorType) -> tuple[TensorType, ...]:
        return tuple(TensorType(each.dtype, records.shape) for each in defaults)

    def reference(self, records: Array, *defaults: Array) -> tuple[Array, ...]:
        rows = list(map(self._fields, records.ravel().tolist()))
        if self.chosen:
            rows = [[row[at] for at in self.chosen if at < len(row)] for row in rows]
        for row, record in zip(rows, records.flat):
            if len(row) != len(defaults):
                raise InvalidInputError(f"{shown(record)} has {len(row)} of the fields, but needs {len(defaults)}.")
        columns = (self._column([row[at] for row in rows], at, default) for at, default in enumerate(defaults))
        return tuple(each.reshape(records.shape) for each in columns)

    def _fields(self, record: bytes) -> list[bytes]:
        if len(record.translate(None, b'"\r\n')) == len(record):
            return record.split(self.delimiter) if record else []
        fields: list[bytes] = []
        at, end, pattern = 0, len(record.rstrip(b"\r\n")), _field_pattern(self.delimiter, self.has_quotes)
        while at < end:
            if self.chosen and len(fields) > self.chosen[-1]:
                return fields
            if not (found := pattern.match(record, at)):
                raise InvalidInputError(f"{shown(record)} has a stray quote or line break in field {len(fields)}.")
            fields.append(found[2] if found[1] is None else found[1].replace(b'""', b'"'))
            at = found.end()
        return fields + [b""] * record.endswith(self.delimiter)

    def _column(self, fields: list[bytes], at: int, default: Array) -> Array:
        is_given = np.array([field not in (b"", self.missing) for field in fields], bool)
        texts, column = strings_of(fields)[is_given], np.empty(len(fields), default.dtype)
        column[is_given] = texts if default.dtype == STRING else read_numbers(texts.tolist(), default.dtype)
        if not is_given.all():
            if not default.size:
                raise InvalidInputError(f"field {at} is missing from record {is_given.argmin()}, and has no default.")
            column[~is_given] = default.reshape(1)
        return column


def parsed_tensor(serialised: bytes, type_number: int) -> Array:
    try:
        array = stored_array(message := parse_binary("TensorProto", serialised))
    except OpweaveError as error:
        raise InvalidInputError(f"{shown(serialised)} is no serialised tensor: {error}") from None
    if message.dtype != type_number:
        found, wanted = TYPE_NAMES[message.dtype], TYPE_NAMES[type_number]
        raise InvalidInputError(f"the serialised tensor is of type {found}, but it must be of type {wanted}.")
    return array


def serialised_tensor(x: Array, type_number: int) -> Any:
    content = {"string_val": x.ravel().tolist()} if x.dtype == STRING else {"tensor_content": x.tobytes()}
    shape = {"dim": [{"size": size} for size in x.shape]}
    return message_class("TensorProto")(dtype=type_number, tensor_shape=shape, **content).SerializeToString()


@dataclass(frozen=True)
class ReadTensor(Primitive):
    """The elements of a serialised `TensorProto` as a vector, and its shape."""

    type_number: int
    size: Symbol
    rank: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.size, self.rank

    def infer(self, serialised: TensorType) -> tuple[TensorType, TensorType]:
        dtype: DType = np.dtype(data_type(self.type_number))
        return TensorType(dtype, (self.size.dim,)), TensorType(INT64, (self.rank.dim,))

    def reference(self, serialised: Array) -> tuple[Array, Array]:
        array = parsed_tensor(serialised.item(), self.type_number)
        return array.ravel(), np.array(array.shape, INT64)


@dataclass(frozen=True)
class WriteTensor(Primitive):
    type_number: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(STRING, ())

    def reference(self, x: Array) -> Any:
        return serialised_tensor(x, self.type_number)


def _element(item: Any, dtype: DType) -> bytes:
    if dtype == STRING:
        escaped = re.sub(rb"""[\0-\x1f\x7f"'\\]""", lambda at: _ESCAPES.get(at[0], b"\\%03o" % at[0][0]), item)
        return b'"%s"' % escaped
    if dtype not in FLOATS:
        return b"%d" % int(item)
    # The shorter form is used if it reads back as the same number.
    short, long, exact = (15, 17, FLOAT64) if dtype == FLOAT64 else (6, 9, FLOAT32)
    text = b"%.*g" % (short, float(item))
    return text if exact.type(float(text)) == exact.type(item) else b"%.*g" % (long, float(item))


def _summary(x: Array, ends: int, depth: int = 0) -> bytes:
    if not x.ndim:
        return _element(x[()], x.dtype)
    check_time()
    is_cut = len(x) > 2 * ends
    shown_at = [*range(ends), None, *range(len(x) - ends, len(x))] if is_cut else range(len(x))
    gap = b"\n" * (x.ndim - 1) + b" " * (depth + 1 if x.ndim > 1 else 1)
    parts = [b"..." if at is None else _summary(x[at, ...], ends, depth + 1) for at in shown_at]
    return b"[%s]" % (gap * (is_cut and not ends) + gap.join(parts))


@dataclass(frozen=True)
class Summarise(Primitive):
    """A tensor as `tf.print` shows it."""

    ends: int  # How many items to show at each end of an axis. Negative for all.

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(STRING, ())

    def reference(self, x: Array) -> Any:
        ends = x.size if self.ends < 0 else min(self.ends, x.size)
        if x.dtype in COMPLEX:  # TensorFlow cannot show these.
            return b"[%s]" % (b" ".join([b"?"] * ends) + b"..." * (ends < x.size))
        return _summary(x, ends) if x.ndim or ends else b"..."

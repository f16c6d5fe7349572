"""Parses a model while leaving its weights where they lie. Protobuf would copy them twice."""

from __future__ import annotations

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from opweave.errors import InvalidModelError

_VARINT, _LENGTH_DELIMITED = 0, 2
_ANY_MODEL = "an ONNX, TFLite or Circle model"  # ONNX has no mark, so it gets every file that has none.
_FIXED_WIDTHS = {1: 8, 5: 4}


def parse_model(content: memoryview) -> tuple[ModelProto, list[memoryview | None]]:
    """The model, and the raw data that was taken out of each initialiser of its main graph."""
    try:
        rest, graphs = _separate(content, ModelProto.GRAPH_FIELD_NUMBER)
        model, raw_data = ModelProto.FromString(rest), []
        for graph in graphs:
            rest, tensors = _separate(graph, GraphProto.INITIALIZER_FIELD_NUMBER)
            model.graph.MergeFromString(rest)
            for tensor in tensors:
                rest, raw = _separate(tensor, TensorProto.RAW_DATA_FIELD_NUMBER)
                model.graph.initializer.add().MergeFromString(rest)
                raw_data.append(raw[-1] if raw else None)
    except DecodeError as error:
        raise InvalidModelError(f"it is damaged, or is not {_ANY_MODEL} ({error}).") from error
    if not graphs:
        raise InvalidModelError(f"its {len(content)} bytes hold no graph, so it is cut short or is not {_ANY_MODEL}.")
    return model, raw_data


def _separate(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without one field, and that field's values."""
    rest, values = [], []
    for field, whole, value in _fields(message):
        if field == number and value is not None:
            values.append(value)
        else:
            rest.append(whole)
    return b"".join(rest), values


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    at = 0
    while at < len(message):
        start = at
        tag, at = _varint(message, at)
        value = None
        if tag & 7 == _VARINT:
            _, at = _varint(message, at)
        elif tag & 7 == _LENGTH_DELIMITED:
            length, at = _varint(message, at)
            value = message[at : at + length]
            if len(value) < length:
                raise InvalidModelError(
                    f"it is truncated, or is not {_ANY_MODEL}: a part needs {length} bytes, "
                    f"but only {len(value)} follow. If it was downloaded or copied, do that again."
                )
            at += length
        elif tag & 7 in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[tag & 7]
        else:
            raise DecodeError("it is not a protocol buffer")
        yield tag >> 3, message[start:at], value


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError("a number in it is truncated")

"""Parses a model while leaving its weights where they lie. Protobuf would copy them twice."""

from __future__ import annotations

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from opweave.errors import InvalidModelError
from opweave.frontends.protobuf import ANY_MODEL, fields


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
        raise InvalidModelError(f"it is damaged, or is not {ANY_MODEL} ({error}).") from error
    if not graphs:
        raise InvalidModelError(f"its {len(content)} bytes hold no graph, so it is cut short or is not {ANY_MODEL}.")
    return model, raw_data


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _separate(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without one field, and that field's values."""
    rest, values = [], []
    for field, whole, value in fields(message):
        if field == number and value is not None:
            values.append(value)
        else:
            rest.append(whole)
    return b"".join(rest), values

"""A TFLite or Circle file as plain records, with every index checked."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opweave.errors import InvalidModelError, OpweaveError, printable, quoted
from opweave.frontends.flatbuffer import Allowance, Table, span
from opweave.frontends.tflite.buffers import Buffers
from opweave.frontends.tflite.tensors import Tensor, TensorReader, item, tflite_dtype
from opweave.ir.dtypes import FLOAT32

FORMATS = {b"TFL3": "TFLite", b"CIR0": "Circle"}
ENUMS = {
    "padding": ("SAME", "VALID"),
    "fused_activation_function": ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"),
    "comparison_direction": ("EQ", "NE", "GE", "GT", "LE", "LT"),
    "compare_type": ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"),
    "algorithm": ("DEFAULT", "PHILOX", "THREE_FRY"),
}
DTYPE_OPTIONS = ("idx_out_type", "key_dtype", "out_type", "output_type", "value_dtype")


@dataclass(frozen=True)
class Operator:
    domain: str  # "builtin", "circle" or "custom".
    name: str
    inputs: tuple[int | None, ...]  # None for one that is left out.
    outputs: tuple[int | None, ...]
    intermediates: tuple[int | None, ...]
    options: Mapping[str, Any]
    custom_options: memoryview


@dataclass(frozen=True)
class Subgraph:
    tensors: Sequence[Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: Sequence[Operator]
    is_channels_first: bool  # Early Circle files could say so.


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: Mapping[str, int]  # From a key to a tensor.
    outputs: Mapping[str, int]


@dataclass(frozen=True)
class ModelFile:
    format: str
    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, Signature]


@functools.cache
def schema() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("schema.json").read_bytes())


def parse_file(content: memoryview) -> ModelFile:
    root, source_format = Table(content, allowance=Allowance(len(content))), FORMATS[bytes(content[4:8])]
    codes, buffers = list(map(_operator_name, root.tables(1, "operator code"))), Buffers(root.tables(4, "buffer"))
    is_circle, has_flex = source_format == "Circle", any(name.startswith("Flex") for _, name in codes)
    subgraphs = []
    for table in root.tables(2, "subgraph"):
        try:
            tensors = TensorReader(table, buffers, is_circle=is_circle, has_flex=has_flex).read_all()
            subgraphs.append(_subgraph(table, codes, tensors, is_circle=is_circle))
        except OpweaveError as error:
            raise type(error)(f"{table.what}: {error}") from None
    if not subgraphs:
        raise InvalidModelError("it has no subgraph.")
    signatures = {each.string(2): _signature(each, subgraphs) for each in root.tables(7, "signature")}
    return ModelFile(source_format, subgraphs, signatures)


def _subgraph(table: Table, codes: Sequence[tuple[str, str]], tensors: list[Tensor], *, is_circle: bool) -> Subgraph:
    operators = [_operator(each, codes, tensors) for each in table.tables(3, "operator")]
    inputs, outputs = (tuple(item(tensors, at, "tensor") for at in table.integers(slot)) for slot in (1, 2))
    for operator in operators:
        # LiteRT makes its results floats, whatever a converter has declared.
        for at in operator.outputs if operator.name == "TFLite_Detection_PostProcess" else ():
            if at is not None:
                tensors[at] = replace(tensors[at], dtype=FLOAT32, encoding=None)
    return Subgraph(tensors, inputs, outputs, operators, is_circle and table.scalar(5, "int8") == 1)


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    def entries(slot: int) -> dict[str, int]:
        tensors, listed = subgraphs[index].tensors, table.tables(slot, "signature entry")
        return {entry.string(0): item(tensors, entry.scalar(1, "uint32"), "tensor") for entry in listed}

    try:
        index = item(subgraphs, table.scalar(4, "uint32"), "subgraph")
        return Signature(index, entries(0), entries(1))
    except InvalidModelError as error:
        raise InvalidModelError(f"signature {quoted(table.string(2))}: {error}") from None


def _operator(table: Table, codes: Sequence[tuple[str, str]], tensors: Sequence[Tensor]) -> Operator:
    domain = name = ""
    try:
        domain, name = codes[item(codes, table.scalar(0, "uint32"), "operator code")]
        inputs, outputs, intermediates = (
            tuple(None if at == -1 else item(tensors, at, "tensor") for at in table.integers(slot))
            for slot in (1, 2, 8)
        )
        options = _options(table, "BuiltinOptions", 3) | _options(table, "BuiltinOptions2", 11)
        offset, size = table.scalar(9, "uint64"), table.scalar(10, "uint64")
        custom = span(table.content, offset, size, "its options") if offset > 1 else table.bytes(5)
        table.spend(len(name) + len(custom))
    except OpweaveError as error:
        raise type(error)(f"{table.what}{f' ({printable(name)})' * bool(name)}: {error}") from None
    return Operator(domain, name, inputs, outputs, intermediates, options, custom)


def _operator_name(code: Table) -> tuple[str, str]:
    """Its domain and its name."""
    # Old files have only the one-byte field. Circle's own codes are negative, and stored as bytes by some writers.
    old, new = code.scalar(0, "int8"), code.scalar(3, "int32")
    number = new if new < 0 else old if old < 0 else max(old, new)
    name = schema()["operators"].get(str(number), f"with code {number}")
    return ("custom", code.string(1)) if name == "CUSTOM" else ("circle" if number < 0 else "builtin", name)


def _options(operator: Table, union: str, slot: int) -> dict[str, Any]:
    table = operator.table(slot + 1)
    fields = schema()[union].get(str(operator.scalar(slot, "uint8")), {})
    return {name: _option(table, name, *field) for name, field in fields.items()} if table else {}


def _option(table: Table, name: str, slot: int, kind: str, default: Any) -> Any:
    if kind == "string":
        return table.string(slot)
    if kind.endswith("[]"):
        return tuple(table.vector(slot, kind[:-2]).tolist()) if table.has(slot) else None
    value = table.scalar(slot, kind, default)
    if name in ENUMS and not 0 <= value < len(ENUMS[name]):
        raise InvalidModelError(f"{name} is {value}, but it must be from 0 to {len(ENUMS[name]) - 1}.")
    return ENUMS[name][value] if name in ENUMS else tflite_dtype(value) if name in DTYPE_OPTIONS else value

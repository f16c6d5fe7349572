"""Lookup tables. Each is two variables, its keys and its values, and one that was never written has no entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.tensorflow import vocabularies
from opweave.frontends.tensorflow.blocks import Binding, Handle
from opweave.frontends.tensorflow.lowering import Lowering, flag_of
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.operators.variables import declared, resource_name
from opweave.frontends.tensorflow.resources import Table
from opweave.frontends.tensorflow.signatures import NodeContext, lowers, refuse, tf_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import INT32, INT64, STRING, Array, DType, dtype_name
from opweave.ir.graph import Value
from opweave.ops import checks, dictionaries
from opweave.ops.dictionaries import Entries

refuse("GenerateVocabRemapping", because="it reads files that the graph names")


@dataclass(frozen=True)
class _Kind:
    is_mutable: bool
    key_shape: tuple[int, ...]
    value_shape: tuple[int, ...]
    reserved: tuple[Array, ...]  # The keys with which a dense table marks its empty and deleted buckets.


def _reserved_keys(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> tuple[Array, ...]:
    node.check_input_count()
    if not all(isinstance(each, str) and each in lowering.constants for each in inputs):
        raise UnsupportedError("its empty and deleted keys must be constants.")
    keys = tuple(lowering.constants[str(each)] for each in inputs)
    if any(key.ndim > 1 or key.shape != keys[0].shape or key.dtype != node["key_dtype"] for key in keys):
        raise InvalidModelError("its empty and deleted keys must be scalars or vectors of one size, of its key_dtype.")
    if len(keys) == 2 and np.array_equal(*keys):
        raise InvalidModelError("its empty and deleted keys are equal, but they must differ.")
    return keys


@lowers("HashTable", "HashTableV2", "AnonymousHashTable")
@lowers("MutableHashTable", "MutableHashTableV2", "AnonymousMutableHashTable")
@lowers("MutableHashTableOfTensors", "MutableHashTableOfTensorsV2", "AnonymousMutableHashTableOfTensors")
@lowers("MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousMutableDenseHashTable")
def table(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    is_anonymous, reserved = node.op.startswith("Anonymous"), _reserved_keys(lowering, node, inputs)
    name = resource_name(lowering, node, *([b""] if is_anonymous else [node["shared_name"], node["container"]]))
    value_shape = node["value_shape"] if node.defines("value_shape") else ()
    if value_shape is None or None in value_shape or len(value_shape) > 1:
        raise InvalidModelError("its value_shape must be that of a scalar, or of a vector of known size.")
    if node["key_dtype"] not in (INT32, INT64, STRING):
        raise InvalidModelError(f"its keys are of type {node['key_dtype']}, but they must be int32, int64 or string.")
    kind = _Kind("Mutable" in node.op, reserved[0].shape if reserved else (), value_shape, reserved)
    handle = Handle((f"{name}/keys", f"{name}/values"))
    lowering.notes[_Kind, handle.variables[0]] = kind
    for part, dtype, shape in zip(handle.variables, ("key_dtype", "value_dtype"), (kind.key_shape, value_shape)):
        declared(lowering, part, node[dtype], (None, *shape), is_reference=False)
        if is_anonymous and lowering.path_of(node) != node.name:  # Each call of its function makes a new one.
            lowering.block.latest[part] = lowering.constant(np.empty((0, *shape), node[dtype]))
            lowering.block.latest[flag_of(part)] = lowering.constant(False)
    return [handle]


def _kind_of(table: Table, node: NodeContext) -> _Kind:
    kind: _Kind = node.notes[_Kind, table.keys.name]
    return kind


def _held(table: Table) -> Entries:
    keys, values = table.keys.held, table.values.held
    return Entries(keys, ops.require_shape(values, (keys.shape[0], *values.shape[1:]), "the table's values"))


def _store(table: Table, entries: Entries) -> None:
    table.keys.write(entries.keys)
    table.values.write(entries.values)


def _of_type(x: Value, dtype: DType, name: str) -> Value:
    if x.dtype != dtype:
        raise InvalidModelError(f"it is given {x.type} for {name}, but the table's are {dtype_name(dtype)}.")
    return x


def _is_reserved(keys: Value, kind: _Kind) -> Value:
    reserved = keys.graph.constant(np.stack(kind.reserved))
    return dictionaries.find(keys, reserved) >= 0


def _flat_keys(table: Table, kind: _Kind, keys: Value) -> tuple[Value, Shape]:
    """One key for each index of the first axis, and the shape that this axis stands for."""
    batch = keys.shape[: max(keys.rank - len(kind.key_shape), 0)]
    keys = ops.require_shape(_of_type(keys, table.keys.held.dtype, "keys"), (*batch, *kind.key_shape), "the keys")
    keys = ops.reshape(keys, (dims.product(batch), *kind.key_shape))
    if kind.reserved:
        is_allowed = ~ops.reduce_max(_is_reserved(keys, kind))
        checks.require_when_reached(is_allowed, "a key is the table's empty or deleted key, but none may be.")
    return keys, batch


def _flat_entries(table: Table, kind: _Kind, keys: Value, values: Value) -> Entries:
    keys, batch = _flat_keys(table, kind, keys)
    values = _of_type(values, table.values.held.dtype, "values")
    values = ops.require_shape(values, (*batch, *kind.value_shape), "the values")
    return Entries(keys, ops.reshape(values, (keys.shape[0], *kind.value_shape)))


def _mutable(table: Table, node: NodeContext) -> _Kind:
    if not (kind := _kind_of(table, node)).is_mutable:
        raise InvalidModelError("it changes a HashTable, which can only be initialised.")
    return kind


def _require_initialised(table: Table, kind: _Kind) -> None:
    if not kind.is_mutable:
        message = "the table is not initialised. Run its initialiser as a target, or load a saved state."
        checks.require_when_reached(table.keys.is_initialised, message)


@tf_op("LookupTableFind", "LookupTableFindV2")
def find(table: Table, keys: Value, default: Value, *, node: NodeContext) -> Value:
    kind = _kind_of(table, node)
    _require_initialised(table, kind)
    (keys, batch), default = _flat_keys(table, kind, keys), _of_type(default, table.values.held.dtype, "values")
    if default.rank == len(kind.value_shape):
        default = ops.require_shape(default, kind.value_shape, "the default")
    else:
        default = ops.require_shape(default, (*batch, *kind.value_shape), "the default")
        default = ops.reshape(default, (keys.shape[0], *kind.value_shape))
        if kind.reserved or not kind.is_mutable:  # These kinds accept one for each key, but use only the first.
            default = ops.narrow(dictionaries.with_blank(default), 0, 0, 1)
    return ops.reshape(dictionaries.look_up(_held(table), keys, default), (*batch, *kind.value_shape))


@tf_op("LookupTableSize", "LookupTableSizeV2")
def size(table: Table, *, node: NodeContext) -> Value:
    return node.graph.from_dims(table.keys.held.shape[0])


@tf_op("LookupTableExport", "LookupTableExportV2")
def export(table: Table, *, Tkeys: DType, Tvalues: DType, node: NodeContext) -> Sequence[Value]:
    """A dense table gives a row for each entry, and none for the empty buckets that TensorFlow's has."""
    kind = _kind_of(table, node)
    _require_initialised(table, kind)
    keys, values = _of_type(table.keys.held, Tkeys, "keys"), _of_type(table.values.held, Tvalues, "values")
    return [ops.unsqueeze(each, [1]) if kind.reserved and each.rank == 1 else each for each in (keys, values)]


@tf_op("LookupTableInsert", "LookupTableInsertV2", updates=True)
def insert(table: Table, keys: Value, values: Value, *, node: NodeContext) -> None:
    new = _flat_entries(table, _mutable(table, node), keys, values)
    _store(table, dictionaries.updated(_held(table), new))


@tf_op("LookupTableRemoveV2", updates=True)
def remove(table: Table, keys: Value, *, node: NodeContext) -> None:
    keys, _ = _flat_keys(table, _mutable(table, node), keys)
    _store(table, dictionaries.without(_held(table), keys))


def _initialise(table: Table, kind: _Kind, keys: Value, values: Value) -> None:
    """It may be done again, with the same entries."""
    if kind.is_mutable:
        raise InvalidModelError("it initialises a mutable table, which takes only inserts and imports.")
    keys.graph.require(dims.less(0, keys.size), "it is given no keys, but a HashTable needs at least one.")
    old = _held(table)
    entries, clashes = dictionaries.distinct(dictionaries.joined(old, _flat_entries(table, kind, keys, values)))
    is_same = ~table.keys.is_initialised | ops.equal(keys.graph.from_dims(entries.keys.size), old.keys.size)
    message = "a key has two different values, or the table was already initialised with other entries."
    checks.require_when_reached(is_same & ~clashes, message)
    _store(table, entries)


@tf_op("InitializeTable", "InitializeTableV2", updates=True)
def initialise(table: Table, keys: Value, values: Value, *, node: NodeContext) -> None:
    _initialise(table, _kind_of(table, node), ops.require_shape(keys, (keys.size,), "the keys"), values)


@tf_op("LookupTableImport", "LookupTableImportV2", updates=True)
def import_entries(table: Table, keys: Value, values: Value, *, node: NodeContext) -> None:
    kind = _kind_of(table, node)
    if not kind.is_mutable:
        _initialise(table, kind, keys, values)
    elif not kind.reserved:
        _store(table, dictionaries.distinct(_flat_entries(table, kind, keys, values))[0])
    else:
        count = keys.shape[0] if keys.rank else 1
        buckets = []
        for given, held, name in zip((keys, values), _held(table), ("keys", "values")):
            row = kind.key_shape if name == "keys" else kind.value_shape
            given = ops.require_shape(_of_type(given, held.dtype, name), (count, math.prod(row)), f"the {name}")
            buckets.append(ops.reshape(given, (count, *row)))
        _store(table, dictionaries.only(Entries(*buckets), ~_is_reserved(buckets[0], kind)))


@tf_op("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", updates=True)
def initialise_from_file(
    table: Table,
    filename: Value,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: bytes,
    offset: int,
    node: NodeContext,
) -> None:
    kind = _kind_of(table, node)
    if len(delimiter) != 1 or filename.rank:
        raise InvalidModelError("it needs a delimiter of one character, and one name of a file.")
    lines = vocabularies.lines_of(node.files.offered(ops.static(filename).item()), vocab_size)
    keys, values = (
        node.graph.constant(vocabularies.column_of(lines, index, each.held.dtype, delimiter, offset))
        for index, each in zip((key_index, value_index), table)
    )
    _initialise(table, kind, keys, values)

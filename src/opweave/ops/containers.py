"""Sequences, optionals and maps. What can be seen through while building costs nothing in a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.containers import Content, ItemType, MapType, OptionalType, SequenceType
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64, INTEGERS, dtype_name
from opweave.ir.graph import Graph, Value, apply, graph_of
from opweave.ir.primitive import check
from opweave.ir.prims import containers as prims
from opweave.ir.prims.movement import Broadcast
from opweave.ir.types import as_content, opened
from opweave.ops import checks

MAX_UNROLLED_ITEMS = 256  # A longer split stays one node, to keep loading quick.
MAX_EDITED_ITEMS = 1024  # Each edit lists all the items again, so a longer sequence is edited in the run.

C = TypeVar("C", SequenceType, MapType)


def _typed(value: Value, kind: type[C]) -> C:
    if not isinstance(value.type, kind):
        wanted = "sequence" if kind is SequenceType else "map"
        raise InvalidModelError(f"a {wanted} is needed here, but the value is of type {value.type}.")
    return value.type


def _known_items(sequence: Value) -> list[Value] | None:
    _typed(sequence, SequenceType)
    if isinstance(sequence.op, prims.SplitEvenly):
        count = ops.to_dim(length(sequence))
        if isinstance(count, int) and count <= MAX_UNROLLED_ITEMS:
            return [item_at(sequence.graph, sequence, at) for at in range(count)]
    return list(sequence.operands) if isinstance(sequence.op, prims.MakeSequence) else None


def _editable_items(sequence: Value) -> list[Value] | None:
    return _known_items(sequence) if len(sequence.operands) <= MAX_EDITED_ITEMS else None


def _check_one_dtype(*contents: Content | None) -> None:
    for each in contents:
        check(isinstance(each, ItemType | None), f"an item is a {each}, but only tensors can be put in a sequence.")
    known = [each.dtype for each in contents if isinstance(each, ItemType) and each.dtype is not None]
    if len(names := list(dict.fromkeys(map(dtype_name, known)))) > 1:
        raise InvalidModelError(prims.MIXED_DTYPES.format(*names))


def _from_start(graph: Graph, position: Dim, count: Dim, most: Dim) -> Dim:
    fits = dims.at_most(-count, position) * dims.at_most(position, most)
    graph.require(fits, prims.bad_position("{0}", "{1}", "{2}"), position, count, most)
    return position + dims.less(position, 0) * count


def make_sequence(graph: Graph, items: Sequence[Value]) -> Value:
    _check_one_dtype(*(as_content(item.type) for item in items))
    return graph.emit(prims.MakeSequence(), *items)[0]


def length(sequence: Value) -> Value:
    if isinstance(op := sequence.op, prims.SplitEvenly):
        step = 1 if op.length is None else op.length
        return sequence.graph.from_dims(dims.ceil_div(sequence.operands[0].shape[op.axis], step))
    if isinstance(op, prims.SplitBySizes):
        return sequence.graph.from_dims(sequence.operands[1].size)
    if (items := _known_items(sequence)) is not None:
        return sequence.graph.from_dims(len(items))
    return apply(prims.CountItems(), sequence)


def item_at(graph: Graph, sequence: Value, position: Dim) -> Value:
    """A negative position counts from the end, here and below."""
    if not isinstance(op := sequence.op, prims.SplitEvenly):
        if (items := _known_items(sequence)) is not None and isinstance(position, int):
            _from_start(graph, position, len(items), len(items) - 1)
            return items[position]
        return graph.emit(prims.ItemAt(*opened(_typed(sequence, SequenceType).item), position), sequence)[0]
    x, count = graph.adopt(sequence.operands[0]), ops.to_dim(length(sequence))
    at = _from_start(graph, position, count, count - 1)
    if op.length is None:
        return ops.squeeze(ops.narrow(x, op.axis, at, 1), [op.axis])
    size = 1 if op.length == 1 else dims.minimum(op.length, x.shape[op.axis] - at * op.length)
    return ops.narrow(x, op.axis, at * op.length, size)


def insert(sequence: Value, item: Value, position: Dim | None = None) -> Value:
    graph = graph_of(sequence, item)
    _check_one_dtype(_typed(sequence, SequenceType).item, as_content(item.type))
    if (items := _editable_items(sequence)) is None or not isinstance(position, int | None):
        return apply(prims.InsertItem(position), sequence, item)
    position = len(items) if position is None else position
    _from_start(graph, position, len(items), len(items))
    items.insert(position, item)
    return make_sequence(graph, items)


def erase(sequence: Value, position: Dim) -> Value:
    if (items := _editable_items(sequence)) is None or not isinstance(position, int):
        return apply(prims.EraseItem(position), sequence)
    _from_start(sequence.graph, position, len(items), len(items) - 1)
    del items[position]
    return make_sequence(sequence.graph, items)


def split_evenly(x: Value, axis: int, size: Dim | None) -> Value:
    """Parts of `size` slices, the last perhaps fewer; with no size, single slices without the axis."""
    axis = ops.normalize_axis(axis, x.rank)
    if size is not None:
        x.graph.require(dims.less(0, size), "each part is to have {} slices, but it needs at least 1.", size)
    return apply(prims.SplitEvenly(axis, size), x)


def split_by_sizes(x: Value, axis: int, sizes: Value) -> Value:
    graph, axis = graph_of(x, sizes), ops.normalize_axis(axis, x.rank)
    if isinstance(sizes.size, int):
        return make_sequence(graph, ops.split(x, axis, ops.to_dims(sizes)))
    message = f"the sizes of the parts add up to {{}}, but they must add up to axis {axis} of shape {{}}."
    same = sizes.operands[0] if isinstance(sizes.op, Broadcast) else sizes
    if same.constant is not None and same.size == 1 and isinstance(size := ops.to_dim(same), int) and size > 0:
        graph.require(dims.equal(size * sizes.size, x.shape[axis]), message, size * sizes.size, x.shape)
        return split_evenly(x, axis, size)
    check(sizes.dtype in INTEGERS, f"the sizes are {sizes.type}, but they must be integers.")
    sizes = ops.cast(sizes, INT64)
    checks.require_within(sizes, x.shape[axis], "the size of a part")
    total = ops.to_dim(ops.reduce_sum(sizes))
    graph.require(dims.equal(total, x.shape[axis]), message, total, x.shape)
    return apply(prims.SplitBySizes(axis), x, sizes)


def join(sequence: Value, axis: int, *, on_new_axis: bool) -> Value:
    if isinstance(op := sequence.op, prims.SplitEvenly) and op.length is None:
        return _join_rows(ops.move_axis(sequence.operands[0], op.axis, 0), axis, on_new_axis=on_new_axis)
    if isinstance(op, prims.SplitBySizes) and not on_new_axis:
        whole, sizes = sequence.operands
        if ops.normalize_axis(axis, whole.rank) == op.axis:
            _require_items(sequence.graph, sizes.size, axis)
            return whole
    if items := _known_items(sequence):
        return ops.stack(items, axis) if on_new_axis else ops.concat(items, axis)
    item = _typed(sequence, SequenceType).item
    if isinstance(item, ItemType) and item.shape is not None:
        axis = ops.normalize_axis(axis, len(item.shape) + on_new_axis)
        item = ItemType(item.dtype, (*item.shape[:axis], None, *item.shape[axis + (not on_new_axis) :]))
    check(isinstance(item, ItemType | None), f"a {sequence.type} cannot be joined: its items must be tensors.")
    return apply(prims.JoinItems(*opened(item), axis, on_new_axis), sequence)


def _require_items(graph: Graph, count: Dim, axis: int) -> None:
    graph.require(dims.less(0, count), f"an empty sequence cannot be joined on axis {axis}.")


def _join_rows(rows: Value, axis: int, *, on_new_axis: bool) -> Value:
    axis = ops.normalize_axis(axis, rows.rank - 1 + on_new_axis)
    _require_items(rows.graph, rows.shape[0], axis)
    rows = ops.move_axis(rows, 0, axis)
    if on_new_axis:
        return rows
    return ops.reshape(rows, (*rows.shape[:axis], dims.product(rows.shape[axis : axis + 2]), *rows.shape[axis + 2 :]))


def make_optional(graph: Graph, content: Value | Content | None) -> Value:
    """Given only a type, an empty one."""
    if isinstance(content, Value):
        return graph.emit(prims.MakeOptional(as_content(content.type)), content)[0]
    return graph.emit(prims.MakeOptional(content))[0]


def is_present(value: Value) -> Value:
    """What is not an optional always is."""
    if isinstance(value.op, prims.MakeOptional):
        return value.graph.constant(bool(value.operands))
    return apply(prims.IsPresent(), value) if isinstance(value.type, OptionalType) else value.graph.constant(True)


def unwrap(value: Value) -> Value:
    if isinstance(value.op, prims.MakeOptional) and value.operands:
        return value.operands[0]
    return apply(prims.Unwrap(*opened(value.type.content)), value) if isinstance(value.type, OptionalType) else value


def rows_as_maps(keys: Value, rows: Value) -> Value:
    return apply(prims.RowsAsMaps(), keys, ops.require_shape(rows, (rows.shape[0], keys.size), "the input"))


def sorted_keys(mapping: Value) -> Value:
    return apply(prims.SortedKeys(*opened(ItemType(_typed(mapping, MapType).key, (None,)))), mapping)


def values_at(mapping: Value, keys: Value) -> Value:
    """Zero or the empty string for a key that the map lacks."""
    declared = _typed(mapping, MapType)
    check(declared.key == keys.dtype, f"the keys are {dtype_name(keys.dtype)}, but the value is a {declared}.")
    return apply(prims.ValuesAtKeys(declared.value), mapping, keys)

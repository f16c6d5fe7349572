"""The tensor arrays and stacks of TensorFlow 1. A handle is the object itself, and a flow only orders nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from opweave import ops
from opweave.frontends.tensorflow.operators.array_inputs import with_axes, with_rows
from opweave.frontends.tensorflow.operators.lists import element, partial_shape
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.frontends.tensorflow.tensors import DataType, DeclaredShape
from opweave.ir import arrays
from opweave.ir.containers import ANYTHING, Content, ItemType, ObjectType, covering
from opweave.ir.dtypes import FLOAT32, INT32, INT64, STRING, DType
from opweave.ir.graph import Graph, Value
from opweave.ir.prims.objects import known_sizes
from opweave.ir.types import as_content
from opweave.ops.objects import call_host, narrower, unboxed


def _versions(name: str, *others: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    names = (name, f"{name}V2", *[f"{name}V3"] * name.startswith("TensorArray"), *others)
    return tf_op(*names, has_effect=True, is_transient=True)


def _call(
    function: Callable[..., Any], operands: Sequence[Value], results: Sequence[Content], *settings: Any
) -> tuple[Value, ...]:
    return call_host(operands[0].graph, function, operands, results, *settings, has_effect=True)


@dataclass
class _Writes:
    """What has been translated so far of the writes to one array or stack. It gives reads their types."""

    held: Content | None = None
    graphs: WeakSet[Graph] = field(default_factory=WeakSet)
    roots: WeakSet[Graph] = field(default_factory=WeakSet)


def _outwards(graph: Graph | None) -> Iterator[Graph]:
    while graph is not None:
        yield graph
        graph = graph.parent


def _label(handle: Value) -> str:
    return handle.type.label if isinstance(handle.type, ObjectType) else ""


def _note(node: NodeContext, handle: Value, item: Content) -> None:
    writes = node.notes.setdefault((_Writes, _label(handle)), _Writes())
    writes.held = covering(writes.held, item)
    writes.graphs.add(node.graph)
    writes.roots.add([*_outwards(node.graph)][-1])


def _item_type(node: NodeContext, handle: Value, dtype: DType | None, wanted: DeclaredShape = None) -> Content:
    declared = ItemType(dtype, wanted)
    if isinstance(handle.type, ObjectType) and handle.type.contents and dtype is not None:
        declared = _as_item(narrower(handle.type.contents[0], declared))
    writes, around = node.notes.get((_Writes, _label(handle))), list(_outwards(node.graph))
    # Writes that were translated for another plan may have other types in the next run.
    if writes is None or not _label(handle) or around[-1] not in writes.roots:
        return declared
    held = writes.held
    if len(around) > 1 and not writes.graphs.isdisjoint(around):  # A later node of this loop may write other sizes.
        held = ItemType(dtype, held.shape and (None,) * len(held.shape)) if isinstance(held, ItemType) else None
    return narrower(held, declared)


def _as_item(content: Content) -> ItemType:
    return content if isinstance(content, ItemType) else ANYTHING


def _stack_type(item: Content, dtype: DType | None, count: int | None) -> ItemType:
    shape = () if isinstance(item, ObjectType) else _as_item(item).shape
    return ItemType(STRING if dtype is None else dtype, None if shape is None else (count, *shape))


def _with_flow(node: NodeContext, handle: Value) -> list[Value]:
    return [handle, node.graph.constant(0, FLOAT32)][: node.definition.output_count]


@_versions("TensorArray")
def new_array(
    size: Value,
    *,
    dtype: DataType,
    element_shape: DeclaredShape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool = False,
    node: NodeContext,
) -> list[Value]:
    kind = ObjectType(arrays.ARRAY, (ItemType(element(dtype), element_shape),), node.name)
    settings = element(dtype), partial_shape(element_shape), dynamic_size, clear_after_read, identical_element_shapes
    return _with_flow(node, *_call(arrays.new_array, [with_axes(size, "size", 0)], [kind], node.name, *settings))


@_versions("TensorArrayGrad", "TensorArrayGradWithShape")
def gradient(
    handle: Value, flow: Value, leading: Value | None = None, *, source: str, node: NodeContext
) -> list[Value]:
    """Without leading sizes its items have the types of the array's own, so the two share a label."""
    kind = handle.type if leading is None and isinstance(handle.type, ObjectType) else ObjectType(arrays.ARRAY)
    leading = node.graph.constant([], INT32) if leading is None else with_axes(leading, "shape_to_prepend", 1)
    return _with_flow(node, *_call(arrays.gradient_array, [handle, leading], [kind], source, kind.label))


@_versions("TensorArrayWrite")
def write(handle: Value, index: Value, value: Value, flow: Value, *, T: DataType, node: NodeContext) -> Value:
    _note(node, handle, _content(value := unboxed(value), T))
    _call(arrays.write, [handle, with_axes(index, "index", 0), value], [], element(T))
    return flow


def _content(item: Value, dtype: DataType) -> Content:
    return as_content(item.type) if element(dtype) is not None or isinstance(item.type, ObjectType) else ANYTHING


def _note_rows(node: NodeContext, handle: Value, rows: Value, dtype: DataType) -> None:
    shape = known_sizes(with_rows(rows, "value").shape[1:])
    _note(node, handle, ANYTHING if element(dtype) is None else ItemType(rows.dtype, shape))


@_versions("TensorArrayScatter")
def scatter(handle: Value, indices: Value, value: Value, flow: Value, *, T: DataType, node: NodeContext) -> Value:
    _note_rows(node, handle, value, T)
    _call(arrays.scatter, [handle, ops.require_shape(indices, value.shape[:1], "the indices"), value], [], element(T))
    return flow


@tf_op("TensorArrayUnpack", has_effect=True, is_transient=True)
def unpack(handle: Value, value: Value, flow: Value, *, T: DataType, node: NodeContext) -> Value:
    _note_rows(node, handle, value, T)
    _call(arrays.unstack, [handle, value], [], element(T))
    return flow


@_versions("TensorArraySplit")
def split(handle: Value, value: Value, lengths: Value, flow: Value, *, T: DataType, node: NodeContext) -> Value:
    _note(node, handle, ItemType(value.dtype, known_sizes((-1, *with_rows(value, "value").shape[1:]))))
    _call(arrays.split, [handle, value, with_axes(lengths, "lengths", 1)], [], element(T))
    return flow


@_versions("TensorArrayRead")
def read(handle: Value, index: Value, flow: Value, *, dtype: DataType, node: NodeContext) -> Sequence[Value]:
    item = _item_type(node, handle, element(dtype))
    return _call(arrays.read, [handle, with_axes(index, "index", 0)], [item], element(dtype))


@_versions("TensorArrayGather")
def gather(
    handle: Value, indices: Value, flow: Value, *, dtype: DataType, element_shape: DeclaredShape, node: NodeContext
) -> Sequence[Value]:
    [count] = known_sizes(with_axes(indices, "indices", 1).shape) or ()
    rows = _stack_type(_item_type(node, handle, element(dtype), element_shape), element(dtype), count)
    return _call(arrays.gather, [handle, indices], [rows], element(dtype), partial_shape(element_shape))


@tf_op("TensorArrayPack", has_effect=True, is_transient=True)
def pack(
    handle: Value, flow: Value, *, dtype: DataType, element_shape: DeclaredShape, node: NodeContext
) -> Sequence[Value]:
    rows = _stack_type(_item_type(node, handle, element(dtype), element_shape), element(dtype), None)
    return _call(arrays.stack, [handle], [rows], element(dtype), partial_shape(element_shape))


@_versions("TensorArrayConcat")
def concat(
    handle: Value, flow: Value, *, dtype: DataType, element_shape_except0: DeclaredShape, node: NodeContext
) -> Sequence[Value]:
    rest, held = element_shape_except0, element(dtype)
    shape = _as_item(_item_type(node, handle, held, None if rest is None else (None, *rest))).shape
    results = [ItemType(STRING if held is None else held, shape and (None, *shape[1:])), ItemType(INT64, (None,))]
    return _call(arrays.concatenate, [handle], results, held, partial_shape(rest))


@_versions("TensorArraySize")
def size(handle: Value, flow: Value) -> Sequence[Value]:
    return _call(arrays.size_of, [handle], [ItemType(INT32, ())])


@_versions("TensorArrayClose", "StackClose", "StackCloseV2")
def close(handle: Value) -> None:
    _call(arrays.close, [handle], [])


@_versions("Stack")
def new_stack(max_size: Value | None = None, *, elem_type: DataType, node: NodeContext) -> Sequence[Value]:
    limit = node.graph.constant(-1) if max_size is None else with_axes(max_size, "max_size", 0)
    kind = ObjectType(arrays.STACK, (ItemType(element(elem_type), None),), node.name)
    return _call(arrays.new_stack, [limit], [kind], node.name, element(elem_type))


@_versions("StackPush")
def push(handle: Value, elem: Value, *, T: DataType, node: NodeContext) -> Value:
    _note(node, handle, _content(elem := unboxed(elem), T))
    _call(arrays.push, [handle, elem], [], element(T))
    return elem


@_versions("StackPop")
def pop(handle: Value, *, elem_type: DataType, node: NodeContext) -> Sequence[Value]:
    return _call(arrays.pop, [handle], [_item_type(node, handle, element(elem_type))], element(elem_type))

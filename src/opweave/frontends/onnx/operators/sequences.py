"""Sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.declarations import check_maps
from opweave.frontends.onnx.signatures import NodeContext, onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.frontends.source import SourceGraph, TensorSpec, container_type
from opweave.ir import dims
from opweave.ir.containers import SequenceType
from opweave.ir.graph import Graph, Value
from opweave.ops import containers, control
from opweave.ops.containers import unwrap


@onnx_op("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1, node: NodeContext) -> Value:
    onnx_dtype(dtype)
    return containers.make_sequence(node.graph, [])


@onnx_op("SequenceConstruct", since=11)
def sequence_construct(first: Value, *others: Value) -> Value:
    return containers.make_sequence(first.graph, [first, *others])


@onnx_op("SequenceLength", since=11)
def sequence_length(sequence: Value) -> Value:
    return containers.length(unwrap(sequence))


@onnx_op("SequenceAt", since=11)
def sequence_at(sequence: Value, position: Value, *, node: NodeContext) -> Value:
    return containers.item_at(node.graph, unwrap(sequence), ops.to_dim(position))


@onnx_op("SequenceInsert", since=11)
def sequence_insert(sequence: Value, item: Value, position: Value | None = None) -> Value:
    return containers.insert(unwrap(sequence), item, None if position is None else ops.to_dim(position))


@onnx_op("SequenceErase", since=11)
def sequence_erase(sequence: Value, position: Value | None = None) -> Value:
    return containers.erase(unwrap(sequence), -1 if position is None else ops.to_dim(position))


@onnx_op("SplitToSequence", since=11)
def split_to_sequence(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True) -> Value:
    if split is None:
        return containers.split_evenly(x, axis, 1 if keepdims else None)
    if split.rank == 0:
        # The specification ignores keepdims here, but PyTorch exports unbind so, and ONNX Runtime drops the axis.
        size = ops.to_dim(split)
        return containers.split_evenly(x, axis, None if size == 1 and not keepdims else size)
    if split.rank > 1:
        raise InvalidModelError(f"split is {split.type}, but it must be a scalar or a vector.")
    return containers.split_by_sizes(x, axis, split)


@onnx_op("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: Value, *, axis: int, new_axis: bool = False) -> Value:
    return containers.join(unwrap(sequence), axis, on_new_axis=new_axis)


@onnx_op("SequenceMap", since=17)
def sequence_map(first: Value, *others: Value, body: SourceGraph, node: NodeContext) -> Sequence[Value]:
    count = ops.to_dim(containers.length(first))
    for other in others:
        if isinstance(other.type, SequenceType):
            length = ops.to_dim(containers.length(other))
            message = "sequences have {} and {} items, but they need as many each."
            node.graph.require(dims.equal(count, length), message, count, length)

    def step(graph: Graph, at: Value, made: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        position = ops.to_dim(at)
        items = [
            containers.item_at(graph, each, position) if isinstance(each.type, SequenceType) else each
            for each in (first, *others)
        ]
        return graph.constant(True), list(map(containers.insert, made, node.scope.call(body, graph, items))), []

    nothing = [containers.make_sequence(node.graph, [])] * len(body.outputs)
    return control.while_loop(node.graph.constant(True), count, nothing, step)


@onnx_op("Optional", since=15)
def optional(content: Value | None = None, *, type: TensorSpec | None = None, node: NodeContext) -> Value:
    if content is not None:
        return containers.make_optional(node.graph, content)
    if type is None:
        raise InvalidModelError("it needs an input or the attribute type, but has neither.")
    check_maps(type, "the type")
    return containers.make_optional(node.graph, container_type(type))


@onnx_op("OptionalHasElement", since=15)
def optional_has_element(value: Value | None = None, *, node: NodeContext) -> Value:
    return node.graph.constant(False) if value is None else containers.is_present(value)


onnx_op("OptionalGetElement", since=15)(unwrap)

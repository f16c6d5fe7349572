"""Tensor arrays whose flow is a list of their items; `flows.py` finds them. Their handles are dummies."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.frontends.tensorflow.flows import AS_LIST
from opweave.frontends.tensorflow.operators.array_inputs import with_axes, with_rows
from opweave.frontends.tensorflow.operators.lists import element, partial_shape
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.frontends.tensorflow.tensors import DataType, DeclaredShape
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import lists
from opweave.ops.objects import unboxed


@tf_op(AS_LIST + "TensorArrayV3")
def new_array(size: Value, *, dtype: DataType, element_shape: DeclaredShape) -> list[Value]:
    graph, length = size.graph, ops.to_dim(with_axes(size, "size", 0))
    return [graph.constant(False), lists.reserved(graph, element(dtype), partial_shape(element_shape), length)]


@tf_op(AS_LIST + "TensorArrayWriteV3", updates=True)
def write(handle: Value, index: Value, value: Value, flow: Value, *, T: DataType, dynamic_size: bool) -> Value:
    return lists.with_item(flow, with_axes(index, "index", 0), unboxed(value), element(T), may_grow=dynamic_size)


@tf_op(AS_LIST + "TensorArrayScatterV3", updates=True)
def scatter(handle: Value, indices: Value, value: Value, flow: Value, *, T: DataType, dynamic_size: bool) -> Value:
    return lists.scattered(flow, indices, with_rows(value, "value"), element(T), may_grow=dynamic_size)


@tf_op(AS_LIST + "TensorArrayReadV3")
def read(handle: Value, index: Value, flow: Value, *, dtype: DataType) -> Value:
    return lists.item_at(flow, with_axes(index, "index", 0), element(dtype), None)


@tf_op(AS_LIST + "TensorArrayGatherV3")
def gather(handle: Value, indices: Value, flow: Value, *, dtype: DataType, element_shape: DeclaredShape) -> Value:
    return lists.gathered(flow, with_axes(indices, "indices", 1), element(dtype), partial_shape(element_shape))


@tf_op(AS_LIST + "TensorArrayConcatV3")
def concat(handle: Value, flow: Value, *, dtype: DataType, element_shape_except0: DeclaredShape) -> Sequence[Value]:
    rest = partial_shape(element_shape_except0)
    wanted = None if rest is None else (-1, *rest)
    return lists.concatenated(flow, element(dtype), wanted, flow.graph.constant([], INT64))


@tf_op(AS_LIST + "TensorArraySizeV3")
def size(handle: Value, flow: Value) -> Value:
    return lists.length(flow)

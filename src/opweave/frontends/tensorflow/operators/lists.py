"""Tensor lists and optionals, which TensorFlow holds in tensors of type variant."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in, with_axes, with_rows
from opweave.frontends.tensorflow.signatures import NodeContext, for_variants, tf_op
from opweave.frontends.tensorflow.tensors import DataType, DeclaredShape
from opweave.ir import dims
from opweave.ir.containers import ItemType
from opweave.ir.dims import Shape
from opweave.ir.dtypes import INT64, DType
from opweave.ir.graph import Value
from opweave.ops import checks, lists, objects, records


def element(dtype: DataType) -> DType | None:
    return None if isinstance(dtype, str) else dtype


def partial_shape(declared: DeclaredShape) -> Shape | None:
    return None if declared is None else tuple(-1 if size is None else size for size in declared)


def _shape(x: Value) -> Shape | None:
    """The scalar -1 is a shape of unknown rank."""
    if x.rank > 1:
        raise InvalidModelError(f"element_shape is {x.type}, but it must be a vector or the scalar -1.")
    sizes = ops.to_dims(x)
    for size in sizes:
        fits = dims.at_most(-1, size) if x.rank else dims.equal(size, -1)
        x.graph.require(fits, "element_shape has {}, but it must be the scalar -1, or sizes and -1s.", size)
    return sizes if x.rank else None


@tf_op("EmptyTensorList")
def empty(element_shape: Value, max_num_elements: Value, *, element_dtype: DataType) -> Value:
    limit = number_in(max_num_elements, "max_num_elements")
    return lists.empty(element_shape.graph, element(element_dtype), _shape(element_shape), limit)


@tf_op("TensorListReserve")
def reserve(element_shape: Value, num_elements: Value, *, element_dtype: DataType) -> Value:
    length = number_in(num_elements, "num_elements")
    return lists.reserved(element_shape.graph, element(element_dtype), _shape(element_shape), length)


@tf_op("TensorListFromTensor")
def from_tensor(tensor: Value, element_shape: Value, *, element_dtype: DataType) -> Value:
    return lists.from_rows(with_rows(tensor, "tensor"), element(element_dtype), _shape(element_shape))


@tf_op("TensorListSplit")
def split(tensor: Value, element_shape: Value, lengths: Value, *, element_dtype: DataType) -> Value:
    tensor, lengths = with_rows(tensor, "tensor"), with_axes(lengths, "lengths", 1)
    return lists.from_parts(tensor, lengths, element(element_dtype), _shape(element_shape))


@tf_op("TensorListScatter", "TensorListScatterV2")
def scatter(
    tensor: Value, indices: Value, element_shape: Value, num_elements: Value | None = None, *, element_dtype: DataType
) -> Value:
    graph, dtype, indices = tensor.graph, element(element_dtype), ops.reshape(indices, (indices.size,))
    count = -1 if num_elements is None else ops.to_dim(checks.single(num_elements, "num_elements"))
    graph.require(dims.at_most(-1, count), "num_elements is {}, but it must be at least -1.", count)
    needed = dims.maximum(ops.to_dim(ops.reduce_max(indices)) + 1, 0)
    blank = lists.reserved(graph, dtype, _shape(element_shape), dims.select(dims.equal(count, -1), needed, count))
    return lists.scattered(blank, indices, with_rows(tensor, "tensor"), dtype, may_grow=False)


@tf_op("TensorListScatterIntoExistingList", updates=True)
def scatter_into(handle: Value, tensor: Value, indices: Value, *, element_dtype: DataType) -> Value:
    return lists.scattered(handle, indices, with_rows(tensor, "tensor"), element(element_dtype))


# As an update it waits for what reads the old list, and can then be made in place.
@tf_op("TensorListSetItem", updates=True)
def set_item(
    handle: Value, index: Value, item: Value, *, element_dtype: DataType, resize_if_index_out_of_bounds: bool
) -> Value:
    index, item = checks.single(index, "index"), objects.unboxed(item)
    return lists.with_item(handle, index, item, element(element_dtype), may_grow=resize_if_index_out_of_bounds)


@tf_op("TensorListGetItem")
def get_item(handle: Value, index: Value, element_shape: Value, *, element_dtype: DataType) -> Value:
    return lists.item_at(handle, checks.single(index, "index"), element(element_dtype), _shape(element_shape))


@tf_op("TensorListPushBack")
def push_back(handle: Value, tensor: Value, *, element_dtype: DataType) -> Value:
    return lists.pushed(handle, objects.unboxed(tensor), element(element_dtype))


@tf_op("TensorListPushBackBatch")
def push_back_batch(handles: Value, tensor: Value, *, element_dtype: DataType) -> Value:
    return lists.pushed_to_each(objects.boxed(handles), with_rows(tensor, "tensor"), element(element_dtype))


@tf_op("TensorListPopBack")
def pop_back(handle: Value, element_shape: Value, *, element_dtype: DataType) -> Sequence[Value]:
    return lists.popped(handle, element(element_dtype), _shape(element_shape))


@tf_op("TensorListStack")
def stack(handle: Value, element_shape: Value, *, element_dtype: DataType, num_elements: int) -> Value:
    return lists.stacked(handle, element(element_dtype), _shape(element_shape), num_elements)


@tf_op("TensorListGather")
def gather(handle: Value, indices: Value, element_shape: Value, *, element_dtype: DataType) -> Value:
    indices = ops.reshape(indices, (indices.size,))
    return lists.gathered(handle, indices, element(element_dtype), _shape(element_shape))


@tf_op("TensorListConcat")
def concat(handle: Value, *, element_dtype: DataType, element_shape: DeclaredShape) -> Sequence[Value]:
    shape = partial_shape(element_shape)
    return lists.concatenated(
        handle, element(element_dtype), shape and (-1, *shape[1:]), handle.graph.constant([], INT64)
    )


@tf_op("TensorListConcatV2")
def concat_v2(handle: Value, element_shape: Value, leading_dims: Value, *, element_dtype: DataType) -> Sequence[Value]:
    leading = ops.reshape(leading_dims, (leading_dims.size,))
    return lists.concatenated(handle, element(element_dtype), _shape(element_shape), leading)


@tf_op("TensorListConcatLists")
def concat_lists(a: Value, b: Value, *, element_dtype: DataType) -> Value:
    return lists.chained(a, b, element(element_dtype))


@tf_op("TensorListLength")
def length(handle: Value) -> Value:
    return lists.length(handle)


@tf_op("TensorListElementShape")
def shape_of_items(handle: Value, *, shape_type: DType) -> Value:
    return lists.declared_shape(handle, shape_type)


@tf_op("TensorListResize")
def resize(handle: Value, size: Value) -> Value:
    return lists.resized(handle, ops.require_shape(size, (), "size"))


@for_variants("ZerosLike")
def zeros_like(x: Value) -> Value:
    return lists.zeros_like(x)


@for_variants("AddN")
def add_n(inputs: Sequence[Value]) -> Value:
    return functools.reduce(lists.added, inputs)


@tf_op("OptionalFromValue")
def optional_from_value(components: Sequence[Value], *, node: NodeContext) -> Value:
    return objects.optional(node.graph, components)


@tf_op("OptionalNone")
def optional_none(*, node: NodeContext) -> Value:
    return objects.optional(node.graph, None)


@tf_op("OptionalHasValue")
def optional_has_value(optional: Value) -> Value:
    return objects.has_components(optional)


@tf_op("OptionalGetValue")
def optional_get_value(
    optional: Value, *, output_types: Sequence[DataType], output_shapes: Sequence[DeclaredShape]
) -> Sequence[Value]:
    if len(output_types) != len(output_shapes):
        raise InvalidModelError(f"it has {len(output_types)} output_types, but {len(output_shapes)} output_shapes.")
    return objects.components_of(optional, list(map(ItemType, map(element, output_types), output_shapes)))


@tf_op("FakeParam")
def fake_param(*, dtype: DataType, shape: DeclaredShape, node: NodeContext) -> Value:
    """What a branch gives in place of a result that only the other computes. TensorFlow leaves it uninitialised."""
    if isinstance(dtype, str):
        return records.nothing(node.graph)
    return records.zeros(node.graph, dtype, tuple(size or 0 for size in shape or ()))

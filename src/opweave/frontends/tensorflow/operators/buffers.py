"""Operators that are about memory in TensorFlow. Here each gives the values that the memory would hold."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.blocks import Binding, Handle
from opweave.frontends.tensorflow.lowering import Lowering, flag_of
from opweave.frontends.tensorflow.nodes import Node, check_types
from opweave.frontends.tensorflow.operators.array_inputs import with_rows
from opweave.frontends.tensorflow.signatures import NodeContext, lowers, tf_op
from opweave.frontends.tensorflow.tensors import DeclaredShape
from opweave.frontends.translation import Scope
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import DType
from opweave.ir.graph import Value

ALIGNMENT = 64  # Bytes. Each field of a scoped allocator takes a multiple of this.


@tf_op("Snapshot", "DeepCopy", "GuaranteeConst", "Copy", "CopyHost", "DebugIdentityV2", "XlaSharding")
def copy(x: Value) -> Value:
    return x


def _known(shape: DeclaredShape) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise InvalidModelError("a shape among its attributes is open, but all its sizes must be known.")
    return tuple(size or 0 for size in shape)


@tf_op("ParallelConcat")
def parallel_concat(parts: list[Value], *, shape: DeclaredShape) -> Value:
    sizes = _known(shape)
    rows = [ops.require_shape(part, (1, *sizes[1:]), "a part") for part in parts]
    return ops.require_shape(ops.concat(rows, 0), sizes, "the result")


@lowers("_ParallelConcatStart")
def start_concat(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """A reference, because the graph reads this tensor itself once its rows have been written."""
    check_types(node)

    def blank(scope: Scope) -> list[Value]:
        if isinstance(node["dtype"], str):
            raise InvalidModelError(f"dtype is {node['dtype']}, but the rows must be tensors.")
        return [ops.broadcast_to(ops.zero(scope.graph, node["dtype"]), _known(node["shape"]))]

    slot = lowering.new_name(node.name)
    [lowering.block.latest[slot]] = lowering.add(node.source, [], node.outputs, blank)
    lowering.block.latest[flag_of(slot)] = lowering.constant(True)
    return [Handle((slot,), is_reference=True)]


@lowers("_ParallelConcatUpdate")
def write_row(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    if len(inputs) != 2:
        raise InvalidModelError(f"it has {len(inputs)} inputs, but it must have 2.")

    def written(scope: Scope, x: Value, row: Value) -> list[Value]:
        count, at = with_rows(x, "value").shape[0], node["loc"]
        scope.graph.require(dims.at_most(0, at) * dims.less(at, count), "loc is {}, but there are {} rows.", at, count)
        return [ops.scatter(x, [scope.graph.from_dims([at])], ops.require_shape(row, (1, *x.shape[1:]), "the update"))]

    results = lowering.add(node.source, [lowering.value(node.source, each) for each in inputs], node.outputs, written)
    if isinstance(inputs[0], Handle):
        lowering.block.latest[inputs[0].variables[0]] = results[0]
    return results


def _field_starts(shapes: Sequence[Shape], dtype: DType) -> list[Dim]:
    """In elements, and last where the fields end."""
    unit = ALIGNMENT // dtype.itemsize
    return [0, *itertools.accumulate(dims.ceil_div(dims.product(shape), unit) * unit for shape in shapes)]


@tf_op("_ScopedAllocator")
def allocate(*, shapes: Sequence[DeclaredShape], T: DType, node: NodeContext) -> Value:
    return ops.broadcast_to(ops.zero(node.graph, T), _field_starts(list(map(_known, shapes)), T)[-1:])


@tf_op("_ScopedAllocatorConcat")
def join_fields(backing: Value, fields: list[Value], *, shape: DeclaredShape, reshape: bool) -> Value:
    flat, starts = ops.reshape(backing, (backing.size,)), _field_starts([each.shape for each in fields], backing.dtype)
    parts = []
    for field, start, end in zip(fields, starts, [*starts[1:-1], backing.size]):
        parts += [ops.reshape(field, (field.size,)), ops.narrow(flat, 0, start + field.size, end - start - field.size)]
    return ops.reshape(ops.concat(parts, 0), _known(shape) if reshape else backing.shape)


@tf_op("_ScopedAllocatorSplit")
def split_fields(joined: Value, fields: list[Value]) -> list[Value]:
    """In TensorFlow the fields lie within `joined`, so they show what was done to it since they were made."""
    flat, starts = ops.reshape(joined, (joined.size,)), _field_starts([each.shape for each in fields], joined.dtype)
    return [ops.reshape(ops.narrow(flat, 0, start, each.size), each.shape) for each, start in zip(fields, starts)]

"""Constants, and operations that only move elements. Those called dynamic take their sizes as operands."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import printable
from opweave.frontends.stablehlo.signatures import Ints, NodeContext, custom_call, hlo_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import INT32, INT64, UINT64, Array
from opweave.ir.graph import Value
from opweave.ops import slicing


def _sizes(shape: Value, node: NodeContext) -> Shape:
    """Declared sizes are known sooner than those that an operand gives."""
    given = ops.to_sizes(shape)
    return tuple(
        size if fixed is None else fixed
        for size, fixed in zip(given, node.results[0].shape or [None] * len(given), strict=True)
    )


@hlo_op("constant")
def constant(*, value: Array, node: NodeContext) -> Value:
    if value.size > 1 and not any(value.strides):
        return ops.broadcast_to(node.graph.constant(value.flat[0], value.dtype), value.shape)
    return node.graph.constant(value)


@custom_call("AllocateBuffer")
def allocate(*, node: NodeContext) -> Value:
    """Its contents are left open."""
    return ops.broadcast_to(node.graph.constant(0, node.dtype), node.shape)


def _counting(shape: Shape, axis: int, node: NodeContext) -> Value:
    numbers = ops.cast(ops.iota(node.graph, shape[axis]), node.dtype)
    return ops.broadcast_to(ops.along_axis(numbers, axis, len(shape)), shape)


@hlo_op("iota")
def iota(*, iota_dimension: int, node: NodeContext) -> Value:
    return _counting(node.shape, iota_dimension, node)


@hlo_op("dynamic_iota")
def dynamic_iota(shape: Value, *, iota_dimension: int, node: NodeContext) -> Value:
    return _counting(_sizes(shape, node), iota_dimension, node)


@hlo_op("get_dimension_size")
def dimension_size(x: Value, *, dimension: int) -> Value:
    return ops.sizes_as(x.graph, x.shape[dimension], INT32)


def _spread(x: Value, axes: Ints, shape: Shape) -> Value:
    """Within a body of scalars, `x` is a whole tensor and stays one."""
    if not shape:
        return x
    x = ops.transpose(x, sorted(range(len(axes)), key=axes.__getitem__))
    return ops.broadcast_to(ops.unsqueeze(x, [axis for axis in range(len(shape)) if axis not in axes]), shape)


@hlo_op("broadcast_in_dim")
def broadcast_in_dim(x: Value, *, broadcast_dimensions: Ints, node: NodeContext) -> Value:
    return _spread(x, broadcast_dimensions, node.shape)


@hlo_op("dynamic_broadcast_in_dim", unused="known_expanding_dimensions known_nonexpanding_dimensions")
def dynamic_broadcast_in_dim(x: Value, shape: Value, *, broadcast_dimensions: Ints, node: NodeContext) -> Value:
    return _spread(x, broadcast_dimensions, _sizes(shape, node))


@hlo_op("broadcast")
def broadcast(x: Value, *, broadcast_sizes: Ints) -> Value:
    return ops.broadcast_to(x, (*broadcast_sizes, *x.shape))


@hlo_op("reshape")
def reshape(x: Value, *, node: NodeContext) -> Value:
    return ops.reshape(x, node.shape)


@hlo_op("dynamic_reshape")
def dynamic_reshape(x: Value, shape: Value, *, node: NodeContext) -> Value:
    return ops.reshape(x, _sizes(shape, node))


@hlo_op("transpose")
def transpose(x: Value, *, permutation: Ints) -> Value:
    return ops.transpose(x, permutation)


@hlo_op("reverse")
def reverse(x: Value, *, dimensions: Ints) -> Value:
    for axis in dimensions:
        x = ops.flip(x, axis)
    return x


@hlo_op("concatenate")
def concatenate(*parts: Value, dimension: int) -> Value:
    return ops.concat(parts, dimension)


def _sliced(x: Value, starts: Shape, limits: Shape, strides: Shape) -> Value:
    for axis, (start, limit, stride) in enumerate(zip(starts, limits, strides, strict=True)):
        x = ops.slice_axis(ops.narrow(x, axis, start, limit - start), axis, 0, limit - start, stride)
    return x


@hlo_op("slice")
def slice_(x: Value, *, start_indices: Ints, limit_indices: Ints, strides: Ints) -> Value:
    return _sliced(x, start_indices, limit_indices, strides)


@hlo_op("real_dynamic_slice")
def real_dynamic_slice(x: Value, starts: Value, limits: Value, strides: Value) -> Value:
    return _sliced(x, *map(ops.to_sizes, (starts, limits, strides)))


def as_index(x: Value) -> Value:
    """An unsigned index that int64 cannot hold is as far out of range as any."""
    return ops.cast(ops.minimum(x, 2**62) if x.dtype == UINT64 else x, INT64)


@hlo_op("dynamic_slice")
def dynamic_slice(x: Value, *starts: Value, slice_sizes: Ints) -> Value:
    """The box is moved as far as it must be to fit."""
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        x.graph.require(
            dims.at_most(size, x.shape[axis]), "a slice of shape {} does not fit in {}.", slice_sizes, x.shape
        )
        if size != x.shape[axis]:
            x = ops.take(x, ops.clip(as_index(start), 0, x.shape[axis] - size) + ops.iota(start.graph, size), axis)
    return x


@hlo_op("dynamic_update_slice")
def dynamic_update_slice(x: Value, update: Value, *starts: Value) -> Value:
    return slicing.update_box(x, update, ops.stack(list(map(as_index, starts)))) if starts else update


def padded(x: Value, fill: Value, before: Sequence[Dim], after: Sequence[Dim], between: Sequence[Dim]) -> Value:
    for axis, gap in enumerate(between):
        if gap != 0:
            size, none = x.shape[axis], [0] * (x.rank + 1)
            spread = ops.pad(ops.unsqueeze(x, [axis + 1]), none, [*none[: axis + 1], gap, *none[axis + 2 :]], fill)
            spread = ops.reshape(spread, (*x.shape[:axis], size * (gap + 1), *x.shape[axis + 1 :]))
            x = ops.narrow(spread, axis, 0, dims.maximum(size * (gap + 1) - gap, 0))
    return ops.pad(x, before, after, fill)


@hlo_op("pad")
def pad(x: Value, fill: Value, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints) -> Value:
    return padded(x, fill, edge_padding_low, edge_padding_high, interior_padding)


@hlo_op("dynamic_pad")
def dynamic_pad(x: Value, fill: Value, before: Value, after: Value, between: Value) -> Value:
    return padded(x, fill, *map(ops.to_sizes, (before, after, between)))


@hlo_op("optimization_barrier")
@custom_call("Sharding", "xla.sdy.FuncResultSharding", "annotate_device_placement", "LayoutConstraint")
def unchanged(*operands: Value) -> Sequence[Value]:
    return operands


@custom_call("dce_sink", "control_dep")
def hint(*operands: Value) -> list[Value]:
    """These only tell XLA what to keep, and in which order."""
    return []


@custom_call("shape_assertion")
def shape_assertion(holds: Value, *shown: Value, error_message: str) -> list[Value]:
    """JAX's message has a numbered place for each size that is shown."""
    text = printable(error_message.partition(" Please see")[0]).replace("{", "{{").replace("}", "}}")
    for at in range(len(shown)):
        text = text.replace(f"{{{{{at}}}}}", f"{{{at}}}")
    holds.graph.require(ops.to_dim(holds), text, *map(ops.to_dim, shown))
    return []

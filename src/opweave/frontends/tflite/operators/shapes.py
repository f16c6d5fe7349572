"""Operators that read shapes, or change them and keep every element."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import require_rank
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import INT32, INT64
from opweave.ir.graph import Value
from opweave.ops import blocks, ordering


@tflite_op("SHAPE", on_stored=True)
def shape_(x: Value, *, node: NodeContext) -> Value:
    return ops.sizes_as(x.graph, x.shape, INT64 if node.output.dtype == INT64 else INT32)


@tflite_op("RANK", on_stored=True)
def rank(x: Value) -> Value:
    return x.graph.constant(x.rank, INT32)


@tflite_op("RESHAPE", on_stored=True)
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    # Old files have a placeholder for the input, and write a scalar's shape as [0].
    if shape is None or shape.rank != 1 or shape.dtype not in (INT32, INT64):
        return ops.reshape_inferring(x, () if new_shape == (0,) else new_shape)
    if shape.symbolic is None and shape.constant is None:
        return ops.reshape_by_tensor(x, shape)
    return ops.reshape_inferring(x, ops.to_dims(shape), skips_zeros=True)


@tflite_op("SQUEEZE", on_stored=True)
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    ones = (axis for axis, size in enumerate(x.shape) if ops.decide(x.graph, dims.equal(size, 1)))
    return ops.squeeze(x, sorted({ops.normalize_axis(axis, x.rank) for axis in squeeze_dims or ones}))


@tflite_op("EXPAND_DIMS", on_stored=True)
def expand_dims(x: Value, axis: Value) -> Value:
    return ops.unsqueeze(x, [ops.static_axis(axis)])


@tflite_op("TRANSPOSE", on_stored=True)
def transpose(x: Value, perm: Value) -> Value:
    axes = ops.static_ints(perm)
    if len(axes) != x.rank:
        raise InvalidModelError(f"the permutation is {list(axes)}, but it must name each axis of {x.type}.")
    return ops.transpose(x, ops.normalize_axes(axes, x.rank))


@tflite_op("BROADCAST_TO", on_stored=True)
def broadcast_to(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.to_dims(shape))


@tflite_op("BROADCAST_ARGS")
def broadcast_args(a: Value, b: Value) -> Value:
    return a.graph.from_dims(ops.common_shape(a.graph, ops.to_dims(a), ops.to_dims(b)), a.dtype)


@tflite_op("TILE", on_stored=True)
def tile(x: Value, multiples: Value) -> Value:
    for axis, count in enumerate(ops.to_dims(ops.require_shape(multiples, (x.rank,), "multiples"))):
        x = ops.tile(x, axis, count)
    return x


@tflite_op("REVERSE_V2", on_stored=True)
def reverse(x: Value, axes: Value) -> Value:
    for axis in ops.normalize_axes(ops.static_ints(axes), x.rank):
        x = ops.flip(x, axis)
    return x


@tflite_op("REVERSE_SEQUENCE", on_stored=True)
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    return ordering.reverse_sequences(x, lengths, time_axis=seq_dim, batch_axis=batch_dim)


@tflite_op("SPACE_TO_DEPTH", on_stored=True)
def space_to_depth(x: Value, *, block_size: int) -> Value:
    require_rank(x, 4, "the input")
    return blocks.space_to_depth(x, block_size)


@tflite_op("DEPTH_TO_SPACE", on_stored=True)
def depth_to_space(x: Value, *, block_size: int) -> Value:
    require_rank(x, 4, "the input")
    return blocks.depth_to_space(x, block_size)

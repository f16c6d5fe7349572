"""Operators that read shapes, work on them, or rearrange tensors and keep every element."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import sizes_in, with_axes, with_rows
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.frontends.tensorflow.tensors import DeclaredShape
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import INT32, DType
from opweave.ir.graph import Graph, Value
from opweave.ops import checks, ordering, reinterpretation


@tf_op("Shape")
def shape_(x: Value, *, out_type: DType) -> Value:
    return ops.sizes_as(x.graph, x.shape, out_type)


@tf_op("ShapeN")
def shapes(tensors: list[Value], *, out_type: DType) -> list[Value]:
    return [shape_(x, out_type=out_type) for x in tensors]


@tf_op("Size")
def size_(x: Value, *, out_type: DType) -> Value:
    return ops.sizes_as(x.graph, x.size, out_type)


@tf_op("Rank")
def rank(x: Value) -> Value:
    return x.graph.constant(x.rank, INT32)


@tf_op("EnsureShape")
def ensure_shape(x: Value, *, shape: DeclaredShape) -> Value:
    if shape is None:
        return x
    with_axes(x, "the input", len(shape))
    wanted = tuple(size if declared is None else declared for size, declared in zip(x.shape, shape))
    return ops.require_shape(x, wanted, "the input")


@tf_op("Reshape")
def reshape(x: Value, shape: Value) -> Value:
    if with_axes(shape, "shape", 0, 1).symbolic is None:
        return ops.reshape_by_tensor(x, shape, skips_zeros=True)
    return ops.reshape_inferring(x, ops.to_dims(shape), skips_zeros=True)


@tf_op("ExpandDims")
def expand_dims(x: Value, dim: Value) -> Value:
    return ops.unsqueeze(x, [ops.static_axis(dim)])


@tf_op("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Sequence[int]) -> Value:
    ones = (axis for axis, size in enumerate(x.shape) if ops.decide(x.graph, dims.equal(size, 1)))
    return ops.squeeze(x, sorted({ops.normalize_axis(axis, x.rank) for axis in squeeze_dims or ones}))


@tf_op("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    axes = ops.static_ints(with_axes(perm, "perm", 1))
    if len(axes) != x.rank:
        raise InvalidModelError(f"the permutation is {list(axes)}, but it must name each axis of {x.type}.")
    return ops.transpose(x, ops.normalize_axes(axes, x.rank))


@tf_op("ConjugateTranspose")
def conjugate_transpose(x: Value, perm: Value) -> Value:
    return reinterpretation.conjugate(transpose(x, perm))


@tf_op("Bitcast")
def bitcast(x: Value, *, type: DType) -> Value:
    return reinterpretation.reinterpret(x, type)


@tf_op("ReverseV2")
def reverse(x: Value, axes: Value) -> Value:
    if x.rank == 0:  # TensorFlow does not look at the axes.
        return x
    return functools.reduce(ops.flip, ops.normalize_axes(ops.static_ints(with_axes(axes, "axis", 1)), x.rank), x)


@tf_op("Reverse")
def reverse_by_flags(x: Value, flags: Value) -> Value:
    if x.rank == 0:
        return x
    ops.require_shape(flags, (x.rank,), "dims")
    return functools.reduce(ops.flip, [axis for axis, flag in enumerate(ops.static(flags)) if flag], x)


@tf_op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    if min(seq_dim, batch_dim) < 0:
        raise InvalidModelError(f"seq_dim is {seq_dim} and batch_dim is {batch_dim}, but neither may be negative.")
    return ordering.reverse_sequences(x, lengths, time_axis=seq_dim, batch_axis=batch_dim)


@tf_op("Roll")
def roll(x: Value, shift: Value, axis: Value) -> Value:
    axes = ops.static_ints(with_axes(axis, "axis", 0, 1))
    with_rows(x, "the input")
    for along, places in zip(axes, ops.to_sizes(ops.require_shape(shift, axis.shape, "shift"))):
        x = ops.roll(x, along, places)
    return x


@tf_op("BroadcastTo")
def broadcast_to(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, sizes_in(shape, "shape"))


@tf_op("Tile")
def tile(x: Value, multiples: Value) -> Value:
    for axis, count in enumerate(ops.to_sizes(ops.require_shape(multiples, (x.rank,), "multiples"))):
        x = ops.tile(x, axis, count)
    return x


@tf_op("TileGrad")
def tile_gradient(x: Value, multiples: Value) -> Value:
    counts = ops.to_sizes(ops.require_shape(multiples, (x.rank,), "multiples"))
    for count in counts:
        x.graph.require(dims.less(0, count), "multiples are {}, but each must be at least 1.", counts)
    split = [size for count, whole in zip(counts, x.shape) for size in (count, dims.floor_div(whole, count))]
    return ops.reduce_sum(ops.reshape(x, split), range(0, 2 * x.rank, 2))


@tf_op("BroadcastArgs")
def broadcast_args(a: Value, b: Value) -> Value:
    return a.graph.from_dims(ops.common_shape(a.graph, sizes_in(a, "s0"), sizes_in(b, "s1")), a.dtype)


@tf_op("BroadcastGradientArgs")
def broadcast_gradient_args(a: Value, b: Value) -> list[Value]:
    """For each shape, the axes on which it has a size of 1 or none. Equal shapes give no axes."""
    if with_axes(a, "s0", 1).symbolic is None or with_axes(b, "s1", 1).symbolic is None:
        return _axes_of_ones_in_run(a, with_axes(b, "s1", 1))
    first, second = ops.to_dims(a), ops.to_dims(b)
    count = len(ops.common_shape(a.graph, first, second))
    wide = [(1,) * (count - len(shape)) + shape for shape in (first, second)]
    axes = [_axes_of_ones(a.graph, *wide), _axes_of_ones(a.graph, *reversed(wide))]
    are_equal = len(first) == len(second) and axes[0] == axes[1]
    return [a.graph.constant([] if are_equal else each, a.dtype) for each in axes]


def _axes_of_ones(graph: Graph, shape: Shape, other: Shape) -> list[int]:
    """An open size that cannot have been stretched is left out even where it is 1: a sum over it changes nothing."""

    def is_one(size: Dim, facing: Dim) -> bool:
        return size == 1 or (facing not in (1, size) and bool(ops.decide(graph, dims.equal(size, 1))))

    return [axis for axis, sizes in enumerate(zip(shape, other)) if is_one(*sizes)]


def _axes_of_ones_in_run(a: Value, b: Value) -> list[Value]:
    count = dims.maximum(a.size, b.size)
    first, second = (ops.require_shape(ops.pad(x, (count - x.size,), (0,), 1), (count,), "a shape") for x in (a, b))
    ones, same = (ops.equal(first, 1), ops.equal(second, 1)), ops.equal(first, second)
    checks.require_all(same | ones[0] | ones[1], "the shapes do not broadcast: sizes on each axis must be equal or 1.")
    differ = ~(ops.reduce_min(same) & ops.equal(a.graph.from_dims(a.size), b.size))
    return [ops.cast(ordering.flat_nonzero(each & differ), a.dtype) for each in ones]


@tf_op("ConcatOffset")
def concat_offset(axis: Value, shapes: list[Value]) -> list[Value]:
    count = ops.decide(axis.graph, with_axes(shapes[0], "a shape", 1).size)
    along = ops.normalize_axis(ops.static_axis(with_axes(axis, "concat_dim", 0)), count)
    parts = [ops.to_dims(ops.require_shape(each, (count,), "a shape")) for each in shapes]
    offsets: list[Value] = []
    start: Dim = 0
    for part in parts:
        require_joinable(axis.graph, parts[0], part, along)
        offsets.append(axis.graph.from_dims([start * (at == along) for at in range(count)], shapes[0].dtype))
        start += part[along]
    return offsets


def require_joinable(graph: Graph, first: Shape, other: Shape, axis: int) -> None:
    message = f"shapes {{}} and {{}} cannot be joined on axis {axis}: the other sizes must be equal."
    graph.require(int(len(first) == len(other)), message, first, other)
    for at, sizes in enumerate(zip(first, other)):
        graph.require(1 if at == axis else dims.equal(*sizes), message, first, other)

"""Operators that make or rearrange tensors."""

from __future__ import annotations

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_rank, count_of, dims_of
from opweave.frontends.onnx.signatures import Floats, Ints, NodeContext, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOAT32, INT64, STRING, Array
from opweave.ir.graph import Value
from opweave.ops import checks


@onnx_op("Constant", since=1)
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
    node: NodeContext,
) -> Value:
    forms = [
        (None, (value, sparse_value)),
        (FLOAT32, (value_float, value_floats)),
        (INT64, (value_int, value_ints)),
        (STRING, (value_string, value_strings)),
    ]
    given = [(data, dtype) for dtype, choices in forms for data in choices if data is not None]
    if len(given) != 1:
        raise InvalidModelError(f"it has {len(given)} value attributes, but it needs exactly one.")
    return node.graph.constant(*given[0])


@onnx_op("ConstantOfShape", since=9)
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    check_rank(shape, "the shape", 0, 1)
    fill = shape.graph.constant(np.float32(0) if value is None else value)
    return ops.broadcast_to(ops.reshape(fill, ()), dims_of(shape, "the shape"))


@onnx_op("Identity", since=1)
def identity(x: Value) -> Value:
    return x


@onnx_op("Shape", since=1)
def shape_(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.graph.from_dims(x.shape[start:end])


@onnx_op("Size", since=1)
def size_(x: Value) -> Value:
    return x.graph.from_dims(x.size)


@onnx_op("Reshape", since=1, through=4)
def reshape_by_attribute(x: Value, *, shape: Ints = (), consumed_inputs: Ints = ()) -> Value:
    return reshape(x, x.graph.constant(shape, INT64))


@onnx_op("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    check_rank(shape, "the shape", 0, 1)
    count = count_of(shape, "the shape")
    if shape.symbolic is None and shape.constant is None:
        return ops.reshape_by_tensor(x, shape if allowzero else _keeping_sizes(x, shape, count))
    sizes = list(ops.to_dims(shape))
    for axis, size in enumerate(() if allowzero else sizes[: x.rank]):
        # A 0 means "keep this size". A size taken from a shape is left alone: if it is 0, that is what was meant.
        if size == 0:
            sizes[axis] = x.shape[axis]
    return ops.reshape_inferring(x, sizes)


def _keeping_sizes(x: Value, shape: Value, count: int) -> Value:
    sizes = ops.reshape(shape, [count])
    return ops.where(ops.equal(sizes, 0), x.graph.from_dims((*x.shape, *[0] * count)[:count], shape.dtype), sizes)


@onnx_op("Flatten", since=1)
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else ops.normalize_axis(axis, x.rank)
    return ops.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@onnx_op("Squeeze", since=1, through=12)
def squeeze_by_attribute(x: Value, *, axes: Ints = ()) -> Value:
    return ops.squeeze(x, axes or [at for at, size in enumerate(x.shape) if ops.decide(x.graph, dims.equal(size, 1))])


@onnx_op("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None = None) -> Value:
    return squeeze_by_attribute(x, axes=() if axes is None else ops.static_ints(axes))


@onnx_op("Unsqueeze", since=1, through=12)
def unsqueeze_by_attribute(x: Value, *, axes: Ints) -> Value:
    return ops.unsqueeze(x, axes)


@onnx_op("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    check_rank(axes, "axes", 0, 1)
    return ops.unsqueeze(x, ops.static_ints(axes))


@onnx_op("Transpose", since=1)
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@onnx_op("Expand", since=8)
def expand(x: Value, shape: Value) -> Value:
    check_rank(shape, "the shape", 0, 1)
    return ops.broadcast_with(x, dims_of(shape, "the shape"))


@onnx_op("Tile", since=1, through=5)
def tile_one_axis(x: Value, count: Value, axis: Value) -> Value:
    # These opsets give both numbers the float type of the data.
    checks.single(axis, "axis")
    return ops.tile(x, int(ops.static(axis).item()), ops.to_dim(ops.cast(count, INT64)))


@onnx_op("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(ops.to_dims(ops.require_shape(repeats, [x.rank], "repeats"))):
        x = ops.tile(x, axis, count)
    return x


def _image_shape(x: Value, blocksize: int) -> Shape:
    if x.rank != 4:
        raise InvalidModelError(f"the input is {x.type}, but it must have batch, channel, height and width axes.")
    if blocksize < 1:
        raise InvalidModelError(f"blocksize is {blocksize}, but it must be at least 1.")
    return x.shape


@onnx_op("DepthToSpace", since=1)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_shape(x, blocksize)
    area = blocksize * blocksize
    x.graph.require(
        dims.equal(channels % area, 0), "there are {} channels, but blocks need a multiple of {}.", channels, area
    )
    depth = channels // area
    if one_of("mode", mode, ("DCR", "CRD")) == "DCR":
        blocks = ops.transpose(ops.reshape(x, (batch, blocksize, blocksize, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = ops.transpose(ops.reshape(x, (batch, depth, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3))
    return ops.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@onnx_op("SpaceToDepth", since=1)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_shape(x, blocksize)
    for size in (height, width):
        message = "the image is {} by {}, but both sizes must be multiples of {}."
        x.graph.require(dims.equal(size % blocksize, 0), message, height, width, blocksize)
    rows, columns = height // blocksize, width // blocksize
    blocks = ops.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if one_of("mode", mode, ("DCR", "CRD")) == "DCR" else (0, 1, 3, 5, 2, 4)
    return ops.reshape(ops.transpose(blocks, order), (batch, channels * blocksize * blocksize, rows, columns))


@onnx_op("Concat", since=1, through=3)
def concat_with_default_axis(first: Value, *others: Value, axis: int = 1) -> Value:
    return ops.concat([first, *others], axis)


@onnx_op("Concat", since=4)
def concat(first: Value, *others: Value, axis: int) -> Value:
    return ops.concat([first, *others], axis)

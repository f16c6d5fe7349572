"""Operators that place values in a larger tensor or on a grid."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_rank, count_of
from opweave.frontends.onnx.operators.windows import checked_list, explicit_sliding, spatial_shape
from opweave.frontends.onnx.signatures import Ints, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOATS, INT64
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, overlaps, placement


def _sizes(x: Value, count: int, name: str) -> Shape:
    # Stating the length first keeps an open one from deferring the node.
    return ops.to_dims(ops.reshape(ops.require_shape(x, (count,), name), (count,)))


@onnx_op("MaxUnpool", since=9)
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    space = spatial_shape(x)
    if not kernel_shape:
        raise InvalidModelError(f"kernel_shape is empty, but for this input it must have {len(space)} entries.")
    window = checked_list("kernel_shape", kernel_shape, len(space), 1)
    moving = explicit_sliding(len(space), "NOTSET", pads, strides, ())
    offsets = ops.require_shape(checks.as_indices(indices, "indices"), x.shape, "indices")
    if output_shape is None:
        axes = zip(space, moving.strides, window, moving.before, moving.after)
        sizes = ((size - 1) * stride + taps - before - after for size, stride, taps, before, after in axes)
        return placement.unpool(x, offsets, (*x.shape[:2], *sizes))
    shape = _sizes(output_shape, x.rank, "output_shape")
    for size, wanted in zip(x.shape[:2], shape):
        message = "output_shape is {}, but it must have the batch and the channels of the input, {}."
        x.graph.require(dims.equal(size, wanted), message, shape, x.shape)
    return placement.unpool(x, offsets, (*x.shape[:2], *shape[2:]))


@onnx_op("Col2Im", since=18)
def columns_to_image(
    x: Value, image_shape: Value, block_shape: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    check_rank(x, "the input", 3)
    rank = len(strides) or len(dilations) or len(pads) // 2 or count_of(image_shape, "image_shape")
    space, window = _sizes(image_shape, rank, "image_shape"), _sizes(block_shape, rank, "block_shape")
    return overlaps.overlap_add(x, space, window, explicit_sliding(rank, "NOTSET", pads, strides, dilations))


@onnx_op("CenterCropPad", since=18)
def center_crop_pad(x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    chosen = ops.normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    for axis, size in zip(chosen, _sizes(shape, len(chosen), "shape")):
        x = placement.fit_centred(x, axis, size)
    return x


@onnx_op("AffineGrid", since=20)
def affine_grid(theta: Value, size: Value, *, align_corners: bool = False) -> Value:
    common_dtype("AffineGrid", theta.tensor, allowed=FLOATS)
    if theta.rank != 3:
        raise InvalidModelError(f"theta is {theta.type}, but it must be [batch, 2, 3] or [batch, 3, 4].")
    rank = size.size - 2 if isinstance(size.size, int) else ops.decide(theta.graph, theta.shape[1])
    if rank not in (2, 3):
        raise InvalidModelError(f"theta is {theta.type} and size is {size.type}, but a grid must have 2 or 3 axes.")
    batch, _, *space = _sizes(size, rank + 2, "size")
    ops.require_shape(theta, (batch, rank, rank + 1), "theta")
    matrices = ops.reshape(theta, (theta.shape[0], rank, rank + 1))
    return placement.affine_grid(matrices, tuple(space), align_corners=align_corners)


@onnx_op("TensorScatter", since=24)
def tensor_scatter(
    cache: Value, update: Value, write_indices: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    circular = one_of("mode", mode, ("linear", "circular")) == "circular"
    at = ops.normalize_axis(axis, cache.rank)
    if at == 0:
        raise InvalidModelError(f"axis is {axis}, the batch axis of {cache.type}, but it must be a later one.")
    if update.rank != cache.rank:
        raise InvalidModelError(f"the update is {update.type}, but it needs as many axes as the cache, {cache.type}.")
    shape = (*cache.shape[:at], update.shape[at], *cache.shape[at + 1 :])
    update = ops.reshape(ops.require_shape(update, shape, "the update"), shape)
    starts = cache.graph.constant(0, INT64)
    if write_indices is not None:
        starts = ops.require_shape(checks.as_indices(write_indices, "write_indices"), shape[:1], "write_indices")
    return placement.write_runs(cache, update, starts, at, circular=circular)

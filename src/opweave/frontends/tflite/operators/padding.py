"""Operators that pad or crop, or fill a tensor with one value."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import zero_of
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ops import blocks, checks, patterns, slicing
from opweave.ops.shapes import as_size


def _real_zero(x: Value, node: NodeContext) -> Value:
    encoding = node.output.encoding
    return x.graph.constant(encoding.zero_point, x.dtype) if encoding and encoding.zero_points.any() else zero_of(x)


def _widths(pairs: Value, count: int, name: str) -> tuple[Shape, Shape]:
    """Those before and those after."""
    flat = ops.to_dims(ops.require_shape(pairs, (count, 2), name))
    for width in flat:
        pairs.graph.require(dims.at_most(0, width), f"{name} are {{}}, but none may be negative.", flat)
    flat = tuple(as_size(pairs.graph, width) for width in flat)
    return flat[::2], flat[1::2]


@tflite_op("PAD", on_stored=True)
@tflite_op("PADV2", on_stored=True)
def pad(x: Value, paddings: Value, fill: Value | None = None, *, node: NodeContext) -> Value:
    fill = _real_zero(x, node) if fill is None else checks.single(fill, "the padding value")
    widths = _widths(paddings, x.rank, "the paddings")
    if x.rank <= 4 or paddings.symbolic is not None:
        return ops.pad(x, *widths, fill)
    # The product of so many sums of open sizes is slow to compile, so each new size is read as one symbol.
    before, after = slicing.unstack(ops.cast(ops.reshape(paddings, (x.rank, 2)), INT64), 1, 2)
    sizes = ops.to_dims(before + x.graph.from_dims(x.shape) + after)
    return slicing.update_box(ops.broadcast_to(fill, sizes), x, before)


@tflite_op("MIRROR_PAD", on_stored=True)
def mirror_pad(x: Value, paddings: Value, *, mode: int = 0) -> Value:
    if mode not in (0, 1):
        raise InvalidModelError(f"mode is {mode}, but it must be 0 (REFLECT) or 1 (SYMMETRIC).")
    for axis, widths in enumerate(zip(*_widths(paddings, x.rank, "the paddings"))):
        most = dims.maximum(x.shape[axis] - 1 + mode, 0)
        message = f"axis {axis} of shape {{}} is padded by {{}}, but only {{}} elements can be mirrored."
        x.graph.require(dims.at_most(dims.maximum(*widths), most), message, x.shape, widths, most)
        x = ops.pad_from_edges(x, axis, widths[0], widths[1], "symmetric" if mode else "reflect")
    return x


@tflite_op("SPACE_TO_BATCH_ND", on_stored=True)
def space_to_batch(x: Value, block_shape: Value, paddings: Value, *, node: NodeContext) -> Value:
    sizes = ops.to_dims(block_shape)
    before, after = ((0, *side, *(0,) * x.rank)[: x.rank] for side in _widths(paddings, len(sizes), "the paddings"))
    return blocks.space_to_batch(ops.pad(x, before, after, _real_zero(x, node)), sizes)


@tflite_op("BATCH_TO_SPACE_ND", on_stored=True)
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    sizes = ops.to_dims(block_shape)
    x = blocks.batch_to_space(x, sizes)
    for axis, (before, after) in enumerate(zip(*_widths(crops, len(sizes), "the crops")), 1):
        x = ops.narrow(x, axis, before, x.shape[axis] - before - after)
    return x


@tflite_op("DILATE", on_stored=True)
def dilate(x: Value, dilations: Value, fill: Value) -> Value:
    for axis, factor in enumerate(ops.to_dims(ops.require_shape(dilations, (x.rank,), "the dilations"))):
        x = patterns.dilated(x, axis, factor, checks.single(fill, "the padding value"))
    return x


@tflite_op("FILL", on_stored=True)
def fill_(shape: Value, value: Value) -> Value:
    return ops.broadcast_to(checks.single(value, "the value"), ops.to_dims(shape))


@tflite_op("ZEROS_LIKE", on_stored=True)
def zeros_like(x: Value, *, node: NodeContext) -> Value:
    return ops.broadcast_to(_real_zero(x, node), x.shape)

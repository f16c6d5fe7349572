"""Operators that make or rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import Floats, Ints, NodeContext, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32, INT64, STRING, Array
from opweave.ir.graph import Value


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
    fill = shape.graph.constant(np.float32(0) if value is None else value)
    return ops.broadcast_to(ops.reshape(fill, ()), ops.to_dims(shape))


@onnx_op("Identity", since=1)
def identity(x: Value) -> Value:
    return x


@onnx_op("Shape", since=1)
def shape_(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.graph.from_dims(x.shape[start:end])


@onnx_op("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = list(ops.to_dims(shape))
    for axis, size in enumerate(() if allowzero else sizes[: x.rank]):
        # A 0 means "keep this size". A size taken from a shape is left alone: if it is 0, that is what was meant.
        if size == 0 or shape.symbolic is None:
            sizes[axis] = dims.select(dims.equal(size, 0), x.shape[axis], size)
    return ops.reshape_inferring(x, sizes)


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
    return ops.unsqueeze(x, ops.static_ints(axes))


@onnx_op("Transpose", since=1)
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@onnx_op("Expand", since=8)
def expand(x: Value, shape: Value) -> Value:
    return ops.broadcast_with(x, ops.to_dims(shape))


@onnx_op("Concat", since=4)
def concat(first: Value, *others: Value, axis: int) -> Value:
    return ops.concat([first, *others], axis)


@onnx_op("Split", since=13)
def split(
    x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int | None = None, node: NodeContext
) -> list[Value]:
    if sizes is not None:
        return ops.split(x, axis, ops.to_dims(sizes))
    count, length = num_outputs or node.output_count, x.shape[ops.normalize_axis(axis, x.rank)]
    if num_outputs is None:
        return ops.split(x, axis, [length // count] * count)
    most = dims.ceil_div(length, count)
    return ops.split(x, axis, [dims.clamp(length - part * most, 0, most) for part in range(count)])


@onnx_op("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    first = ops.to_dims(starts)
    chosen = range(len(first)) if axes is None else ops.static_ints(axes)
    return _slice(x, chosen, first, ops.to_dims(ends), (1,) * len(first) if steps is None else ops.to_dims(steps))


def _slice(x: Value, axes: Sequence[int], starts: Sequence[Dim], ends: Sequence[Dim], steps: Sequence[Dim]) -> Value:
    if not len(axes) == len(starts) == len(ends) == len(steps):
        counts = f"{len(starts)}, {len(ends)}, {len(axes)} and {len(steps)}"
        raise InvalidModelError(f"starts, ends, axes and steps have {counts} entries, but need as many each.")
    for axis, start, end, step in zip(ops.normalize_axes(axes, x.rank), starts, ends, steps):
        # Unlike Python, ONNX starts a backward slice at the first element when asked to start before it.
        first = start if dims.never_negative(step) else dims.maximum(start, -x.shape[axis])
        x = ops.slice_axis(x, axis, first, end, step)
    return x


@onnx_op("Pad", since=11)
def pad(
    x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    chosen = range(x.rank) if axes is None else ops.normalize_axes(ops.static_ints(axes), x.rank)
    widths = ops.to_dims(pads)
    if len(widths) != 2 * len(chosen):
        raise InvalidModelError(f"pads has {len(widths)} entries, but {len(chosen)} axes need {2 * len(chosen)}.")
    before, after = dict(zip(chosen, widths)), dict(zip(chosen, widths[len(chosen) :]))
    if one_of("mode", mode, ("constant", "edge", "reflect", "wrap")) == "constant":
        sides = [[side.get(axis, 0) for axis in range(x.rank)] for side in (before, after)]
        return ops.pad(x, sides[0], sides[1], fill)
    for axis in chosen:
        x = ops.pad_from_edges(x, axis, before[axis], after[axis], mode)
    return x

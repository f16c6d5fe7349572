"""Split, Slice and Pad."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_rank, dims_of
from opweave.frontends.onnx.signatures import Ints, NodeContext, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64
from opweave.ir.graph import MAX_RANK, Value


@onnx_op("Split", since=1, through=12)
def split_by_attribute(
    x: Value, sizes: Value | None = None, *, axis: int = 0, split: Ints = (), node: NodeContext
) -> list[Value]:
    # Opset 1 also takes the sizes as an input, in the float type of the data.
    return _split(x, axis, split if sizes is None else ops.cast(sizes, INT64), node.listed_outputs)


@onnx_op("Split", since=13)
def split(
    x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int | None = None, node: NodeContext
) -> list[Value]:
    if num_outputs is None:
        return _split(x, axis, sizes or (), node.listed_outputs)
    if sizes is not None:
        raise InvalidModelError("it has both num_outputs and an input of sizes, but it may have only one of them.")
    if num_outputs < 1:
        raise InvalidModelError(f"num_outputs is {num_outputs}, but it must be at least 1.")
    length = x.shape[ops.normalize_axis(axis, x.rank)]
    most = dims.ceil_div(length, num_outputs)
    edges = [dims.minimum(part * most, length) for part in range(node.output_count + 1)][: num_outputs + 1]
    return [ops.narrow(x, axis, start, stop - start) for start, stop in itertools.pairwise(edges)]


def _split(x: Value, axis: int, given: Value | Ints, count: int) -> list[Value]:
    sizes = dims_of(given, "split", count) if isinstance(given, Value) else given
    return ops.split(x, axis, sizes or [x.shape[ops.normalize_axis(axis, x.rank)] // count] * count)


@onnx_op("Slice", since=1, through=9)
def slice_by_attributes(x: Value, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Value:
    return _slice(x, range(len(starts)) if axes is None else axes, starts, ends, (1,) * len(starts))


@onnx_op("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    if axes is not None:
        count = ops.decide(x.graph, axes.size)
        starts, ends = (each if isinstance(each.size, int) else ops.reshape(each, [count]) for each in (starts, ends))
    elif steps is None and x.rank and not starts.tensor.is_static and _at_most_one(starts, ends):
        # Bounds cut from a table of offsets could be empty, and would then leave the first axis whole.
        starts, ends = ops.require_shape(starts, ends.shape, "starts"), ops.cast(ends, INT64)
        starts, ends = (ops.pad(each, [0], [1 - each.size], fill) for each, fill in ((starts, 0), (ends, 2**62)))
    first = dims_of(starts, "starts")
    chosen = range(len(first)) if axes is None else ops.static_ints(axes)
    strides = (1,) * len(first) if steps is None else dims_of(steps, "steps")
    return _slice(x, chosen, first, dims_of(ends, "ends"), strides)


def _at_most_one(*vectors: Value) -> bool:
    return all(vector.rank == 1 and dims.never_negative(1 - vector.size) for vector in vectors)


def _slice(x: Value, axes: Sequence[int], starts: Sequence[Dim], ends: Sequence[Dim], steps: Sequence[Dim]) -> Value:
    if not len(axes) == len(starts) == len(ends) == len(steps):
        counts = f"{len(starts)}, {len(ends)}, {len(axes)} and {len(steps)}"
        raise InvalidModelError(f"starts, ends, axes and steps have {counts} entries, but need as many each.")
    for axis, start, end, step in zip(ops.normalize_axes(axes, x.rank), starts, ends, steps):
        # Unlike Python, ONNX starts a backward slice at the first element when asked to start before it.
        first = start if dims.never_negative(step) else dims.maximum(start, -x.shape[axis])
        x = ops.slice_axis(x, axis, first, end, step)
    return x


@onnx_op("Pad", since=1, through=1)
def pad_by_paddings(x: Value, *, paddings: Ints, mode: str = "constant", value: float = 0) -> Value:
    return pad_by_attributes(x, pads=paddings, mode=mode, value=value)


@onnx_op("Pad", since=2, through=10)
def pad_by_attributes(x: Value, *, pads: Ints, mode: str = "constant", value: float = 0) -> Value:
    return pad(x, x.graph.constant(pads, INT64), ops.cast(x.graph.constant(value), x.dtype), mode=mode)


@onnx_op("Pad", since=11)
def pad(
    x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    chosen = range(x.rank) if axes is None else ops.normalize_axes(ops.static_ints(axes), x.rank)
    check_rank(pads, "pads", 1)
    widths = dims_of(pads, "pads", 2 * MAX_RANK)
    if len(widths) != 2 * len(chosen):
        raise InvalidModelError(f"pads has {len(widths)} entries, but {len(chosen)} axes need {2 * len(chosen)}.")
    before, after = dict(zip(chosen, widths)), dict(zip(chosen, widths[len(chosen) :]))
    if one_of("mode", mode, ("constant", "edge", "reflect", "wrap")) == "constant":
        sides = [[side.get(axis, 0) for axis in range(x.rank)] for side in (before, after)]
        return ops.pad(x, sides[0], sides[1], fill)
    for axis in chosen:
        x = ops.pad_from_edges(x, axis, before[axis], after[axis], mode)
    return x

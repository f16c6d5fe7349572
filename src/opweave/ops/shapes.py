"""Making tensors, and rearranging them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.errors import InvalidModelError
from opweave.ir import dims
from opweave.ir.broadcasting import as_value, broadcast_shapes, stretchable, with_rank
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import INT32, INT64, STRING, DType
from opweave.ir.graph import Graph, Value, apply, limit_rank
from opweave.ir.prims.leaves import Iota
from opweave.ir.prims.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from opweave.ir.prims.reduction import Reduce
from opweave.ir.types import format_shape
from opweave.ops.elementwise import cast, equal, maximum, where
from opweave.ops.sizes import normalize_axes, normalize_axis, to_dims, to_sizes

__all__ = [
    "along_axis",
    "broadcast_to",
    "broadcast_with",
    "common_shape",
    "concat",
    "extend",
    "flip",
    "full_like",
    "iota",
    "move_axis",
    "narrow",
    "pad",
    "pad_axis",
    "positions_along",
    "repeat_each",
    "require_shape",
    "reshape",
    "reshape_by_tensor",
    "reshape_inferring",
    "roll",
    "shifted",
    "sizes_as",
    "slice_axis",
    "split",
    "squeeze",
    "stack",
    "stretch_to",
    "tile",
    "transpose",
    "unsqueeze",
    "zero",
    "zero_of",
]


def as_size(graph: Graph, dim: Dim) -> Dim:
    """A dim that must not be negative, in a form that later steps know is not."""
    graph.require(dims.at_most(0, dim), "a size is {}, but it may not be negative.", dim)
    return dim if dims.bounds(dim)[0] >= 0 else dims.maximum(dim, 0)


def sizes_as(graph: Graph, sizes: Dim | Shape, dtype: DType) -> Value:
    """A tensor of one size or of several, which must fit in `dtype`."""
    if dtype == INT32:
        for size in sizes if isinstance(sizes, tuple) else (sizes,):
            graph.require(dims.less(size, 2**31), "a size is {}, but it must fit in int32.", size)
    return graph.from_dims(sizes, dtype)


def iota(graph: Graph, length: Dim) -> Value:
    return graph.emit(Iota(as_size(graph, length)))[0]


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    limit_rank(len(shape))
    return x if tuple(shape) == x.shape else apply(Reshape(tuple(shape)), x)


def reshape_inferring(x: Value, shape: Sequence[Dim], *, skips_zeros: bool = False) -> Value:
    """Reshape, where one size may be -1: whatever makes the number of elements right.

    With `skips_zeros`, a 0 in `shape` leaves the zeros on both sides out of that count.
    """
    limit_rank(len(shape))
    if skips_zeros and 0 in shape and -1 in shape:
        have, want = (dims.product(dims.maximum(size, 1) for size in side) for side in (x.shape, shape))
        shape = [have // want if at == shape.index(-1) else size for at, size in enumerate(shape)]
    inferred = [dims.equal(size, -1) for size in shape]
    x.graph.require(dims.at_most(sum(inferred), 1), "the new shape is {}, but only one size may be -1.", tuple(shape))
    known = [dims.select(flag, 1, size) for flag, size in zip(inferred, shape)]
    rest: Dim = x.size
    for size in known:  # One at a time, so that open sizes cancel.
        rest = dims.floor_div(rest, size)
    sizes = tuple(as_size(x.graph, dims.select(flag, rest, size)) for flag, size in zip(inferred, known))
    message = "shape {} cannot be reshaped to {}: both must hold the same number of elements."
    x.graph.require(dims.equal(dims.product(sizes), x.size), message, x.shape, tuple(shape))
    return reshape(x, sizes)


def reshape_by_tensor(x: Value, shape: Value, *, skips_zeros: bool = False) -> Value:
    """`reshape_inferring` for sizes that only a run can tell.

    The -1 is resolved on tensors, so that each size of the result is one symbol and not a formula of all the others.
    """
    asked = to_sizes(shape)
    limit_rank(len(asked))
    sizes = cast(reshape(shape, [len(asked)]), INT64)
    is_open = equal(sizes, -1)
    others = apply(Reduce("multiply", (0,)), where(is_open, 1, sizes))
    rest = x.size / maximum(others, 1)
    if skips_zeros:
        have = dims.product(dims.maximum(size, 1) for size in x.shape)
        rest = where(equal(others, 0), have / apply(Reduce("multiply", (0,)), maximum(sizes, 1)), rest)
    read = to_dims(where(is_open, rest, sizes))
    resolved = [size if dims.never_negative(size) else other for size, other in zip(asked, read)]
    only_one = dims.at_most(sum(dims.equal(size, -1) for size in asked), 1)
    x.graph.require(only_one, "the new shape is {}, but only one size may be -1.", asked)
    result = tuple(as_size(x.graph, size) for size in resolved)
    message = "shape {} cannot be reshaped to {}: both must hold the same number of elements."
    x.graph.require(dims.equal(dims.product(result), x.size), message, x.shape, asked)
    return reshape(x, result)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    """`axes` are positions in the result."""
    limit_rank(rank := x.rank + len(axes))
    added, sizes = normalize_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    removed = normalize_axes(axes, x.rank)
    for axis in removed:
        message = f"axis {axis} of shape {{}} cannot be removed: its size must be 1."
        x.graph.require(dims.equal(x.shape[axis], 1), message, x.shape)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in removed])


def along_axis(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis of a tensor of `rank` axes."""
    return reshape(vector, [vector.size if other == axis % rank else 1 for other in range(rank)])


def transpose(x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == list(range(x.rank)) else apply(Transpose(tuple(perm)), x)


def move_axis(x: Value, source: int, target: int) -> Value:
    source, target = normalize_axis(source, x.rank), normalize_axis(target, x.rank)
    perm = [axis for axis in range(x.rank) if axis != source]
    return transpose(x, [*perm[:target], source, *perm[target:]])


def _check_no_more_axes(x: Value, shape: Sequence[Dim]) -> None:
    if x.rank > len(shape):
        raise InvalidModelError(f"{x.type} does not broadcast to {format_shape(tuple(shape))}: it has more axes.")


def broadcast_to(x: Value, shape: Sequence[Dim]) -> Value:
    _check_no_more_axes(x, shape)
    x, sizes = with_rank(x, len(shape)), tuple(as_size(x.graph, size) for size in shape)
    return x if sizes == x.shape else apply(Broadcast(sizes), x)


def common_shape(graph: Graph, first: Shape, second: Shape) -> Shape:
    """What two shapes broadcast to. A run in which they cannot is stopped."""
    common = broadcast_shapes(first, second)
    message = "shapes {} and {} do not broadcast: sizes on each axis must be equal or 1."
    for shape in (first, second):
        for size, wanted in zip(reversed(shape), reversed(common)):
            graph.require(dims.either(dims.equal(size, wanted), dims.equal(size, 1)), message, first, second)
    return common


def broadcast_with(x: Value, shape: Sequence[Dim]) -> Value:
    """Broadcast both ways: a 1 in `shape` leaves that size of `x` as it is."""
    return broadcast_to(x, common_shape(x.graph, x.shape, tuple(as_size(x.graph, size) for size in shape)))


def zero(graph: Graph, dtype: DType) -> Value:
    """That of strings is the empty one."""
    return graph.constant(b"" if dtype == STRING else 0, dtype)


def zero_of(x: Value) -> Value:
    return zero(x.graph, x.dtype)


def full_like(x: Value, fill: Any, shape: Sequence[Dim] | None = None) -> Value:
    return broadcast_to(as_value(fill, x.graph, x.dtype), x.shape if shape is None else shape)


def _strided(x: Value, axis: int, start: Dim, step: Dim, size: Dim) -> Value:
    if (start, step, size) == (0, 1, x.shape[axis]):
        return x

    def only(wanted: Dim, others: Shape) -> Shape:
        return (*others[:axis], wanted, *others[axis + 1 :])

    return apply(Slice(only(start, (0,) * x.rank), only(step, (1,) * x.rank), only(size, x.shape)), x)


def narrow(x: Value, axis: int, start: Dim, size: Dim) -> Value:
    """`size` elements from `start`, which must all exist."""
    axis, size = normalize_axis(axis, x.rank), as_size(x.graph, size)
    for fits in (dims.at_most(0, start), dims.at_most(start + size, x.shape[axis])):
        x.graph.require(fits, f"axis {axis} of shape {{}} has no {{}} elements from {{}} on.", x.shape, size, start)
    return _strided(x, axis, start, 1, size)


def slice_axis(x: Value, axis: int, start: Dim, stop: Dim, step: Dim = 1) -> Value:
    """Python's `x[start:stop:step]` on one axis."""
    axis = normalize_axis(axis, x.rank)
    return _strided(x, axis, *slice_bounds(x.graph, x.shape[axis], start, stop, step))


def slice_bounds(graph: Graph, size: Dim, start: Dim, stop: Dim, step: Dim) -> tuple[Dim, Dim, Dim]:
    """The first index, the step and the number of elements of a Python slice."""
    graph.require(1 - dims.equal(step, 0), "a step is 0, but it must be positive or negative.")
    backwards = dims.less(step, 0)
    if isinstance(step, int) and abs(step) > (longest := max(min(dims.bounds(size)[1], 2**48), 1)):
        step = longest if step > 0 else -longest  # It takes the same one element, and cannot overflow.

    def within(bound: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= dims.MAX_MAGNITUDE:
            return (size if bound > 0 else 0) - backwards
        return dims.clamp(bound + dims.less(bound, 0) * size, -backwards, size - backwards)

    first, sign = within(start), 1 - 2 * backwards
    count = dims.ceil_div(dims.maximum((within(stop) - first) * sign, 0), dims.maximum(step * sign, 1))
    if isinstance(span := stop - start, int) and span >= 0 and step == 1:
        count = dims.minimum(count, span)  # Always so, but not provably: x[i : i + 1] has at most one element.
    return first, step, dims.maximum(count, 0)


def flip(x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    return _strided(x, axis, x.shape[axis] - 1, -1, x.shape[axis])


def roll(x: Value, axis: int, shift: Dim) -> Value:
    """Each element moves `shift` places on, and those that pass the end come back at the start."""
    axis = normalize_axis(axis, x.rank)
    size = x.shape[axis]
    moved = dims.clamp(shift % dims.maximum(size, 1), 0, size)
    parts = _strided(x, axis, size - moved, 1, moved), _strided(x, axis, 0, 1, size - moved)
    return concat(parts, axis)


def split(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    message = f"the parts have sizes {{}}, but they must add up to axis {axis} of shape {{}}."
    x.graph.require(dims.equal(sum(sizes), x.shape[axis]), message, tuple(sizes), x.shape)
    return [narrow(x, axis, start, size) for start, size in zip(itertools.accumulate(sizes, initial=0), sizes)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis = normalize_axis(axis, parts[0].rank)
    # Exporters join empty placeholders of any shape, and their runtimes let them.
    kept = [part for part in parts if part.rank != parts[0].rank or part.shape[axis] != 0] or parts[:1]
    return kept[0] if len(kept) == 1 else apply(Concat(axis), *kept)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def pad(x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Any = None) -> Value:
    """Pad with a scalar, by default zero or the empty string. A negative pad cuts."""
    if all(width == 0 for width in (*before, *after)):
        return x
    fill = as_value(("" if x.dtype == STRING else 0) if fill is None else fill, x.graph, x.dtype)
    added = [tuple(dims.maximum(width, 0) for width in side) for side in (before, after)]
    padded = apply(Pad(*added), x, reshape(fill, ())) if any(width != 0 for width in added[0] + added[1]) else x
    for axis, (size, a, b) in enumerate(zip(x.shape, before, after)):
        if not dims.never_negative(a) or not dims.never_negative(b):
            padded = narrow(padded, axis, dims.maximum(-a, 0), size + a + b)
    return padded


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, fill: Any = None) -> Value:
    leading, trailing = ([width if other == axis else 0 for other in range(x.rank)] for width in (before, after))
    return pad(x, leading, trailing, fill)


def shifted(x: Value, axis: int, by: int, fill: Any = None) -> Value:
    """Each element moves `by` places on, or back if that is negative, and `fill` takes the places that are left."""
    axis = normalize_axis(axis, x.rank)
    before, after = max(by, 0), max(-by, 0)
    return narrow(pad_axis(x, axis, before, after, fill), axis, after, x.shape[axis])


def extend(x: Value, axis: int, count: Dim) -> Value:
    """With `count` zeros at the end of an axis."""
    if x.constant is None or not isinstance(count, int):
        return pad_axis(x, axis, 0, count)
    # Unlike padding, joining two constants is folded whatever their size.
    shape = [count if other == axis else size for other, size in enumerate(x.constant.shape)]
    return concat([x, x.graph.constant(np.zeros(shape, x.dtype))], axis)


def positions_along(x: Value, axis: int) -> Value:
    """Each element's index on one axis, shaped to broadcast against `x`."""
    return along_axis(iota(x.graph, x.shape[axis]), axis, x.rank)


def require_shape(x: Value, shape: Sequence[Dim], name: str) -> Value:
    """`x`, which must have this shape, typed so that later steps know it has."""
    shape = tuple(shape)
    message = f"the shape of {name} is {{}}, but it must be {{}}."
    x.graph.require(int(x.rank == len(shape)), message, x.shape, shape)
    for size, wanted in zip(x.shape, shape):
        x.graph.require(dims.equal(size, wanted), message, x.shape, shape)
    known = tuple(size if isinstance(size, int) else wanted for size, wanted in zip(x.shape, shape))
    return x if known == x.shape else apply(Slice((0,) * x.rank, (1,) * x.rank, known), x)


def stretch_to(x: Value, shape: Sequence[Dim]) -> Value:
    """`x` as an operand that broadcasts to `shape` and cannot enlarge it. Sizes of 1 are not spread out."""
    _check_no_more_axes(x, shape)
    return stretchable(x, tuple(shape), [x.shape, tuple(shape)])


def _repeat(x: Value, axis: int, count: Dim, copies_axis: int) -> Value:
    if count == 1:
        return x
    count, before, after = as_size(x.graph, count), x.shape[:axis], x.shape[axis + 1 :]
    copies = broadcast_to(unsqueeze(x, [copies_axis]), (*x.shape[:copies_axis], count, *x.shape[copies_axis:]))
    return reshape(copies, (*before, count * x.shape[axis], *after))


def tile(x: Value, axis: int, count: Dim) -> Value:
    """a, b becomes a, b, a, b."""
    axis = normalize_axis(axis, x.rank)
    return _repeat(x, axis, count, axis)


def repeat_each(x: Value, axis: int, count: Dim) -> Value:
    """a, b becomes a, a, b, b."""
    axis = normalize_axis(axis, x.rank)
    return _repeat(x, axis, count, axis + 1)

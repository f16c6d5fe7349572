"""Reductions over axes and over windows, and the scatter that is the gradient of the latter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opweave import ops
from opweave.frontends.stablehlo.bodies import extreme_with_place, is_at_least, simple_function
from opweave.frontends.stablehlo.operators.indexing import scattered
from opweave.frontends.stablehlo.operators.shapes import padded
from opweave.frontends.stablehlo.signatures import Body, Ints, NodeContext, custom_call, hlo_op
from opweave.ir import dims
from opweave.ir.broadcasting import elementwise
from opweave.ir.dims import Shape
from opweave.ir.dtypes import FLOATS, INT32, INT64, TINY_FLOATS, DType
from opweave.ir.graph import Value
from opweave.ir.prims.movement import Broadcast
from opweave.ir.prims.reduction import identity
from opweave.ops import combining, ordering, pool_gradients, windows

_REDUCTIONS = {"add": ops.reduce_sum, "multiply": ops.reduce_prod, "maximum": ops.reduce_max, "minimum": ops.reduce_min}


def _is_neutral(first: Value, function: str) -> bool:
    return first.constant is not None and bool(first.constant == identity(function, first.dtype))


def _with_identity(x: Value) -> Value:
    """Most of the tiniest floats lack infinities, and one even lacks zero, so they are reduced in float32."""
    return ops.widen(x) if x.dtype in TINY_FLOATS else x


def _begun_with(first: Value, reduced: Value, function: str, body: Body) -> Sequence[Value]:
    if reduced.dtype == first.dtype:
        return [reduced] if _is_neutral(first, function) else body(first, reduced)
    return [ops.cast(elementwise(function, ops.widen(first), reduced), first.dtype)]


def _halves(operands: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _by_body(body: Body) -> combining.Combine:
    return lambda left, right: body(*left, *right)


def _counts_along(places: Value, axis: int) -> bool:
    """Whether they are 0, 1, 2 and so on along an axis that is not empty."""
    size = places.shape[axis]
    compact = places.operands[0] if isinstance(places.op, Broadcast) else places
    if compact.constant is None or compact.shape[axis] != size or not size or places.dtype not in (INT32, INT64):
        return False
    return bool((np.moveaxis(compact.constant, axis, -1) == np.arange(compact.constant.shape[axis])).all())


def _first_extreme(x: Value, function: str, axis: int, dtype: DType) -> tuple[Value, Value]:
    found = ops.equal(x, _REDUCTIONS[function](x, [axis], keepdims=True))
    found = found | ops.is_nan(x) if x.dtype in FLOATS else found
    places = ops.cast(ops.positions_along(x, axis), dtype)
    place = ops.reduce_min(ops.where(found, places, x.shape[axis] - 1), [axis], keepdims=True)
    return ops.squeeze(ops.take_along_axis(x, place, axis), [axis]), ops.squeeze(place, [axis])


@hlo_op("reduce")
def reduce(*operands: Value, dimensions: Ints, node: NodeContext) -> Sequence[Value]:
    (tensors, initial), [body] = _halves(node.promoted(operands)), node.bodies
    x = tensors[0]
    if (function := simple_function(body, x.dtype)) in _REDUCTIONS:
        reduced = _REDUCTIONS[function](_with_identity(x), dimensions) if dimensions else x
        return _begun_with(initial[0], reduced, function, body)
    if (extreme := extreme_with_place(body)) and len(dimensions) == 1 and _counts_along(tensors[1], dimensions[0]):
        return body(*initial, *_first_extreme(x, extreme, dimensions[0], tensors[1].dtype))
    kept = [axis for axis in range(x.rank) if axis not in dimensions]
    shape = (*(x.shape[axis] for axis in kept), dims.product(x.shape[axis] for axis in dimensions))
    rows = [ops.reshape(ops.transpose(each, (*kept, *sorted(dimensions))), shape) for each in tensors]
    return combining.reduce_rows(rows, initial, _by_body(body))


@dataclass(frozen=True)
class _Windows:
    """Windows over every axis, restated for [batch, *space, channels]. Outer axes that do not slide are merged."""

    shape: Shape
    start: int
    end: int
    window: Ints
    sliding: windows.Sliding

    @classmethod
    def of(cls, x: Value, sizes: Shape, steps: Shape, gaps: Shape, pads: Shape) -> _Windows:
        window, strides, dilations = (tuple(ops.decide(x.graph, dim) for dim in each) for each in (sizes, steps, gaps))
        settings = list(zip(window, strides, pads[0::2], pads[1::2], strict=True))
        slides = [axis for axis, each in enumerate(settings) if each != (1, 1, 0, 0)] or [0]
        span = slice(slides[0], slides[-1] + 1)
        sliding = windows.Sliding(strides[span], dilations[span], pads[0::2][span], pads[1::2][span])
        return cls(x.shape, span.start, min(span.stop, x.rank), window[span], sliding)

    def packed(self, x: Value) -> Value:
        return ops.reshape(
            x, (dims.product(x.shape[: self.start]), *x.shape[self.start : self.end], dims.product(x.shape[self.end :]))
        )

    def unpacked(self, x: Value) -> Value:
        return ops.reshape(x, (*self.shape[: self.start], *x.shape[1:-1], *self.shape[self.end :]))

    def rows(self, x: Value, fill: Value) -> Value:
        """What each window meets, along a new last axis."""
        none = (0,) * len(self.window)
        x = ops.pad(self.packed(x), (0, *self.sliding.before, 0), (0, *self.sliding.after, 0), fill)
        met = windows.patches(x, self.window, windows.Sliding(self.sliding.strides, self.sliding.dilations, none, none))
        return ops.move_axis(ops.reshape(met, (*met.shape[: x.rank - 1], math.prod(self.window), x.shape[-1])), -2, -1)


def _running(x: Value, function: str, window: Shape, steps: Shape, pads: Shape) -> Value | None:
    """JAX writes a cumulative reduction as windows as long as the axis, which would take quadratic time."""
    for axis, size in enumerate(x.shape):
        for reach in ((size - 1, 0), (0, size - 1)):
            wanted = [(size, *reach) if each == axis else (1, 0, 0) for each in range(x.rank)]
            if list(zip(window, pads[0::2], pads[1::2])) == wanted and set(steps) == {1}:
                return ordering.cumulative(x, function, axis, reverse=reach[1] != 0)
    return None


def _dilated(x: Value, fill: Value, steps: Shape) -> Value:
    return padded(x, fill, (0,) * len(steps), (0,) * len(steps), [step - 1 for step in steps])


def _reduced_windows(
    operands: Sequence[Value], body: Body, window: Shape, strides: Shape, spread: Shape, dilations: Shape, pads: Shape
) -> Sequence[Value]:
    tensors, initial = _halves(operands)
    x, function = tensors[0], simple_function(body, tensors[0].dtype)
    if not window:
        return body(*initial, *tensors)
    if function in _REDUCTIONS:  # XLA counts the initial value once, and not again for padding.
        x = _with_identity(x)
        reduced = _running(x, function, window, (*strides, *spread, *dilations), pads)
        if reduced is None:
            x = _dilated(x, x.graph.constant(identity(function, x.dtype), x.dtype), spread)
            over = _Windows.of(x, window, strides, dilations, pads)
            reduced = over.unpacked(windows.pool(over.packed(x), function, over.window, over.sliding))
        return _begun_with(initial[0], reduced, function, body)
    tensors = [_dilated(each, first, spread) for each, first in zip(tensors, initial)]
    over = _Windows.of(tensors[0], window, strides, dilations, pads)
    rows = list(map(over.rows, tensors, initial))
    return list(map(over.unpacked, combining.reduce_rows(rows, initial, _by_body(body))))


@hlo_op("reduce_window")
def reduce_window(
    *operands: Value,
    base_dilations: Ints,
    padding: Ints,
    window_dilations: Ints,
    window_dimensions: Ints,
    window_strides: Ints,
    node: NodeContext,
) -> Sequence[Value]:
    settings = window_dimensions, window_strides, base_dilations, window_dilations, padding
    return _reduced_windows(node.promoted(operands), node.bodies[0], *settings)


@custom_call("stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*operands: Value, node: NodeContext) -> Sequence[Value]:
    return _reduced_windows(node.promoted(operands[:-5]), node.bodies[0], *map(ops.to_sizes, operands[-5:]))


@hlo_op("select_and_scatter")
def select_and_scatter(
    x: Value,
    source: Value,
    first: Value,
    *,
    padding: Ints,
    window_dimensions: Ints,
    window_strides: Ints,
    node: NodeContext,
) -> Value:
    (keeps, combine), (source, first) = node.bodies, node.promoted([source, first])
    over = _Windows.of(x, window_dimensions, window_strides, (1,) * x.rank, padding)
    if (
        x.dtype in FLOATS
        and simple_function(combine, x.dtype) == "add"
        and _is_neutral(first, "add")
        and is_at_least(keeps)
    ):
        packed, settings = over.packed(x), (over.window, over.sliding)
        places = pool_gradients.survivors(packed, *settings)
        return over.unpacked(pool_gradients.to_places(over.packed(source), places, packed.shape[1:-1], *settings))

    def chosen(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        """A place of -1 is in the padding."""
        stays = (right[1] < 0) | ((left[1] >= 0) & keeps(left[0], right[0])[0])
        return [ops.where(stays, a, b) for a, b in zip(left, right)]

    initial = ops.zero_of(x), x.graph.constant(-1, INT64)
    rows = list(map(over.rows, (x, ops.reshape(ops.iota(x.graph, x.size), x.shape)), initial))
    places = ops.reshape(combining.reduce_rows(rows, initial, chosen)[1], (source.size,))
    [flat] = scattered(
        [ops.broadcast_to(first, (x.size,))], [places], [ops.reshape(source, places.shape)], places >= 0, combine, 0
    )
    return ops.reshape(flat, x.shape)

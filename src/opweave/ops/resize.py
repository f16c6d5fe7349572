"""Resizing, and sampling at fractional coordinates. Element i of an axis lies at coordinate i."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opweave import ops
from opweave.errors import UnsupportedError
from opweave.ir import dims
from opweave.ir.broadcasting import as_value
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32, INT64, STRING, DType
from opweave.ir.graph import Value

EXACT_DENOMINATOR = 256  # A size times a scale with no more fraction bits than this is not rounded in practice.
LEAST_COMMON_SCALE = 2**-10
MAX_CORNERS = 256  # Around one sample. Each is compiled on its own, and each axis multiplies them.

Rounding: TypeAlias = Callable[[Value], Value]


def round_half_down(x: Value) -> Value:
    return ops.ceil(x - 0.5)


def round_half_up(x: Value) -> Value:
    return ops.floor(x + 0.5)


@dataclass(frozen=True)
class Filter:
    radius: int
    weight: Callable[[Value], Value]  # Of the distance, which is never negative.


LINEAR = Filter(1, lambda distance: ops.maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution, factored so that whole distances give exact zeros."""

    def weight(distance: Value) -> Value:
        near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
        far = a * (distance - 1) * (distance - 2) * (distance - 2)
        return ops.where(distance < 1, near, ops.where(distance < 2, far, 0))

    return Filter(2, weight)


def scaled_size(size: Dim, scale: Value) -> Dim:
    """floor(size * scale), with the product rounded to the dtype of the scalar `scale`."""
    if scale.constant is not None and not isinstance(size, int):
        numerator, denominator = float(scale.constant).as_integer_ratio()
        if denominator <= EXACT_DENOMINATOR:
            return size * numerator // denominator
    return ops.to_dim(ops.cast(scale * size, INT64))


def ratio(like: Value, size: Dim, source: Dim, dtype: DType = FLOAT32) -> Value:
    """The scale that takes `source` elements to `size`, as a constant wherever the open sizes cancel."""
    if size == source:
        return like.graph.constant(1, dtype)
    for multiple, base in ((size, source), (source, size)):
        factor = multiple // base if base != 0 else 0
        if isinstance(factor, int) and factor > 0 and factor * base == multiple:
            return like.graph.constant(factor if base == source else 1 / factor, dtype)
    return as_value(size, like.graph, dtype) / dims.maximum(source, 1)


@dataclass(frozen=True)
class Stretch:
    """How one axis changes. Its methods give, for each new element, its coordinate among the old ones."""

    source: Dim
    size: Dim
    scale: Value  # A float scalar, which need not be exactly size / source.

    def _number(self, dim: Dim) -> Value:
        return as_value(dim, self.scale.graph, self.scale.dtype)

    def positions(self) -> Value:
        return ops.cast(ops.iota(self.scale.graph, self.size), self.scale.dtype)

    def asymmetric(self) -> Value:
        return self.positions() / self.scale

    def half_pixel(self) -> Value:
        return (self.positions() + 0.5) / self.scale - 0.5

    def half_pixel_unshifted(self) -> Value:
        return ops.where(ops.equal(self.scale, 1), self.positions(), (self.positions() + 0.5) / self.scale)

    def half_pixel_or_first(self) -> Value:
        return ops.where(self._number(self.size) > 1, self.half_pixel(), 0)

    def half_pixel_symmetric(self) -> Value:
        """Shares what rounding the size has cut off between the two ends."""
        kept = self._number(self.size) / (self.scale * self.source)
        return self._number(self.source) / 2 * (1 - kept) + (self.positions() + 0.5) / self.scale - 0.5

    def align_corners(self) -> Value:
        return self.positions() * (self.source - 1) / dims.maximum(self.size - 1, 1)

    def crop(self, start: Value, end: Value) -> Value:
        """Aligns the corners with `start` and `end`, which are 0 and 1 for the whole axis."""
        last = self._number(self.source - 1)
        spread = start * last + self.positions() * (end - start) * last / dims.maximum(self.size - 1, 1)
        return ops.where(self._number(self.size) > 1, spread, 0.5 * (start + end) * last)


def clamped_index(place: Value, size: Dim) -> Value:
    # The first clip keeps the cast in range, and the second catches NaN.
    return ops.clip(ops.cast(ops.clip(place, 0, size), INT64), 0, size - 1)


def _inside(place: Value, size: Dim) -> Value:
    return (place >= 0) & (place <= size - 1)


def _total(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def _taps(coordinates: Value, kernel: Filter) -> Iterator[tuple[Value, Value]]:
    """The whole coordinates that the filter reaches, each with its weight."""
    for offset in range(1 - kernel.radius, kernel.radius + 1):
        place = ops.floor(coordinates) + offset
        yield place, kernel.weight(ops.absolute(place - coordinates))


def take_nearest(x: Value, axis: int, coordinates: Value, rounding: Rounding) -> Value:
    return ops.take(x, clamped_index(rounding(coordinates), x.shape[axis]), axis)


def _weighted(items: Value, weights: Value, skip_zeros: bool) -> Value:
    product = items * ops.cast(weights, items.dtype)
    return ops.where(ops.equal(weights, 0), 0, product) if skip_zeros else product


def interpolate(
    x: Value, axis: int, coordinates: Value, kernel: Filter, *, exclude_outside: bool = False, skip_zeros: bool = False
) -> Value:
    """Sample one axis at a vector of coordinates. Taps outside it repeat the edge, unless they are excluded.

    With `skip_zeros`, an infinity or a NaN does not reach the results that give it no weight.
    """
    size = x.shape[axis]
    places, weights = zip(*_taps(coordinates, kernel))
    if exclude_outside:
        kept = [ops.where(_inside(place, size), weight, 0) for place, weight in zip(places, weights)]
        weights = tuple(weight / _total(kept) for weight in kept)
    items = (ops.take(x, clamped_index(place, size), axis) for place in places)
    spread = (ops.along_axis(weight, axis, x.rank) for weight in weights)
    return _total([_weighted(item, weight, skip_zeros) for item, weight in zip(items, spread)])


def interpolate_antialiased(
    x: Value,
    axis: int,
    coordinates: Value,
    kernel: Filter,
    scale: Value,
    *,
    exclude_outside: bool = False,
    skip_zeros: bool = False,
) -> Value:
    """As `interpolate`, with the filter widened by 1 / scale where the axis shrinks."""
    if scale.constant is not None and scale.constant >= 1:
        return interpolate(x, axis, coordinates, kernel, exclude_outside=exclude_outside, skip_zeros=skip_zeros)
    size, count, shrink = x.shape[axis], coordinates.size, ops.minimum(scale, 1)
    radius = ops.ceil(kernel.radius / shrink)
    if scale.constant is None or scale.constant < LEAST_COMMON_SCALE:
        radius = ops.minimum(radius, 2 * kernel.radius * size)  # Only the scale of an empty result asks for more.
    reach = dims.maximum(ops.to_dim(ops.cast(radius, INT64)), 1)
    centres = ops.unsqueeze(coordinates, [1])
    places = ops.floor(centres) + ops.cast(ops.iota(x.graph, 2 * reach) + (1 - reach), coordinates.dtype)
    weights = kernel.weight(ops.absolute(places - centres) * shrink)
    weights = ops.where(_inside(places, size), weights, 0) if exclude_outside else weights
    weights = weights / ops.reduce_sum(weights, [1], keepdims=True)
    # The indices are one vector, so that the layout pass can move a transpose past the gather.
    items = ops.take(x, ops.reshape(clamped_index(places, size), (places.size,)), axis)
    items = ops.reshape(items, (*x.shape[:axis], count, 2 * reach, *x.shape[axis + 1 :]))
    weights = ops.reshape(weights, (count, 2 * reach, *(1,) * (x.rank - axis - 1)))
    return ops.reduce_sum(_weighted(items, weights, skip_zeros), [axis + 1])


def fill_outside(x: Value, axis: int, coordinates: Value, source: Dim, fill: Value) -> Value:
    """Replace what was sampled beyond the ends of an axis that had `source` elements."""
    return ops.where(ops.along_axis(_inside(coordinates, source), axis, x.rank), x, fill)


def _reflected(place: Value, size: Dim, align_corners: bool) -> Value:
    """Mirrored about the centres of the edge elements if corners are aligned, else about their outer sides."""
    period = dims.maximum(2 * size - 2 if align_corners else 2 * size, 1)
    shift = 0 if align_corners else 0.5
    phase = ops.remainder(ops.absolute(place + shift), period)
    return ops.minimum(phase, period - phase) - shift


def grid_sample(x: Value, grid: Sequence[Value], kernel: Filter | None, padding: str, align_corners: bool) -> Value:
    """Sample [batch, *space, channels] at points, with the nearest element if there is no filter.

    `grid` has a [batch, *points] tensor for each spatial axis, on which -1 and 1 are the ends of that axis.
    `padding` says what lies beyond them: "zeros", "border" or "reflection".
    """
    coordinates = [
        (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        for unit, size in zip(grid, x.shape[1:-1])
    ]
    return sample(x, coordinates, kernel, padding, align_corners)


def sample(x: Value, grid: Sequence[Value], kernel: Filter | None, padding: str, align_corners: bool = False) -> Value:
    """As `grid_sample`, on a grid that counts in elements."""
    if kernel and (corners := (2 * kernel.radius) ** len(grid)) > MAX_CORNERS:
        raise UnsupportedError(
            f"on {len(grid)} axes a sample blends {corners:,} elements, but the most is {MAX_CORNERS}."
        )
    by_axis = []
    for at, size in zip(grid, x.shape[1:-1]):
        taps = list(_taps(at, kernel)) if kernel else [(ops.round_half_even(at), ops.full_like(at, 1, (1,) * at.rank))]
        if padding == "reflection":
            taps = [(_reflected(place, size, align_corners), weight) for place, weight in taps]
        by_axis.append([(clamped_index(place, size), _inside(place, size), weight) for place, weight in taps])
    batch = ops.along_axis(ops.iota(x.graph, x.shape[0]), 0, grid[0].rank)
    terms = []
    for corner in itertools.product(*by_axis):
        indices, insides, weights = zip(*corner)
        term = ops.gather(x, [batch, *indices])
        if kernel:
            term = term * ops.cast(ops.unsqueeze(functools.reduce(operator.mul, weights), [-1]), x.dtype)
        if padding == "zeros":
            inside = ops.unsqueeze(functools.reduce(operator.and_, insides), [-1])
            term = ops.where(inside, term, x.graph.constant("" if x.dtype == STRING else 0, x.dtype))
        terms.append(term)
    return _total(terms)

"""Convolution and pooling at places that are data, over [batch, *space, channels]."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Graph, Value
from opweave.ops import checks, control, resize
from opweave.ops.windows import Sliding


@ops.in_wide_floats
def deformable_conv(
    x: Value, weights: Value, offsets: Sequence[Value], mask: Value | None, sliding: Sliding, *, groups: int
) -> Value:
    """A convolution whose taps are moved and then interpolated linearly. Beyond the border there are zeros.

    `weights` is [*window, channels / groups, filters]. `mask`, and the `offsets` for each spatial axis, are
    [batch, parts, *window, *positions], where a part is a run of channels that move together.
    """
    graph, rank = x.graph, len(offsets)
    (batch, *space, channels), (*window, depth, filters) = x.shape, weights.shape
    parts, positions = offsets[0].shape[1], offsets[0].shape[2 + rank :]
    points = (batch * parts, *window, *positions)
    coordinates = []
    for axis, offset in enumerate(offsets):
        tap = ops.along_axis(ops.iota(graph, window[axis]), 1 + axis, len(points))
        position = ops.along_axis(ops.iota(graph, positions[axis]), 1 + rank + axis, len(points))
        place = position * sliding.strides[axis] + tap * sliding.dilations[axis] - sliding.before[axis]
        coordinates.append(ops.cast(place, x.dtype) + ops.reshape(ops.widen(offset), points))
    width = dims.floor_div(channels, parts)
    images = ops.move_axis(ops.reshape(x, (batch, *space, parts, width)), -2, 1)
    samples = resize.sample(ops.reshape(images, (batch * parts, *space, width)), coordinates, resize.LINEAR, "zeros")
    if mask is not None:
        samples = samples * ops.reshape(ops.widen(mask), (*points, 1))

    taps, count = dims.product(window), dims.product(positions)
    samples = ops.transpose(ops.reshape(samples, (batch, parts, taps, count, width)), (0, 3, 2, 1, 4))
    rows = ops.move_axis(ops.reshape(samples, (batch * count, taps, groups, depth)), 2, 0)
    columns = ops.move_axis(ops.reshape(ops.widen(weights), (taps * depth, groups, filters // groups)), 1, 0)
    products = ops.matmul(ops.reshape(rows, (groups, batch * count, taps * depth)), columns)
    return ops.reshape(ops.move_axis(products, 0, 1), (batch, *positions, filters))


def _bin_pixels(first: Value, last: Value, bins: int, size: Dim) -> tuple[Value, Value]:
    """Each bin's pixels on one axis, [bins, most], where short bins repeat their last; and which bins have any."""
    step = ops.maximum(last - first + 1, 1) / bins
    at = ops.unsqueeze(ops.cast(ops.iota(first.graph, bins), first.dtype), [1])
    edges = ops.floor(at * step) + first, ops.ceil((at + 1) * step) + first
    start, stop = (ops.cast(ops.where(edge > 0, ops.minimum(edge, size), 0), INT64) for edge in edges)
    most = dims.maximum(ops.to_dim(ops.reduce_max(stop - start)), 0)
    return ops.clip(start + ops.iota(first.graph, most), 0, ops.maximum(stop - 1, 0)), start < stop


def max_pool_regions(x: Value, corners: Value, images: Value, bins: tuple[int, int]) -> Value:
    """The maximum of each bin of each region, [regions, *bins, channels]. A bin outside the image gives 0.

    `corners` is [regions, 4]: the first row and column and then the last ones, as whole numbers in a float type.
    """
    checks.require_within(images, x.shape[0] - 1, "a batch index")

    # A loop over the regions, so that a large one does not make the small ones costly.
    def pool(_: Graph, carried: Sequence[Value], region: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        image, (top, left, bottom, right) = region[0], ops.split(region[1], 0, (1, 1, 1, 1))
        rows, has_rows = _bin_pixels(top, bottom, bins[0], x.shape[1])
        columns, has_columns = _bin_pixels(left, right, bins[1], x.shape[2])
        pixels = ops.gather(x, [image, ops.unsqueeze(rows, (1, 3)), ops.unsqueeze(columns, (0, 2))])
        return [], [ops.where(ops.unsqueeze(has_rows, [1]) & has_columns, ops.reduce_max(pixels, (2, 3)), 0)]

    return control.scan([], [images, corners], pool)[0]

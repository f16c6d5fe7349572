"""Affine frames in the plane: fitting one round some points, and taking points and images through one.

A point is (x, y) on the last axis. A frame is [batch, 2, 3], and maps the column (x, y, 1) of a crop to its source.
"""

from __future__ import annotations

from opweave import ops
from opweave.ir.graph import Value
from opweave.ops import resize


def _turned(x: Value, y: Value, angle: Value) -> tuple[Value, Value]:
    return x * ops.cos(angle) - y * ops.sin(angle), x * ops.sin(angle) + y * ops.cos(angle)


def enclosing(points: Value, angle: Value, sizes: tuple[int, int], margins: tuple[float, float]) -> Value:
    """That of the least box round [batch, count, 2] points whose x axis lies at the [batch, 1, 1] `angle`.

    The box grows about its centre by the factors `margins`, and is cut into `sizes` pixels. Both list x first.
    """
    x, y = ops.split(points, 2, [1, 1])
    upright = ops.concat(_turned(x, y, -angle), 2)
    low, high = (reduce(upright, [1], keepdims=True) for reduce in (ops.reduce_min, ops.reduce_max))
    extent = (high - low) * points.graph.constant(margins, points.dtype)
    across, down = ops.split(extent / points.graph.constant(sizes, points.dtype), 2, [1, 1])
    left, top = ops.split((low + high - extent) / 2, 2, [1, 1])
    zero = ops.full_like(across, 0)
    return ops.concat(_turned(ops.concat([across, zero, left], 2), ops.concat([zero, down, top], 2), angle), 1)


def mapped(points: Value, frame: Value) -> Value:
    """Of [batch, count, 2] points."""
    linear, shift = ops.split(ops.matrix_transpose(frame), 1, [2, 1])
    return ops.matmul(points, linear) + shift


def crop(images: Value, frame: Value, height: int, width: int) -> Value:
    """Bilinear samples of channels-last images at the pixels' centres. Those beyond the outer centres are zeros."""
    rows, columns = (ops.cast(ops.iota(images.graph, size), frame.dtype) + 0.5 for size in (height, width))
    grid = [ops.broadcast_to(each, (height, width)) for each in (columns, ops.unsqueeze(rows, [1]))]
    places = mapped(ops.reshape(ops.stack(grid, 2), (1, height * width, 2)), frame) - 0.5
    x, y = ops.split(ops.reshape(places, (images.shape[0], height, width, 2)), 3, [1, 1])
    inside = (x >= 0) & (x <= images.shape[2] - 1) & (y >= 0) & (y <= images.shape[1] - 1)
    samples = resize.sample(images, [ops.squeeze(each, [3]) for each in (y, x)], resize.LINEAR, "border")
    return ops.where(inside, samples, 0)

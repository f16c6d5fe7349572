"""Resizing images, and choosing among boxes."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import require_rank
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOATS, INT32, INTEGERS, UINT8
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, suppression
from opweave.ops.image_grids import Grid
from opweave.ops.shapes import as_size


def _grid(x: Value, size: Value, align_corners: bool, half_pixel: bool) -> Grid:
    require_rank(x, 4, "the input")
    sizes = ops.to_dims(ops.require_shape(size, (2,), "the new size"))
    for old, new in zip(x.shape[1:], sizes):
        message = "an image of {} is resized to {}, but each size must be at least 1."
        x.graph.require(dims.less(0, old) * dims.less(0, new), message, x.shape[1:3], sizes)
    return Grid(tuple(as_size(x.graph, each) for each in sizes), align_corners, half_pixel)


@tflite_op("RESIZE_NEAREST_NEIGHBOR", on_stored=True)
def resize_nearest(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    return _grid(x, size, align_corners, half_pixel_centers).nearest(x)


@tflite_op("RESIZE_BILINEAR", on_stored=True)
def resize_bilinear(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    if align_corners and half_pixel_centers:
        raise InvalidModelError("align_corners and half_pixel_centers are both set, but at most one may be.")
    grid = _grid(x, size, align_corners, half_pixel_centers)
    if x.dtype == UINT8:
        return grid.bilinear_through_floats(x)
    return grid.bilinear_in_fixed_point(x) if x.dtype in INTEGERS else grid.bilinear(x)


def _suppress(
    boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value, sigma: Value | None
) -> list[Value]:
    common_dtype("non-maximum suppression", boxes.tensor, scores.tensor, allowed=FLOATS)
    require_rank(scores, 1, "the scores")
    boxes = ops.require_shape(boxes, (scores.size, 4), "the boxes")
    most = as_size(boxes.graph, ops.to_dim(checks.single(limit, "max_output_size")))
    overlap, least = checks.single(overlap, "iou_threshold"), checks.single(least, "score_threshold")
    chosen, chosen_scores, count = suppression.suppress_by_heap(boxes, scores, most, overlap, least, sigma)
    return [ops.cast(chosen, INT32), chosen_scores, ops.cast(count, INT32)]


@tflite_op("NON_MAX_SUPPRESSION_V4")
def non_max_suppression(boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value) -> list[Value]:
    return _suppress(boxes, scores, limit, overlap, least, None)[::2]


@tflite_op("NON_MAX_SUPPRESSION_V5")
def soft_non_max_suppression(
    boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value, sigma: Value
) -> list[Value]:
    sigma = checks.single(sigma, "sigma")
    sigma.graph.require(1 - ops.to_dim(sigma < 0), "sigma is negative, but it must be at least 0.")
    return _suppress(boxes, scores, limit, overlap, least, None if sigma.constant == 0 else sigma)

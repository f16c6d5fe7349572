"""The operators of object detectors."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import one_dim
from opweave.frontends.onnx.operators.windows import channels_first, channels_last
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.dtypes import FLOAT32, FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, detection


@onnx_op("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    if scores.rank != 3:
        raise InvalidModelError(f"the scores are {scores.type}, but they need batch, class and box axes.")
    floats = (each.tensor for each in (boxes, scores, iou_threshold, score_threshold) if each is not None)
    common_dtype("NonMaxSuppression", *floats, allowed=frozenset({FLOAT32}))
    shape = (scores.shape[0], scores.shape[2], 4)
    columns = ops.matrix_transpose(ops.reshape(ops.require_shape(boxes, shape, "boxes"), shape))
    a, b = ops.split(columns, 1, (2, 2))
    edges = [a - b / 2, a + b / 2] if center_point_box else [ops.minimum(a, b), ops.maximum(a, b)]

    count = max_output_boxes_per_class
    limit = 0 if count is None else one_dim(count, "max_output_boxes_per_class")
    overlap = ops.full_like(scores, 0, ()) if iou_threshold is None else checks.single(iou_threshold, "iou_threshold")
    is_share = ops.to_dim((overlap >= 0) & (overlap <= 1))
    scores.graph.require(is_share, "iou_threshold is out of range: it must be from 0 to 1.")
    least_score = None if score_threshold is None else checks.single(score_threshold, "score_threshold")
    return detection.non_max_suppression(ops.concat(edges, 1), scores, limit, overlap, least_score)


@onnx_op("RoiAlign", since=10, through=15)
def roi_align_unshifted(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    return roi_align(
        x,
        rois,
        batch_indices,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@onnx_op("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
    use_maximum, bins = one_of("mode", mode, ("avg", "max")) == "max", (output_height, output_width)
    if min(bins) < 1:
        raise InvalidModelError(f"output_height and output_width are {list(bins)}, but each must be at least 1.")
    if sampling_ratio < 0:
        raise InvalidModelError(f"sampling_ratio is {sampling_ratio}, but it must be at least 0.")
    if x.rank != 4:
        raise InvalidModelError(f"the input is {x.type}, but it needs batch, channel, height and width axes.")
    common_dtype("RoiAlign", x.tensor, rois.tensor, allowed=FLOATS)
    images = ops.require_shape(
        checks.as_indices(batch_indices, "batch_indices"), (batch_indices.size,), "batch_indices"
    )
    corners = ops.widen(ops.require_shape(rois, (images.size, 4), "rois")) * spatial_scale
    is_shifted = coordinate_transformation_mode == "half_pixel"
    # Reversed, the columns are y2, x2, y1, x1.
    ends, starts = ops.split(ops.flip(corners - 0.5 if is_shifted else corners, 1), 1, (2, 2))
    spans = ends - starts if is_shifted else ops.maximum(ends - starts, 1)
    pooled = detection.roi_align(
        channels_last(x), starts, spans, images, bins=bins, samples=sampling_ratio, use_maximum=use_maximum
    )
    return channels_first(pooled)

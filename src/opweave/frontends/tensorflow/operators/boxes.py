"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOAT32, INT32
from opweave.ir.graph import Graph, Value
from opweave.ops import control, ranked_suppression
from opweave.ops.shapes import as_size


def _limit(limit: Value, name: str = "max_output_size", least: int = 0) -> Dim:
    count = number_in(limit, name)
    limit.graph.require(dims.at_most(least, count), f"{name} is {{}}, but it must be at least {least}.", count)
    return as_size(limit.graph, count)


def _threshold(x: Value, scores: Value, name: str) -> Value:
    """It is rounded to the type of the scores."""
    return ops.widen(ops.cast(ops.require_shape(x, (), name), scores.dtype))


def _overlap(x: Value, scores: Value) -> Value:
    x = _threshold(x, scores, "iou_threshold")
    x.graph.require(ops.to_dim((x >= 0) & (x <= 1)), "iou_threshold is out of range: it must be from 0 to 1.")
    return x


def _scored(rows: Value, scores: Value, columns: Dim, name: str) -> tuple[Value, Value]:
    if scores.rank != 1:
        raise InvalidModelError(f"the scores are {scores.type}, but they must be a vector.")
    return ops.widen(ops.require_shape(rows, (scores.size, columns), name)), ops.widen(scores)


def _padded(x: Value, limit: Dim) -> Value:
    return ops.scatter(ops.full_like(x, 0, (limit,)), [ops.iota(x.graph, x.size)], x)


@tf_op("NonMaxSuppression")
def suppress_by_attribute(boxes: Value, scores: Value, limit: Value, *, iou_threshold: float) -> Value:
    return suppress(boxes, scores, limit, boxes.graph.constant(iou_threshold, FLOAT32))


@tf_op("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value | None = None) -> Value:
    least = boxes.graph.constant(np.finfo(scores.dtype).min) if least is None else least
    overlap, least = _overlap(overlap, scores), _threshold(least, scores, "score_threshold")
    boxes, scores = _scored(boxes, scores, 4, "the boxes")
    conflicts = ranked_suppression.overlapping(boxes, overlap)
    return ops.cast(ranked_suppression.choose(scores, _limit(limit), least, conflicts), INT32)


@tf_op("NonMaxSuppressionV4")
def suppress_and_count(
    boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value, *, pad_to_max_output_size: bool
) -> list[Value]:
    chosen = suppress(boxes, scores, limit, overlap, least)
    count = boxes.graph.from_dims(chosen.size, INT32)
    return [_padded(chosen, _limit(limit)) if pad_to_max_output_size else chosen, count]


@tf_op("NonMaxSuppressionV5")
def suppress_softly(
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    least: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    """With a positive sigma, iou_threshold has no effect."""
    dtype, most, overlap = scores.dtype, _limit(limit), _overlap(overlap, scores)
    least, sigma = _threshold(least, scores, "score_threshold"), _threshold(sigma, scores, "soft_nms_sigma")
    boxes.graph.require(ops.to_dim(sigma >= 0), "soft_nms_sigma is negative or NaN, but it must be at least 0.")
    boxes, scores = _scored(boxes, scores, 4, "the boxes")

    def soft(graph: Graph) -> Sequence[Value]:
        return ranked_suppression.choose_softly(boxes, graph.adopt(scores), most, least, sigma)

    def hard(graph: Graph) -> Sequence[Value]:
        conflicts = ranked_suppression.overlapping(boxes, overlap)
        chosen = ranked_suppression.choose(graph.adopt(scores), most, least, conflicts)
        return [chosen, ops.gather(scores, [chosen])]

    chosen, kept = control.cond(sigma > 0, soft, hard)
    results = [ops.cast(chosen, INT32), ops.cast(ops.require_shape(kept, chosen.shape, "the chosen scores"), dtype)]
    results = [_padded(each, most) if pad_to_max_output_size else each for each in results]
    return [*results, boxes.graph.from_dims(chosen.size, INT32)]


@tf_op("NonMaxSuppressionWithOverlaps")
def suppress_by_table(overlaps: Value, scores: Value, limit: Value, overlap: Value, least: Value) -> Value:
    overlap, least = _threshold(overlap, scores, "overlap_threshold"), _threshold(least, scores, "score_threshold")
    overlaps, scores = _scored(overlaps, scores, scores.size, "the overlaps")

    def conflicts(item: Value, chosen: Value) -> Value:
        return ~(ops.gather(overlaps, [item, chosen]) <= overlap)

    return ops.cast(ranked_suppression.choose(scores, _limit(limit), least, conflicts), INT32)


@tf_op("CombinedNonMaxSuppression")
def suppress_in_each_class(
    boxes: Value,
    scores: Value,
    class_limit: Value,
    limit: Value,
    overlap: Value,
    least: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    """Of equal scores the earlier class wins, and then the earlier box. TensorFlow's order is its C++ library's."""
    if (boxes.rank, scores.rank) != (4, 3):
        raise InvalidModelError(f"the boxes are {boxes.type} and the scores {scores.type}, but need 4 and 3 axes.")
    variants, classes = boxes.shape[2], scores.shape[2]
    boxes = ops.require_shape(boxes, (*scores.shape[:2], variants, 4), "the boxes")
    fits = dims.either(dims.equal(variants, 1), dims.equal(variants, classes))
    boxes.graph.require(
        fits, "each anchor has {} boxes, but must have 1 or one for each of {} classes.", variants, classes
    )
    each_class, most = _limit(class_limit, "max_output_size_per_class", 1), _limit(limit, "max_total_size", 1)
    most = dims.minimum(most, each_class * classes) if pad_per_class else most
    thresholds = _overlap(overlap, scores), _threshold(least, scores, "score_threshold")
    boxes, scores, labels, counts = ranked_suppression.choose_across_classes(
        boxes, scores, each_class, most, *thresholds
    )
    return [ops.clip(boxes, 0, 1) if clip_boxes else boxes, scores, ops.cast(labels, FLOAT32), ops.cast(counts, INT32)]

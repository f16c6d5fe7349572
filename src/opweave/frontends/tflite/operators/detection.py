"""The custom operator that ends a single-shot detector."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import require_rank
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, FLOAT64
from opweave.ir.graph import Value
from opweave.ops import detection, ordering


def _edges(offsets: Value, anchors: Value, scales: tuple[float, ...]) -> Value:
    """Top, left, bottom and right, as [4, boxes]. Both operands are [boxes, 4]: a centre, a height and a width."""
    offsets, anchors = (ops.matrix_transpose(ops.cast(each, FLOAT64)) for each in (offsets, anchors))
    divisors = ops.cast(offsets.graph.constant([[scale] for scale in scales], FLOAT32), FLOAT64)
    (shifts, growths), (centres, sizes) = (ops.split(each, 0, (2, 2)) for each in (offsets / divisors, anchors))
    centres, halves = ops.cast(shifts * sizes + centres, FLOAT32), ops.cast(0.5 * ops.exp(growths) * sizes, FLOAT32)
    return ops.concat([centres - halves, centres + halves], 0)


def _class_scores(predictions: Value, boxes: dims.Dim, classes: int) -> Value:
    """As [boxes, classes], without the background's."""
    require_rank(predictions, 3, "the class predictions")
    columns = predictions.shape[2]
    fits = dims.at_most(classes, columns) * dims.at_most(columns, classes + 1)
    message = f"each box has {{}} scores, but must have {classes}, or one more for the background."
    predictions.graph.require(fits, message, columns)
    predictions = ops.squeeze(ops.require_shape(predictions, (1, boxes, columns), "the class predictions"), [0])
    return ops.narrow(ops.cast(predictions, FLOAT32), 1, columns - classes, classes)


@tflite_op("TFLite_Detection_PostProcess", domain="custom")
def detection_post_process(
    offsets: Value,
    predictions: Value,
    anchors: Value,
    *,
    num_classes: int,
    max_detections: int,
    max_classes_per_detection: int,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    nms_score_threshold: float = 0,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
) -> list[Value]:
    """Boxes, classes, scores and their count. Rows that LiteRT leaves unwritten are zeros.

    Regular suppression is within each class. The fast kind ranks boxes by their best class, and gives each a row for
    several classes; of those with equal scores the earlier comes first, where LiteRT's order is its C++ library's.
    """
    classes, limit, each_box = int(num_classes), int(max_detections), int(max_classes_per_detection)
    class_limit = int(detections_per_class) if use_regular_nms else max(limit, 1)
    if min(classes, each_box, class_limit) < 1 or not 0 <= limit * each_box < 2**31:
        raise InvalidModelError(
            f"num_classes is {classes}, max_detections {limit}, max_classes_per_detection {each_box} and "
            f"detections_per_class {detections_per_class}, but they must be positive and give under 2**31 rows."
        )
    if not 0 < nms_iou_threshold <= 1:
        raise InvalidModelError(f"nms_iou_threshold is {nms_iou_threshold}, but it must be above 0 and at most 1.")
    require_rank(offsets, 3, "the box encodings")
    _, boxes, columns = offsets.shape
    fits = dims.equal(offsets.shape[0], 1) * dims.less(0, boxes) * dims.at_most(4, columns)
    message = "the box encodings have shape {}, but need one image, at least one box and at least 4 columns."
    offsets.graph.require(fits, message, offsets.shape)
    offsets = ops.reshape(ops.narrow(offsets, 2, 0, 4), (boxes, 4))  # Further columns are key points.
    edges = _edges(offsets, ops.require_shape(anchors, (boxes, 4), "the anchors"), (y_scale, x_scale, h_scale, w_scale))
    scores = _class_scores(predictions, boxes, classes)

    ranked = ops.matrix_transpose(scores if use_regular_nms else ops.reduce_max(scores, [1], keepdims=True))
    labels, places, count = detection.best_detections(
        edges, ranked, limit=limit, class_limit=class_limit, overlap=nms_iou_threshold, least_score=nms_score_threshold
    )
    if use_regular_nms:
        best, labels = (ops.unsqueeze(each, [1]) for each in (ops.gather(scores, [places, labels]), labels))
    else:
        best, labels = ordering.top_k(ops.take(scores, places, 0), min(each_box, classes), 1)
    corners = ops.unsqueeze(ops.matrix_transpose(ops.take(edges, places, 1)), [1])

    def rows(x: Value) -> Value:
        """From [limit, classes shown, …]."""
        x = ops.where(ops.positions_along(x, 0) < count, ops.cast(x, FLOAT32), 0)
        spare = (limit * (each_box - 1), 0) if use_regular_nms else (0, each_box - x.shape[1])
        padded = ops.pad(x, (0,) * x.rank, (*spare, 0)[: x.rank])
        return ops.reshape(padded, (1, limit * each_box, *x.shape[2:]))

    results = map(rows, (ops.broadcast_to(corners, (*best.shape, 4)), labels, best))
    return [*results, ops.reshape(ops.cast(count, FLOAT32), (1,))]

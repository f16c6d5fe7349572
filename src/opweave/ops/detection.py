"""Choosing among boxes, and pooling the features inside them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from opweave import ops
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Graph, Value
from opweave.ops import checks, control, ordering


def _overlaps(edges: Value, chosen: Value, threshold: Value) -> Value:
    """Which of the boxes in `edges`, [4, boxes], have an intersection over union with one of them above `threshold`."""
    top, left, bottom, right = (ops.take(edges, edges.graph.constant(at, INT64), 0) for at in range(4))

    def shared(low: Value, high: Value) -> Value:
        return ops.minimum(high, ops.take(high, chosen, 0)) - ops.maximum(low, ops.take(low, chosen, 0))

    height, width, areas = shared(top, bottom), shared(left, right), (bottom - top) * (right - left)
    common = height * width
    # Rounding must not lift the ratio of two equal boxes over a threshold of 1.
    ratio = ops.minimum(common / (areas + ops.take(areas, chosen, 0) - common), 1)
    return (height > 0) & (width > 0) & (ratio > threshold)


def non_max_suppression(edges: Value, scores: Value, limit: Dim, overlap: Value, least_score: Value | None) -> Value:
    """Rows of (image, class, box): for each class of each image up to `limit` boxes, the best first.

    `edges` is [images, 4, boxes], with two low edges and then the two high ones. `scores` is [images, classes, boxes].
    Of equal scores the earlier wins.
    """
    graph, (images, classes, boxes) = scores.graph, scores.shape
    has_work = dims.less(0, scores.size) * dims.less(0, limit)
    if has_work == 0:
        return ops.broadcast_to(graph.constant(0, INT64), (0, 3))

    # One loop walks all the classes, because the rows of an inner loop would differ in number and not stack.
    def pick(body: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        group, taken, remaining = carried
        image = group / dims.maximum(classes, 1)
        label = group - image * classes
        own, places = ops.gather(scores, [image, label]), ops.iota(body, boxes)
        remaining = remaining | ops.equal(taken, 0)
        remaining = remaining if least_score is None else remaining & (own > least_score)
        peak = ops.reduce_max(ops.where(remaining, own, -math.inf))
        best = ops.reduce_min(ops.where(remaining & (ops.equal(own, peak) | ops.is_nan(own)), places, boxes))
        suppressed = _overlaps(ops.take(edges, image, 0), ops.minimum(best, boxes - 1), overlap)
        remaining = remaining & ~suppressed & ~ops.equal(places, best)
        stays = (best < boxes) & (taken + 1 < limit)
        group, taken = ops.where(stays, group, group + 1), ops.where(stays, taken + 1, 0)
        return group < images * classes, [group, taken, remaining], [ops.stack([image, label, best]), best < boxes]

    zero = graph.constant(0, INT64)
    initial = [zero, zero, ops.broadcast_to(graph.constant(True), (boxes,))]
    *_, rows, found = control.while_loop(zero < has_work, None, initial, pick)
    return ordering.compress(rows, found, 0)


def best_detections(
    edges: Value, scores: Value, *, limit: int, class_limit: int, overlap: float, least_score: float
) -> tuple[Value, Value, Value]:
    """The classes and boxes of the `limit` best survivors of suppression within each class, and how many there are.

    `edges` is [4, boxes] and `scores` is [classes, boxes], neither of them empty. Of equal scores the earlier class
    wins, and then the earlier box. Places beyond the count hold 0.
    """
    graph, (classes, boxes) = scores.graph, scores.shape

    # The classes are walked together, so that no box is picked that would not be among the best of all.
    def pick(body: Graph, rank: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        remaining, peaks, taken, labels, places, _ = carried
        label = ops.arg_max(peaks, 0)
        own, everywhere = ops.take(remaining, label, 0), ops.iota(body, boxes)
        best = ops.reduce_min(ops.where(ops.equal(own, ops.take(peaks, label, 0)), everywhere, boxes - 1))
        count = ops.take(taken, label, 0) + 1
        is_out = _overlaps(edges, best, body.constant(overlap, edges.dtype)) | ops.equal(everywhere, best)
        own = ops.where(is_out | (count >= class_limit), -math.inf, own)
        remaining, peaks = ops.scatter(remaining, [label], own), ops.scatter(peaks, [label], ops.reduce_max(own))
        picked = ops.scatter(labels, [rank], label), ops.scatter(places, [rank], best), rank + 1
        return ops.reduce_max(peaks) > -math.inf, [remaining, peaks, ops.scatter(taken, [label], count), *picked], []

    remaining = ops.where(scores >= least_score, scores, -math.inf)
    peaks, zero = ops.reduce_max(remaining, [1]), graph.constant(0, INT64)
    blank = ops.broadcast_to(zero, (limit,))
    if not limit:
        return blank, blank, zero
    initial = [remaining, peaks, ops.broadcast_to(zero, (classes,)), blank, blank, zero]
    *_, labels, places, count = control.while_loop(ops.reduce_max(peaks) > -math.inf, limit, initial, pick)
    return labels, places, count


def _taps(start: Value, step: Value, bins: int, samples: Dim, size: Dim) -> list[tuple[Value, Value]]:
    """The indices and weights, [bins, samples], of the two pixels around each sample on one axis."""
    bin_at = ops.unsqueeze(ops.cast(ops.iota(start.graph, bins), start.dtype), [1])
    sample_at = ops.cast(ops.iota(start.graph, samples), start.dtype)
    at = start + bin_at * step + (sample_at + 0.5) * step / samples
    # Up to a pixel beyond the border a sample takes the border's value, and further out it is zero.
    inside = (at >= -1) & (at <= size)
    at = ops.clip(ops.where(inside, at, 0), 0, size - 1)
    low, share = ops.cast(at, INT64), at - ops.floor(at)
    return [(low, ops.where(inside, 1 - share, 0)), (ops.minimum(low + 1, size - 1), ops.where(inside, share, 0))]


@ops.in_wide_floats
def roi_align(
    x: Value, starts: Value, spans: Value, images: Value, *, bins: tuple[int, int], samples: int, use_maximum: bool
) -> Value:
    """Pool bilinear samples of `x`, [batch, height, width, channels], into [regions, *bins, channels].

    `starts` and `spans` are [regions, 2], in pixels. With no `samples` given, a bin has about one for each pixel.
    The maximum is that of the weighted pixels, not of their sums.
    """
    checks.require_within(images, x.shape[0] - 1, "a batch index")
    if images.size == 0:
        return ops.full_like(x, 0, (0, *bins, x.shape[3]))

    # A loop over the regions, so that each has its own number of samples.
    def pool(body: Graph, _: Sequence[Value], region: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        start, span, image = region
        taps, count = [], dims.product(())
        for axis, other_axes in enumerate([(1, 3), (0, 2)]):
            at = body.constant(axis, INT64)
            step = ops.take(span, at, 0) / bins[axis]
            along = samples or dims.maximum(ops.to_dim(ops.cast(ops.where(step > 0, ops.ceil(step), 0), INT64)), 0)
            pairs = _taps(ops.take(start, at, 0), step, bins[axis], along, x.shape[axis + 1])
            taps.append([[ops.unsqueeze(part, other_axes) for part in pair] for pair in pairs])
            count = count * along
        terms = [
            ops.gather(x, [image, row, column]) * ops.unsqueeze(row_weight * column_weight, [-1])
            for row, row_weight in taps[0]
            for column, column_weight in taps[1]
        ]
        if not use_maximum:
            return [], [ops.reduce_sum(sum(terms[1:], terms[0]), (2, 3)) / dims.maximum(count, 1)]
        peaks = ops.reduce_max(functools.reduce(ops.maximum, terms), (2, 3))
        return [], [ops.where(body.constant(0, INT64) < count, peaks, 0)]

    return control.scan([], [ops.cast(starts, x.dtype), ops.cast(spans, x.dtype), images], pool)[0]

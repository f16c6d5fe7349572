"""Decoding the scores of a model that was trained by connectionist temporal classification."""

from __future__ import annotations

from opweave import ops
from opweave.ir.dims import Dim
from opweave.ir.dtypes import INT64
from opweave.ir.graph import Value
from opweave.ir.prims.beams import BeamSearch
from opweave.ops import nn, ordering


def greedy(scores: Value, lengths: Value, blank: Dim, *, merge_repeated: bool) -> list[Value]:
    """The best class of each step of [batch, time, classes], less the blanks.

    Gives rows of (sequence, place), the class for each row, the number in each sequence and each one's total score.
    """
    best = ops.arg_max(scores, 2)
    times = ops.positions_along(best, 1)
    is_live = times < ops.unsqueeze(lengths, [1])
    is_kept = is_live & ~ops.equal(best, blank)
    if merge_repeated:
        is_kept = is_kept & ~ops.equal(best, ops.shifted(best, 1, 1, -1))
    ones = ops.cast(is_kept, INT64)
    sequences, steps = (ops.squeeze(each, [0]) for each in ops.split(ordering.nonzero(is_kept), 0, (1, 1)))
    places = ops.gather(ordering.cumulative(ones, "add", 1), [sequences, steps]) - 1
    totals = ops.reduce_sum(ops.where(is_live, ops.reduce_max(scores, [2]), 0), [1])
    return [ops.stack([sequences, places], 1), ops.gather(best, [sequences, steps]), ops.reduce_sum(ones, [1]), totals]


def beams(scores: Value, lengths: Value, width: int, paths: int, *, merge_repeated: bool) -> tuple[Value, ...]:
    """The results of `BeamSearch`, for scores that need not be normalised."""
    return scores.graph.emit(BeamSearch(width, paths, merge_repeated), nn.log_softmax(scores, axes=[2]), lengths)

"""The loss of connectionist temporal classification: a sum over every way to align labels with time steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave import ops
from opweave.ir.dims import Dim
from opweave.ir.graph import Graph, Value
from opweave.ops import control, nn
from opweave.ops.ordering import log_add_exp

NEVER = -math.inf  # Probabilities are kept as logarithms.


def loss_and_gradient(
    logits: Value, lengths: Value, labels: Value, counts: Value, blank: Dim, *, merge_repeated: bool
) -> tuple[Value, Value]:
    """`logits` is [time, batch, classes]. Each row of `labels` has as many as `counts` says, and then padding.

    An alignment walks through states: a blank, the first label, a blank, and so on to a last blank. Where there is no
    alignment, the loss is infinite and the gradient is the softmax. A sequence without steps has neither.
    """
    graph, (steps, batch, _) = logits.graph, logits.shape
    states = ops.unsqueeze(ops.iota(graph, 2 * labels.shape[1] + 1), [0])
    lengths, last = ops.unsqueeze(lengths, [1]), ops.unsqueeze(2 * counts, [1])
    is_label = ops.equal(ops.remainder(states, 2), 1) & (states < last)
    spread = ops.take(ops.pad(labels, (0, 0), (0, 1), 0), ops.squeeze(states / 2, [0]), 1)
    classes = ops.where(is_label, spread, graph.from_dims(blank))
    may_stay = ~is_label | graph.constant(merge_repeated)
    may_skip_to = is_label & ~ops.equal(classes, ops.shifted(classes, 1, 2, -1)) if merge_repeated else is_label
    logs, rows = nn.log_softmax(logits, axes=[2]), ops.positions_along(classes, 0)
    emitted = ops.where(states <= last, ops.gather(logs, [rows, classes], 1), NEVER)
    never = ops.full_like(logs, NEVER, classes.shape)
    start, end = ops.where(ops.equal(states, 0), 0, never), ops.where((last - 1 <= states) & (states <= last), 0, never)

    def forward(_: Graph, carried: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        [before], (time, now) = carried, items
        skipping = ops.where(may_skip_to, ops.shifted(before, 1, 2, NEVER), NEVER)
        moved = log_add_exp(ops.shifted(before, 1, 1, NEVER), skipping)
        reached = ops.where(time < lengths, log_add_exp(ops.where(may_stay, before, NEVER), moved) + now, before)
        return [reached], [reached]

    def backward(_: Graph, carried: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        [after], (time, now) = carried, items
        skipping = ops.shifted(ops.where(may_skip_to, after, NEVER), 1, -2, NEVER)
        moved = log_add_exp(ops.shifted(after, 1, -1, NEVER), skipping)
        rest = ops.where(time < lengths - 1, log_add_exp(ops.where(may_stay, after, NEVER), moved), end)
        return [rest + now], [rest]

    times = ops.iota(graph, steps)
    final, so_far = control.scan([start], [times, emitted], forward)
    remaining = ops.flip(control.scan([end], [ops.flip(times, 0), ops.flip(emitted, 0)], backward)[1], 0)
    total = ops.reduce_log_sum_exp(final + end, [1], keepdims=True)
    shares = ops.where(total > NEVER, ops.exp(so_far + remaining - total), 0)
    expected = ops.scatter(ops.full_like(logs, 0), [rows, classes], shares, 1, "add")
    gradient = ops.where(ops.positions_along(logs, 0) < lengths, ops.exp(logs) - expected, 0)
    return ops.reshape(ops.where(lengths > 0, -total, 0), (batch,)), gradient

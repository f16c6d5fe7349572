"""Recurrent cells that look at a memory after each step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opweave import ops
from opweave.ir.graph import Value
from opweave.ops import nn
from opweave.ops.recurrent import Cell


def additive_attention(
    memory: Value, lengths: Value | None, key_weights: Value, query_weights: Value, score_weights: Value
) -> Callable[[Value], Value]:
    """Bahdanau's attention: from queries, [batch, features], to a blend of `memory`, [batch, steps, depth]."""
    keys = ops.matmul(memory, key_weights)

    def context(queries: Value) -> Value:
        scores = ops.matmul(ops.tanh(keys + ops.unsqueeze(ops.matmul(queries, query_weights), [1])), score_weights)
        if lengths is not None:
            scores = ops.where(ops.positions_along(scores, 1) < ops.unsqueeze(lengths, [1]), scores, -math.inf)
        return ops.squeeze(ops.matmul(ops.unsqueeze(nn.softmax(scores, axes=[1]), [1]), memory), [1])

    return context


def attending(cell: Cell, context: Callable[[Value], Value], feedback: Value, mixing: Value | None) -> Cell:
    """`cell` with one more state, the last, which `feedback` adds to the gates of the next step.

    That state is the context of the cell's output or, with `mixing`, a projection of the output and the context.
    """

    def step(projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        after = cell(projected + ops.matmul(states[-1], feedback), states[:-1])
        seen = context(after[0])
        return [*after, seen if mixing is None else ops.matmul(ops.concat([after[0], seen], 1), mixing)]

    return step

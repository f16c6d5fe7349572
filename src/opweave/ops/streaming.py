"""Sequence layers that carry a state of fixed size from one call to the next."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.ir.graph import Graph, Value
from opweave.ops import control

MAX_UNROLLED_TAPS = 8


def causal_conv(x: Value, weights: Value, history: Value, dilation: int) -> tuple[Value, Value]:
    """Filter each channel of [batch, channels, time] by its row of `weights`. `history` has the earlier samples.

    Gives the result in widened floats, and the next history.
    """
    graph, length, taps = x.graph, x.shape[2], weights.shape[1]
    joined, weights = ops.concat([history, x], 2), ops.widen(weights)
    samples = ops.widen(joined)
    if isinstance(taps, int) and taps <= MAX_UNROLLED_TAPS:
        terms = [ops.narrow(samples, 2, at * dilation, length) * ops.narrow(weights, 1, at, 1) for at in range(taps)]
        result = sum(terms[1:], terms[0])
    else:
        places = ops.unsqueeze(ops.iota(graph, taps), [1]) * dilation + ops.iota(graph, length)
        result = ops.reduce_sum(ops.take(samples, places, 2) * ops.unsqueeze(weights, [2]), [2])
    return result, ops.narrow(joined, 2, length, history.shape[2])


def linear_attention(
    queries: Value,
    keys: Value,
    values: Value,
    state: Value,
    *,
    log_decay: Value | None = None,
    rate: Value | None = None,
    keep_states: bool = False,
) -> list[Value]:
    """Each token decays the state, adds the outer product of its key and value, and reads it with its queries.

    `state` is [batch, heads, key features, value features]. The others start with [batch, time, heads]: `queries` go
    on with [readers, key features], and the rest with their features or 1. With a `rate`, what is added is that share
    of the state's error for the key: the delta rule.

    Gives the readings, [batch, time, heads, readers, value features], the last state and, with `keep_states`, that
    after each token. All are in widened floats.
    """
    decay = None if log_decay is None else ops.exp(ops.widen(log_decay))
    inputs = {"queries": queries, "key": keys, "value": values, "decay": decay, "rate": rate}
    sequences = {name: ops.move_axis(ops.widen(each), 1, 0) for name, each in inputs.items() if each is not None}

    def step(_: Graph, carried: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        [memory], token = carried, dict(zip(sequences, items))
        key, update = ops.unsqueeze(token["key"], [3]), token["value"]
        if decay is not None:
            memory = memory * ops.unsqueeze(token["decay"], [3])
        if rate is not None:
            update = token["rate"] * (update - ops.reduce_sum(memory * key, [2]))
        memory = memory + key * ops.unsqueeze(update, [2])
        # Too few readers share a state to repay the packing that a matrix product would do.
        readings = ops.reduce_sum(ops.unsqueeze(token["queries"], [4]) * ops.unsqueeze(memory, [2]), [3])
        return [memory], [readings, memory] if keep_states else [readings]

    last, *stacks = control.scan([ops.widen(state)], list(sequences.values()), step)
    readings, *states = (ops.move_axis(each, 0, 1) for each in stacks)
    return [readings, last, *states]

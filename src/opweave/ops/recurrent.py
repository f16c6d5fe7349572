"""Recurrent layers over [time, batch, features].

A cell takes one step of the projected input, with its gates side by side, and the states, of which the first is its
output. Weights are [inputs, gates * hidden].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opweave import ops
from opweave.ir.graph import Graph, Value
from opweave.ops import control

Activation: TypeAlias = Callable[[Value], Value]
Cell: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]


def _gates(x: Value, count: int, state: Value) -> list[Value]:
    return ops.split(x, -1, [state.shape[-1]] * count)


def simple_cell(recurrence: Value, activation: Activation) -> Cell:
    return lambda projected, states: [activation(projected + ops.matmul(states[0], recurrence))]


def gru_cell(
    recurrence: Value,
    gate: Activation,
    candidate: Activation,
    *,
    reset_after: bool,
    candidate_bias: Value | None = None,
) -> Cell:
    """The gates are update, reset and candidate. `candidate_bias` is added to the candidate's recurrent product.

    With `reset_after`, the reset gate scales that sum instead of the state.
    """
    hidden = recurrence.shape[0]
    gate_weights, candidate_weights = ops.split(recurrence, 1, [2 * hidden, hidden])

    def step(projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        [state] = states
        for_gates, for_candidate = ops.split(projected, 1, [2 * hidden, hidden])
        if reset_after:
            from_state, recalled = ops.split(ops.matmul(state, recurrence), 1, [2 * hidden, hidden])
            update, reset = _gates(gate(for_gates + from_state), 2, state)
        else:
            update, reset = _gates(gate(for_gates + ops.matmul(state, gate_weights)), 2, state)
            recalled = ops.matmul(reset * state, candidate_weights)
        recalled = recalled if candidate_bias is None else recalled + candidate_bias
        proposed = candidate(for_candidate + (reset * recalled if reset_after else recalled))
        return [(1 - update) * proposed + update * state]

    return step


def lstm_cell(
    recurrence: Value,
    gate: Activation,
    candidate: Activation,
    output: Activation,
    *,
    peepholes: Value | None = None,
    coupled: bool = False,
    product: Callable[[Value, Value], Value] = ops.matmul,
) -> Cell:
    """The gates are input, output, forget and candidate; the first three may have peepholes.

    If `coupled`, the cell forgets as much as it takes in. `product` multiplies the state by `recurrence`.
    """
    peeps = [None] * 3 if peepholes is None else ops.split(peepholes, 0, [recurrence.shape[0]] * 3)

    def opened(total: Value, peephole: Value | None, memory: Value) -> Value:
        return gate(total if peephole is None else total + peephole * memory)

    def step(projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        state, memory = states
        to_input, to_output, to_forget, proposed = _gates(projected + product(state, recurrence), 4, state)
        admitted = opened(to_input, peeps[0], memory)
        kept = 1 - admitted if coupled else opened(to_forget, peeps[2], memory)
        memory = kept * memory + admitted * candidate(proposed)
        return [opened(to_output, peeps[1], memory) * output(memory), memory]

    return step


def project(x: Value, weights: Value, bias: Value | None) -> Value:
    """The input's share of every step's gates, as one product."""
    steps, batch, features = x.shape
    rows = ops.matmul(ops.reshape(x, (steps * batch, features)), weights)
    return ops.reshape(rows if bias is None else rows + bias, (steps, batch, weights.shape[1]))


def unroll(
    cell: Cell, projected: Value, initial: Sequence[Value], *, lengths: Value | None = None, reverse: bool = False
) -> Sequence[Value]:
    """Every step's output, then the final states. Beyond its length, a sequence gives zeros and keeps its states."""
    sequences = [projected]
    if lengths is not None:
        times = ops.along_axis(ops.iota(projected.graph, projected.shape[0]), 0, 3)
        sequences.append(times < ops.along_axis(lengths, 1, 3))

    def step(graph: Graph, states: Sequence[Value], items: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        after = cell(items[0], states)
        if lengths is None:
            return after, after[:1]
        return [ops.where(items[1], new, old) for new, old in zip(after, states)], [ops.where(items[1], after[0], 0)]

    *final, outputs = control.scan(initial, [ops.flip(each, 0) if reverse else each for each in sequences], step)
    return [ops.flip(outputs, 0) if reverse else outputs, *final]

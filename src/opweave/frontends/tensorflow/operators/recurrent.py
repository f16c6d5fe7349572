"""The fused LSTM and GRU cells, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Graph, Value
from opweave.ops import control, gated_cells, recurrent
from opweave.ops.gated_cells import LstmStep

Step = tuple[Sequence[Value], Sequence[Value]]


def _shaped(x: Value, shape: Shape, name: str) -> Value:
    return ops.widen(ops.require_shape(x, shape, name))


def _sizes(x: Value, rank: int, state: Value) -> tuple[Dim, Dim, Dim]:
    """The batch, the features and the units."""
    if (x.rank, state.rank) != (rank, 2):
        raise InvalidModelError(f"x is {x.type} and the state is {state.type}, but they must have {rank} and 2 axes.")
    return x.shape[-2], x.shape[-1], state.shape[1]


class _Lstm(NamedTuple):
    """The inputs that all the LSTM operators begin with."""

    x: Value
    memory: Value
    state: Value
    weights: Value
    peepholes: list[Value]
    bias: Value
    order: tuple[int, ...]  # Takes the stored gates to those of `LstmStep`, and back.

    def step(self, totals: Value, memory: Value, forget_bias: float, cell_clip: float) -> list[Value]:
        sums = [gated_cells.parts(totals, 4)[at] for at in self.order]
        sums[1] = sums[1] + forget_bias if forget_bias else sums[1]
        step = LstmStep.taken(sums, memory, self.peepholes, max(cell_clip, 0))
        return [*step, step.state]

    def joined(self, of_sums: Sequence[Value]) -> Value:
        return ops.concat([of_sums[at] for at in self.order], -1)

    def split_weights(self) -> list[Value]:
        return ops.split(self.weights, 0, [self.x.shape[-1], self.state.shape[1]])

    def peephole_gradients(self, step: LstmStep, before: Value, totals: Value) -> list[Value]:
        if not self.peepholes:
            return [ops.full_like(before, 0, before.shape[-1:])] * 3
        return step.peephole_gradients(before, [gated_cells.parts(totals, 4)[at] for at in self.order])


def _lstm(node: NodeContext, inputs: Sequence[Value], rank: int) -> _Lstm:
    x, memory, state, weights, *peepholes, bias = inputs
    batch, features, units = _sizes(x, rank, memory)
    return _Lstm(
        ops.widen(x),
        _shaped(memory, (batch, units), "cs_prev"),
        _shaped(state, (batch, units), "h_prev"),
        _shaped(weights, (features + units, 4 * units), "w"),
        [_shaped(each, (units,), "a peephole") for each in peepholes if node.definition["use_peephole"]],
        _shaped(bias, (4 * units,), "b"),
        (0, 1, 2, 3) if node.definition.op.endswith("V2") else (0, 2, 1, 3),
    )


@tf_op("LSTMBlockCell")
def lstm_cell(*inputs: Value, node: NodeContext, forget_bias: float, cell_clip: float) -> list[Value]:
    cell = _lstm(node, inputs, 2)
    totals = ops.matmul(ops.concat([cell.x, cell.state], 1), cell.weights) + cell.bias
    return [ops.cast(each, inputs[0].dtype) for each in cell.step(totals, cell.memory, forget_bias, cell_clip)]


@tf_op("LSTMBlockCellGrad")
def lstm_cell_gradient(*inputs: Value, node: NodeContext) -> list[Value]:
    cell = _lstm(node, inputs[:8], 2)
    *kept, of_memory, of_state = (_shaped(each, cell.memory.shape, "a gate or a gradient") for each in inputs[8:])
    of_sums, earlier = LstmStep(*kept).gradients(cell.memory, of_state, of_memory, cell.peepholes)
    totals = cell.joined(of_sums)
    results = earlier, totals, *cell.peephole_gradients(LstmStep(*kept), cell.memory, totals)
    return [ops.cast(each, inputs[0].dtype) for each in results]


def _steps(length: Value, x: Value) -> Dim:
    count = number_in(length, "seq_len_max")
    fits = dims.at_most(0, count) * dims.at_most(count, x.shape[0])
    x.graph.require(fits, "seq_len_max is {}, but it must be from 0 to {}, the length of x.", count, x.shape[0])
    return dims.maximum(count, 0)


def _filled(rows: Value, length: Dim) -> Value:
    """With zeros for the steps that were not taken."""
    padded = ops.pad(rows, (0, 0, 0), (dims.maximum(length - rows.shape[0], 0), 0, 0))
    return ops.require_shape(padded, (length, *rows.shape[1:]), "the steps")


@tf_op("BlockLSTM", "BlockLSTMV2")
def lstm_layer(
    length: Value, *inputs: Value, node: NodeContext, cell_clip: float, forget_bias: float = 0
) -> list[Value]:
    cell = _lstm(node, inputs, 3)
    weights, recurrence = cell.split_weights()

    def step(_: Graph, carried: Sequence[Value], items: Sequence[Value]) -> Step:
        results = cell.step(items[0] + ops.matmul(carried[0], recurrence), carried[1], forget_bias, cell_clip)
        return [results[-1], results[1]], results

    projected = recurrent.project(ops.narrow(cell.x, 0, 0, _steps(length, cell.x)), weights, cell.bias)
    results = control.scan([cell.state, cell.memory], [projected], step)[2:]
    return [_filled(ops.cast(each, inputs[0].dtype), cell.x.shape[0]) for each in results]


@tf_op("BlockLSTMGrad", "BlockLSTMGradV2")
def lstm_layer_gradient(length: Value, *inputs: Value, node: NodeContext) -> list[Value]:
    cell = _lstm(node, inputs[:8], 3)
    count, shape = _steps(length, cell.x), (cell.x.shape[0], *cell.memory.shape)
    given = (ops.narrow(_shaped(each, shape, "a gate or a gradient"), 0, 0, count) for each in inputs[8:])
    *kept, states, of_memories, of_states = given
    weights, recurrence = map(ops.matrix_transpose, cell.split_weights())

    def preceding(first: Value, later: Value) -> Value:
        return ops.narrow(ops.concat([ops.unsqueeze(first, [0]), later], 0), 0, 0, count)

    def step(_: Graph, carried: Sequence[Value], items: Sequence[Value]) -> Step:
        *gates, before, of_memory, of_state = items
        of_sums, earlier = LstmStep(*gates).gradients(
            before, of_state + carried[1], of_memory + carried[0], cell.peepholes
        )
        return [earlier, ops.matmul(cell.joined(of_sums), recurrence)], [cell.joined(of_sums)]

    memories, zeros = preceding(cell.memory, LstmStep(*kept).memory), ops.full_like(cell.memory, 0)
    backwards = [ops.flip(each, 0) for each in (*kept, memories, of_memories, of_states)]
    of_memory, of_state, totals = control.scan([zeros, zeros], backwards, step)
    totals = ops.flip(totals, 0)
    seen = ops.concat([ops.narrow(cell.x, 0, 0, count), preceding(cell.state, states)], 2)
    results = (
        _filled(recurrent.project(totals, weights, None), shape[0]),
        of_memory,
        of_state,
        gated_cells.summed_outer_products(seen, totals),
        *cell.peephole_gradients(LstmStep(*kept), memories, totals),
        ops.reduce_sum(totals, (0, 1)),
    )
    return [ops.cast(each, inputs[0].dtype) for each in results]


def _gru(x: Value, state: Value, parameters: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
    batch, features, units = _sizes(x, 2, state)
    shapes = {
        "w_ru": (features + units, 2 * units),
        "w_c": (features + units, units),
        "b_ru": (2 * units,),
        "b_c": (units,),
    }
    checked = [_shaped(each, shapes[name], name) for each, name in zip(parameters, shapes)]
    return _shaped(state, (batch, units), "h_prev"), checked[:2], checked[2:]


@tf_op("GRUBlockCell")
def gru_cell(x: Value, state: Value, *parameters: Value) -> list[Value]:
    return gated_cells.gru_step(x, *_gru(x, state, parameters))


@tf_op("GRUBlockCellGrad")
def gru_cell_gradient(x: Value, state: Value, *inputs: Value) -> list[Value]:
    state, weights, _ = _gru(x, state, inputs[:4])
    *step, gradient = (_shaped(each, state.shape, "a gate or a gradient") for each in inputs[4:])
    return gated_cells.gru_step_gradients(gradient, state, weights, step)

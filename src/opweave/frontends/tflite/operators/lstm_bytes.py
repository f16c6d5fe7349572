"""The integer LSTM that rounds each product to int8, and whose cell state is a fraction."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.frontends.tflite.operators import lstm_layers
from opweave.frontends.tflite.operators.lookups import in_c
from opweave.frontends.tflite.operators.lstm_layers import CANDIDATE, GATE_SCALE, Options, Parameters
from opweave.frontends.tflite.operators.recurrent import Layer
from opweave.frontends.tflite.signatures import NodeContext
from opweave.ir.dtypes import FLOAT32, INT8, INT16, INT32, Array, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point, lstm, tabulation

INTERMEDIATES = 12  # For each gate: its sum, the input's term and the state's.
FRACTION = 2.0**-15


@functools.cache
def _table(step: float, *, is_tanh: bool) -> Array:
    """int16 fractions, rounded towards zero."""
    reals = tabulation.every_integer(INT16).astype(FLOAT32) * step
    heights = in_c("tanhf", reals) if is_tanh else 1 / (1 + in_c("expf", -reals))
    return np.minimum(heights / FRACTION, 2**15 - 1).astype(INT16)


def _term(x: Operand, weights: Operand, node: NodeContext, gate: int, which: int) -> Value:
    """A product, in steps of the gate's sum."""
    total, term = (lstm_layers.intermediate(node, 3 * gate + at) for at in (0, which))
    steps = lstm_layers.rescaled_product(x, weights, None, term.scales)
    steps = ops.clip(steps, *(limit - term.zero_point for limit in extremes(INT8)))
    return fixed_point.scale(steps, np.float32(term.scale) / np.float32(total.scale))


def _gate(gain: Operand, bias: Operand, *, is_tanh: bool) -> lstm.Pairing:
    def gate(total: Value, memory: Value) -> Value:
        normal = lstm.norm_through_floats(lstm.within_int16(total), gain.value, bias.value, gain.scale)
        return ops.cast(tabulation.read(_table(GATE_SCALE, is_tanh=is_tanh), normal), INT32)

    return gate


def byte_layer(parameters: Parameters, options: Options, node: NodeContext) -> Layer:
    """LiteRT's kernel reads no input gate and no peepholes."""
    state, projection = parameters.state.encoding, parameters.projection
    if projection is None or not parameters.norms or lstm_layers.integer_bits(parameters.memory):
        raise InvalidModelError(
            f"with {INTERMEDIATES} intermediate tensors, it needs normalised gates, a projection, and a cell state "
            "with a scale of 2**-15."
        )
    gates = [(index, at) for index, at in enumerate(parameters.gates) if at]

    def project(inputs: Sequence[Operand]) -> Value:
        return ops.concat([_term(inputs[0], parameters.weights[index], node, at, 1) for index, at in gates], 1)

    def recall(projected: Value, previous: Value) -> Value:
        terms = [_term(Operand(previous, state), parameters.recurrence[index], node, at, 2) for index, at in gates]
        # LiteRT reads the output gate's multiplier from the wrong place, which makes that term vanish.
        return projected + ops.concat([*terms[:-1], ops.full_like(terms[-1], 0)], 1)

    def emit(opened: Value, memory: Value) -> Value:
        squashed = ops.cast(tabulation.read(_table(FRACTION, is_tanh=True), memory), INT32)
        hidden = ops.cast(fixed_point.shift_right_rounding(opened * squashed, 15), INT16)
        x = Operand(hidden, Encoding(INT16, np.array([FRACTION], FLOAT32), np.zeros(1, int)))
        result = state.from_steps(lstm_layers.rescaled_product(x, projection, parameters.projection_bias, state.scales))
        return lstm.clipped(result, lstm_layers.steps_within(options.proj_clip, node.result))

    openers = [_gate(parameters.norms[index], parameters.biases[index], is_tanh=at == CANDIDATE) for index, at in gates]
    limit = lstm_layers.steps_within(options.cell_clip, parameters.memory.encoding) if options.cell_clip < 1 else 0
    cell = lstm.cell(recall, openers, lstm.integer_update(0, limit), emit)
    states = [parameters.state.value, parameters.memory.value]
    return Layer(project, cell, states, [parameters.outputs, parameters.cells])

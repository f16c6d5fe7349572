"""LSTM cells with peepholes, normalised gates, clipping and a projection, in floats and in fixed point.

The gates are input, forget, candidate and output. Without the first, a cell takes in as much as it forgets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, INT16, INT32, INT64
from opweave.ir.graph import Value
from opweave.ops import fixed_point, fixed_point_functions, nn, ordering
from opweave.ops.quantization import uncontracted
from opweave.ops.recurrent import Activation, Cell

Pairing: TypeAlias = Callable[[Value, Value], Value]
Update: TypeAlias = Callable[[Value, Value | None, Value, Value], Value]

GATE_INTEGER_BITS = 3  # Of the int16 sum that opens a gate.
NORM_EPSILON = 1e-8
NORM_BITS = 10  # Behind the point of a normalised number.


def cell(recall: Pairing, gates: Sequence[Pairing], update: Update, emit: Pairing) -> Cell:
    """The order of a step, whatever its arithmetic.

    `recall(projected, state)` gives the gates' sums, and `gate(sum, memory)` opens one. `update(memory, input, forget,
    candidate)` gives the new memory, which the output gate sees, and `emit(output, memory)` the new state.
    """

    def step(projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        state, memory = states
        *sums, last = ops.split(recall(projected, state), 1, [memory.shape[1]] * len(gates))
        *admitted, kept, proposed = (gate(total, memory) for gate, total in zip(gates, sums))
        memory = update(memory, admitted[0] if admitted else None, kept, proposed)
        return [emit(gates[-1](last, memory), memory), memory]

    return step


def clipped(x: Value, limit: float) -> Value:
    """A limit of 0 means none."""
    return ops.clip(x, -limit, limit) if limit else x


def real_gate(activation: Activation, peephole: Value | None, norm: tuple[Value, Value] | None) -> Pairing:
    """`norm` is a gain and a bias."""

    def gate(total: Value, memory: Value) -> Value:
        total = total if peephole is None else total + peephole * memory
        if norm is not None:
            total = nn.standardize(total, axes=[1], epsilon=NORM_EPSILON) * norm[0] + norm[1]
        return activation(total)

    return gate


def real_update(limit: float) -> Update:
    def update(memory: Value, admitted: Value | None, kept: Value, proposed: Value) -> Value:
        return clipped(kept * memory + (1 - kept if admitted is None else admitted) * proposed, limit)

    return update


def within_int16(x: Value) -> Value:
    return ops.clip(x, -(2**15), 2**15 - 1)


def integer_gate(
    function: Callable[[Value, int], Value], peephole: Activation | None, norm: Activation | None
) -> Pairing:
    """Sums saturate to int16 after each term. The gate is an int16 fraction, held in int32."""

    def gate(total: Value, memory: Value) -> Value:
        total = total if peephole is None else within_int16(total) + peephole(ops.cast(memory, INT32))
        total = total if norm is None else norm(within_int16(total))
        return ops.cast(function(ops.cast(within_int16(total), INT16), GATE_INTEGER_BITS), INT32)

    return gate


def integer_norm(x: Value, gain: Value, bias: Value, gain_scale: float) -> Value:
    """Rows of int16 numbers, held in int32, as a gate's sum. A step of `bias` is 1 / 1024 of one of `gain`."""
    count, wide, unit = x.shape[1], ops.cast(x, INT64), 1 << NORM_BITS
    mean = ops.reduce_sum(wide, [1], keepdims=True) * unit / count
    squares = ops.reduce_sum(wide * wide, [1], keepdims=True) * dims.floor_div(unit**2, count)
    variance = ops.cast((squares - mean * mean) / unit**2, INT32)
    variance = ops.where(variance < 1, max(1, int(10000 * gain_scale)), variance)
    normal = fixed_point.scale_by_values(
        x * unit - ops.cast(mean, INT32), *fixed_point_functions.inverse_sqrt(variance)
    )
    steps = fixed_point.shift_right_rounding(normal * gain + bias, NORM_BITS)
    return fixed_point.scale(steps, gain_scale * 2 ** (15 - GATE_INTEGER_BITS))


def norm_through_floats(x: Value, gain: Value, bias: Value, gain_scale: float) -> Value:
    """`integer_norm` by way of float32, with the terms added in order. The result is int16."""
    count, reals = x.shape[1], ops.cast(x, FLOAT32)
    totals = (ordering.cumulative(each, "add", 1) for each in (reals, ops.cast(x * x, FLOAT32)))
    mean, squares = (ops.narrow(total, 1, count - 1, 1) / count for total in totals)
    variance = squares - uncontracted(mean * mean)
    normal = (reals - mean) * (1 / ops.sqrt(ops.where(ops.equal(variance, 0), NORM_EPSILON, variance)))
    gained = uncontracted(normal * ops.cast(gain, FLOAT32) * gain_scale)
    total = gained + uncontracted(ops.cast(bias, FLOAT32) * (gain_scale / 2**NORM_BITS))
    return ops.cast(within_int16(ops.round_half_away(total * 2 ** (15 - GATE_INTEGER_BITS))), INT16)


def integer_update(integer_bits: int, limit: int) -> Update:
    """The memory is int16, with these `integer_bits`."""

    def update(memory: Value, admitted: Value | None, kept: Value, proposed: Value) -> Value:
        admitted = 2**15 - 1 - kept if admitted is None else admitted
        old = fixed_point.shift_right_rounding(kept * ops.cast(memory, INT32), 15)
        new = fixed_point.shift_right_rounding(admitted * proposed, 15 + integer_bits)
        return ops.cast(clipped(within_int16(old + new), limit), INT16)

    return update


def basic_step(sums: Value, memory: Value) -> tuple[Value, Value]:
    """The output and the memory of a plain cell, whose gates are input, candidate, forget and output."""
    to_input, proposed, to_forget, to_output = ops.split(sums, 1, [memory.shape[1]] * 4)
    memory = nn.sigmoid(to_input) * ops.tanh(proposed) + nn.sigmoid(to_forget) * memory
    return nn.sigmoid(to_output) * ops.tanh(memory), memory


def basic_integer_step(sums: Value, memory: Value) -> tuple[Value, Value]:
    """`basic_step` in int16. The sums have 3 integer bits, the memory 4 and the output none."""
    to_input, proposed, to_forget, to_output = ops.split(sums, 1, [memory.shape[1]] * 4)

    def gated(total: Value, x: Value) -> Value:
        return fixed_point_functions.multiply(fixed_point_functions.logistic(total, GATE_INTEGER_BITS), x)

    new = ops.cast(gated(to_input, fixed_point_functions.tanh(proposed, GATE_INTEGER_BITS)), INT32)
    total = fixed_point.shift_right_rounding(new, 4) + ops.cast(gated(to_forget, memory), INT32)
    after, doubled = (ops.cast(within_int16(each), INT16) for each in (total, 2 * total))
    return gated(to_output, fixed_point_functions.tanh(doubled, GATE_INTEGER_BITS)), after

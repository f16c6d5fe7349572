"""Plain recurrent layers and SVDF, and what they share with the LSTMs. Their states are variable tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators import products
from opweave.frontends.tflite.operators.conventions import activated, require_rank
from opweave.frontends.tflite.operators.matrices import dense
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import FLOATS, INT32
from opweave.ir.graph import Value
from opweave.ops import fixed_point, recurrent


@dataclass(frozen=True)
class Layer:
    """One direction, ready to run."""

    project: Callable[[Sequence[Operand]], Value]  # From rows of the input and any auxiliary one to the cell's input.
    cell: recurrent.Cell
    states: Sequence[Value]
    sizes: Sequence[Dim]  # Of a row of each state.

    def run(self, inputs: Sequence[Operand], *, time_major: bool = True, reverse: bool = False) -> list[Value]:
        """Every step's output, then the new states."""
        for each in inputs:
            require_rank(each.value, 3, "the input")
        leading = inputs[0].value.shape[:2]
        sequences = (ops.require_shape(each.value, (*leading, each.value.shape[2]), "the input") for each in inputs)
        flat = (ops.reshape(each, (dims.product(leading), each.shape[2])) for each in sequences)
        rows = self.project([replace(each, value=value) for each, value in zip(inputs, flat)])
        projected = ops.move_axis(ops.reshape(rows, (*leading, rows.shape[1])), 0 if time_major else 1, 0)
        initial = [state_rows(state, projected.shape[1], size) for state, size in zip(self.states, self.sizes)]
        outputs, *final = recurrent.unroll(self.cell, projected, initial, reverse=reverse)
        final = [ops.reshape(new, old.shape) for new, old in zip(final, self.states)]
        return [ops.move_axis(outputs, 0, 0 if time_major else 1), *final]

    def step(self, x: Operand) -> list[Value]:
        require_rank(x.value, 2, "the input")
        outputs, *final = self.run([replace(x, value=ops.unsqueeze(x.value, [0]))])
        return [ops.squeeze(outputs, [0]), *final]


def state_rows(state: Value, batch: Dim, size: Dim) -> Value:
    message = "a state has shape {}, but it must hold {} numbers for each of the input's {} rows."
    state.graph.require(dims.equal(state.size, batch * size), message, state.shape, size, batch)
    return ops.reshape(state, (batch, size))


def both_ways(
    forward: Layer,
    backward: Layer,
    x: Operand,
    other: Operand | None,
    *,
    is_auxiliary: bool,
    time_major: bool,
    merge: bool,
) -> list[Value]:
    """If no weights make the `other` input an auxiliary one, it is what the backward direction reads."""
    if is_auxiliary and other is None:
        raise InvalidModelError("it has weights for an auxiliary input, but no such input.")
    inputs = [x, other] if other and is_auxiliary else [x]
    first, *first_states = forward.run(inputs, time_major=time_major)
    second, *second_states = backward.run(inputs if is_auxiliary else [other or x], time_major=time_major, reverse=True)
    return [*([ops.concat([first, second], 2)] if merge else [first, second]), *first_states, *second_states]


def weighted(x: Value, weights: Operand, *, asymmetric: bool) -> Value:
    require_rank(weights.value, 2, "a matrix of weights")
    if x.dtype not in FLOATS:
        raise InvalidModelError(f"an input or a state is {x.type}, but it must be floats.")
    return products.real_sums(dense, x, weights, 0, over=[1], asymmetric=asymmetric)


def real_projection(
    weights: Sequence[Operand], bias: Operand | None, *, asymmetric: bool
) -> Callable[[Sequence[Operand]], Value]:
    def project(inputs: Sequence[Operand]) -> Value:
        first, *others = (weighted(x.real(), each, asymmetric=asymmetric) for x, each in zip(inputs, weights))
        return sum(others, products.with_bias(first, bias))

    return project


def _rnn(
    weights: Sequence[Operand | None],
    recurrence: Operand,
    bias: Operand,
    state: Operand,
    activation: str,
    asymmetric: bool,
) -> Layer:
    def cell(projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        recalled = ops.require_shape(weighted(states[0], recurrence, asymmetric=asymmetric), projected.shape, "a step")
        return [ops.cast(activated(projected + recalled, activation), state.dtype)]

    project = real_projection(list(filter(None, weights)), bias, asymmetric=asymmetric)
    return Layer(project, cell, [state.value], [bias.value.size])


@tflite_op("RNN", on_operands=True, state=(4,))
def rnn(
    x: Operand,
    weights: Operand,
    recurrence: Operand,
    bias: Operand,
    state: Operand,
    *,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    return _rnn([weights], recurrence, bias, state, fused_activation_function, asymmetric_quantize_inputs).step(x)


@tflite_op("UNIDIRECTIONAL_SEQUENCE_RNN", on_operands=True, state=(4,))
def sequence_rnn(
    x: Operand,
    weights: Operand,
    recurrence: Operand,
    bias: Operand,
    state: Operand,
    *,
    time_major: bool = False,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    layer = _rnn([weights], recurrence, bias, state, fused_activation_function, asymmetric_quantize_inputs)
    return layer.run([x], time_major=time_major)


@tflite_op("BIDIRECTIONAL_SEQUENCE_RNN", on_operands=True, state=(4, 8))
def bidirectional_rnn(
    x: Operand,
    weights: Operand,
    recurrence: Operand,
    bias: Operand,
    state: Operand,
    back_weights: Operand,
    back_recurrence: Operand,
    back_bias: Operand,
    back_state: Operand,
    other: Operand | None = None,
    other_weights: Operand | None = None,
    back_other_weights: Operand | None = None,
    *,
    time_major: bool = False,
    fused_activation_function: str = "NONE",
    merge_outputs: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    if (other_weights is None) != (back_other_weights is None):
        raise InvalidModelError("one direction has auxiliary weights, but both or neither must.")
    options = fused_activation_function, asymmetric_quantize_inputs
    forward = _rnn([weights, other_weights], recurrence, bias, state, *options)
    backward = _rnn([back_weights, back_other_weights], back_recurrence, back_bias, back_state, *options)
    is_auxiliary = other_weights is not None
    return both_ways(forward, backward, x, other, is_auxiliary=is_auxiliary, time_major=time_major, merge=merge_outputs)


@tflite_op("SVDF", on_operands=True, state=(4,))
def svdf(
    x: Operand,
    features: Operand,
    times: Operand,
    bias: Operand | None,
    state: Operand,
    *,
    rank: int,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
    node: NodeContext,
) -> list[Value]:
    """Each filter weighs the features, then its own latest results. A unit adds up `rank` filters."""
    for operand, name in ((x, "the input"), (features, "the feature weights"), (times, "the time weights")):
        require_rank(operand.value, 2, name)
    batch, (filters, steps) = x.value.shape[0], times.value.shape
    message = f"rank is {rank}, but it must be positive and divide the {{}} filters."
    node.graph.require(dims.equal(filters % rank, 0) if rank > 0 else 0, message, filters)

    def moved_on(latest: Value) -> Value:
        history = ops.reshape(state_rows(state.value, batch, filters * steps), (batch, filters, steps))
        latest = ops.unsqueeze(ops.require_shape(latest, (batch, filters), "the filtered input"), [2])
        return ops.concat([ops.narrow(history, 2, 1, steps - 1), latest], 2)

    def units(terms: Value) -> Value:
        return ops.reduce_sum(ops.reshape(terms, (batch, filters // rank, rank * steps)), [2])

    if x.dtype in FLOATS:
        history = moved_on(weighted(x.value, features, asymmetric=asymmetric_quantize_inputs))
        sums = products.with_bias(units(history * products.reals(times)), bias)
        return [activated(sums, fused_activation_function), ops.reshape(history, state.value.shape)]
    sums = products.integer_sums(dense, x, features, None, INT32)
    history = moved_on(state.encoding.from_steps(fixed_point.scale(sums, x.scale * features.scale / state.scale)))
    sums = products.with_bias(units(replace(state, value=history).centred() * times.centred()), bias)
    # LiteRT's integer kernel applies no activation.
    result = products.requantized(sums, products.factors(state, times, 0, node), "NONE", node)
    return [result, ops.reshape(history, state.value.shape)]

"""One direction of an LSTM, from its many inputs, in floats or in integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.buffers import Unstored
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.frontends.tflite.operators import products
from opweave.frontends.tflite.operators.conventions import activated, require_rank
from opweave.frontends.tflite.operators.matrices import dense
from opweave.frontends.tflite.operators.recurrent import Layer, real_projection, weighted
from opweave.frontends.tflite.signatures import NodeContext
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOAT32, INT16, INT32, INT64, Array, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point, fixed_point_functions, lstm, nn

Inputs = Sequence[Operand | None]

GATES = ("input", "forget", "cell", "output")
CANDIDATE, HIDDEN = 2, 4  # Among the gates, and among the intermediates, which start with one for each gate.
GATE_SCALE = 2.0 ** (lstm.GATE_INTEGER_BITS - 15)
MAX_MEMORY_BITS = 6


@dataclass(frozen=True)
class Options:
    activation: str
    cell_clip: float
    proj_clip: float
    asymmetric: bool
    time_major: bool = True

    def __post_init__(self) -> None:
        if not (self.cell_clip >= 0 and self.proj_clip >= 0):
            raise InvalidModelError(f"its clips are {self.cell_clip} and {self.proj_clip}, but may not be negative.")


def _required(operand: Operand | None, name: str) -> Operand:
    if operand is None:
        raise InvalidModelError(f"the input that holds {name} is required, but is missing.")
    return operand


def _shaped(operand: Operand | None, shape: Shape, name: str) -> Operand:
    operand = _required(operand, name)
    return Operand(ops.require_shape(operand.value, shape, name), operand.maybe_encoding)


class Parameters:
    """Checked, and listed by gate. `inputs` are 17 in the file's order; the others are listed for all four gates."""

    def __init__(self, inputs: Inputs, states: Inputs, *, norms: Inputs = (), auxiliary: Inputs = ()) -> None:
        self.gates = range(inputs[0] is None, len(GATES))
        self.state, self.memory = map(_required, states, ("the output state", "the cell state"))
        first = _required(inputs[1], "the forget gate's input weights").value
        require_rank(first, 2, "the forget gate's input weights")
        self.cells: Dim = first.shape[0]
        self.projection, self.projection_bias = inputs[15:17]
        if self.projection:
            require_rank(self.projection.value, 2, "the projection")
        self.outputs: Dim = self.projection.value.shape[0] if self.projection else self.cells

        self.weights = self._of_gates(inputs[0:4], first.shape, "input weights")
        self.is_diagonal = _required(inputs[5], "the forget gate's recurrent weights").value.rank == 1
        recurrent_shape = (self.outputs,) if self.is_diagonal else (self.cells, self.outputs)
        self.recurrence = self._of_gates(inputs[4:8], recurrent_shape, "recurrent weights")
        self.biases = self._of_gates(inputs[11:15], (self.cells,), "bias")
        self.norms = self._of_gates(norms, (self.cells,), "normalising gain") if any(norms) else []
        other = next(filter(None, auxiliary), None)
        other_shape = (self.cells, *other.value.shape[-1:]) if other else ()
        self.auxiliary = self._of_gates(auxiliary, other_shape, "auxiliary weights") if other else []
        peepholes = (*inputs[8:10], None, inputs[10])
        self.peepholes = [
            _shaped(peepholes[at], (self.cells,), f"the {GATES[at]} gate's peephole")
            if at != CANDIDATE and any(peepholes[1:])
            else None
            for at in self.gates
        ]

    def _of_gates(self, operands: Inputs, shape: Shape, name: str) -> list[Operand]:
        return [_shaped(operands[at], shape, f"the {GATES[at]} gate's {name}") for at in self.gates]


def _for_each_row(by_gate: Sequence[Array], rows: int) -> Array:
    """Weights may be fed or computed, so the file's size does not bound their rows."""
    Unstored().admit((len(by_gate), rows), by_gate[0].dtype)
    return np.concatenate([np.broadcast_to(each.ravel(), rows) for each in by_gate])


def _joined(parts: Sequence[Operand]) -> Operand:
    """The gates' weights as one matrix, so that one product serves them all."""
    value = ops.concat([each.value for each in parts], 0)
    if not any(each.maybe_encoding for each in parts):
        return Operand(value, None)
    rows = ops.decide(value.graph, parts[0].value.shape[0])
    scales = _for_each_row([each.encoding.along(0) for each in parts], rows)
    zero_points = _for_each_row([each.encoding.zero_points for each in parts], rows)
    return Operand(value, Encoding(value.dtype, scales, zero_points))


def real_layer(parameters: Parameters, options: Options) -> Layer:
    """The weights may be integers, for products of dynamic range."""
    activation, asymmetric = partial(activated, function=options.activation), options.asymmetric
    biases, recurrence = [each.real() for each in parameters.biases], _joined(parameters.recurrence)
    norms = [(parameters.norms[at].real(), bias) if parameters.norms else None for at, bias in enumerate(biases)]
    gates = [
        lstm.real_gate(
            activation if at == CANDIDATE else nn.sigmoid, products.reals(peephole) if peephole else None, norm
        )
        for at, peephole, norm in zip(parameters.gates, parameters.peepholes, norms)
    ]

    def recall(projected: Value, state: Value) -> Value:
        if parameters.is_diagonal:
            return projected + ops.tile(state, 1, len(gates)) * products.reals(recurrence)
        return projected + weighted(state, recurrence, asymmetric=asymmetric)

    def emit(opened: Value, memory: Value) -> Value:
        hidden, bias = opened * activation(memory), parameters.projection_bias
        if parameters.projection is None:
            return hidden
        sums = weighted(hidden, parameters.projection, asymmetric=asymmetric)
        return lstm.clipped(products.with_bias(sums, bias), options.proj_clip)

    weights = [_joined(each) for each in (parameters.weights, parameters.auxiliary) if each]
    return Layer(
        real_projection(
            weights, None if parameters.norms else Operand(ops.concat(biases, 0), None), asymmetric=asymmetric
        ),
        lstm.cell(recall, gates, lstm.real_update(options.cell_clip), emit),
        [parameters.state.real(), parameters.memory.real()],
        [parameters.outputs, parameters.cells],
    )


def intermediate(node: NodeContext, at: int) -> Encoding:
    tensor = node.intermediates[at] if at < len(node.intermediates) else None
    if tensor is None or tensor.encoding is None:
        raise InvalidModelError(f"its input is quantised, so intermediate tensor {at} needs a scale, but has none.")
    return tensor.encoding


def integer_bits(memory: Operand) -> int:
    bits = 15 + math.log2(memory.scale)
    if memory.dtype != INT16 or abs(bits - round(bits)) > 1e-3 or not 0 <= round(bits) <= MAX_MEMORY_BITS:
        raise InvalidModelError(
            f"the cell state is {memory.value.type} with a scale of {memory.scale:.6g}, but it must be int16 with a "
            f"power of two from 2**-15 to 2**{MAX_MEMORY_BITS - 15}."
        )
    return round(bits)


def steps_within(limit: float, encoding: Encoding) -> int:
    return int(min(np.float32(limit) / np.float32(encoding.scale), extremes(encoding.dtype)[1]))


def rescaled_product(x: Operand, weights: Operand, bias: Operand | None, result_scales: Array) -> Value:
    """The product, in int32 steps of the result. LiteRT works out an LSTM's factors in float32."""
    sums = products.integer_sums(dense, x, weights, bias, INT64 if x.dtype == INT16 else INT32)
    return fixed_point.scale(sums, weights.encoding.along(0) * np.float32(x.scale) / result_scales)


def _peephole_weights(weights: Value, memory: Value, outputs: Dim, *, time_major: bool) -> Value:
    """With a narrowing projection, LiteRT's integer kernel takes the cell state's rows to be as short as the output's.

    It runs a time-major batch as one, and any other a row at a time. Results are to match its bytes, so this follows.
    """
    graph, (batch, cells) = memory.graph, memory.shape
    if not ops.decide(graph, dims.less(outputs, cells)):
        return weights
    rows = batch if time_major else 1
    at = ops.reshape(ops.iota(graph, rows * cells), (rows, cells))
    return ops.where(at < rows * outputs, ops.take(weights, ops.remainder(at, outputs), 0), 0)


def _integer_gate(parameters: Parameters, index: int, scale: float, *, time_major: bool) -> lstm.Pairing:
    peephole, gain = parameters.peepholes[index], parameters.norms[index] if parameters.norms else None
    is_candidate = parameters.gates[index] == CANDIDATE
    peep = norm = None
    if peephole:
        factor = np.float32(2.0 ** (integer_bits(parameters.memory) - 15) * peephole.scale / scale)

        def peep(memory: Value) -> Value:
            weights = _peephole_weights(peephole.centred(), memory, parameters.outputs, time_major=time_major)
            return fixed_point.scale(memory * weights, factor)

    if gain:
        bias = ops.cast(parameters.biases[index].value, INT32)
        norm = partial(lstm.integer_norm, gain=gain.centred(), bias=bias, gain_scale=gain.scale)
    return lstm.integer_gate(fixed_point_functions.tanh if is_candidate else fixed_point_functions.logistic, peep, norm)


def integer_layer(parameters: Parameters, options: Options, node: NodeContext) -> Layer:
    """The gates and the cell state are int16, and the activation is always tanh."""
    bits, state, hidden = integer_bits(parameters.memory), parameters.state.encoding, intermediate(node, HIDDEN)
    scales = [intermediate(node, at).scale if parameters.norms else GATE_SCALE for at in parameters.gates]
    gate_scales = _for_each_row([np.array(each, FLOAT32) for each in scales], ops.decide(node.graph, parameters.cells))
    bias = None if parameters.norms else Operand(ops.concat([each.value for each in parameters.biases], 0), None)
    weights, recurrence = _joined(parameters.weights), _joined(parameters.recurrence)
    least, most = extremes(state.dtype)

    def project(inputs: Sequence[Operand]) -> Value:
        return lstm.within_int16(rescaled_product(inputs[0], weights, bias, gate_scales))

    def recall(projected: Value, previous: Value) -> Value:
        return projected + rescaled_product(Operand(previous, state), recurrence, None, gate_scales)

    def emit(opened: Value, memory: Value) -> Value:
        squashed = ops.cast(fixed_point_functions.tanh(memory, bits), INT32)
        steps = fixed_point.scale(opened * squashed, np.float32(2.0**-30 / hidden.scale))
        if parameters.projection is None:
            return ops.cast(ops.clip(steps + hidden.zero_point, least, most), state.dtype)
        # On the way to a projection, LiteRT gives the zero point the opposite sign.
        stored = ops.cast(ops.clip(steps - hidden.zero_point, least, most), state.dtype)
        x = Operand(stored, Encoding(state.dtype, hidden.scales, -hidden.zero_points))
        result = state.from_steps(rescaled_product(x, parameters.projection, parameters.projection_bias, state.scales))
        return lstm.clipped(result, steps_within(options.proj_clip, node.result))

    gates = [
        _integer_gate(parameters, index, scale, time_major=options.time_major) for index, scale in enumerate(scales)
    ]
    update = lstm.integer_update(bits, steps_within(options.cell_clip, parameters.memory.encoding))
    states = [parameters.state.value, parameters.memory.value]
    return Layer(project, lstm.cell(recall, gates, update, emit), states, [parameters.outputs, parameters.cells])

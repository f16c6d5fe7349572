"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.signatures import Floats, Strings, one_of, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype
from opweave.ir.types import format_shape
from opweave.ops import nn, recurrent
from opweave.ops.ordering import checked_lengths
from opweave.ops.recurrent import Activation, Cell

LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")
Product = Callable[[Value, Value], Value]

# Each function, with the defaults of the alpha and the beta that it takes. None must be given.
ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float | None, ...]]] = {
    "Relu": (nn.relu, ()),
    "Tanh": (ops.tanh, ()),
    "Sigmoid": (nn.sigmoid, ()),
    "Affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "LeakyRelu": (lambda x, alpha: nn.leaky_relu(x, ops.full_like(x, alpha, ())), (0.01,)),
    "ThresholdedRelu": (nn.thresholded_relu, (1.0,)),
    "ScaledTanh": (nn.scaled_tanh, (None, None)),
    "HardSigmoid": (nn.hard_sigmoid, (0.2, 0.5)),
    "Elu": (nn.elu, (1.0,)),
    "Softsign": (nn.softsign, ()),
    "Softplus": (nn.softplus, ()),
}
REVERSALS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _bound(function: Callable[..., Value], settings: Sequence[float | None]) -> Activation:
    return lambda x: function(x, *settings)


def activations_of(
    names: Strings, usual: Strings, alphas: Floats, betas: Floats, direction: str
) -> list[list[Activation]]:
    """The functions of each direction. Only those that take an alpha or a beta use one up."""
    directions, count = len(REVERSALS[one_of("direction", direction, tuple(REVERSALS))]), len(usual)
    names = names or usual * directions
    # The default in RNN's schema lists both directions, and exporters write it out even for one.
    if len(names) != count * directions and (count, len(names)) != (1, 2):
        raise InvalidModelError(f"activations has {len(names)} entries, but it must have {count * directions}.")
    spelled, supplies = {name.lower(): name for name in ACTIVATIONS}, (iter(alphas), iter(betas))
    functions = []
    for name in names:
        function, defaults = ACTIVATIONS[one_of("an activation", spelled.get(name.lower(), name), tuple(ACTIVATIONS))]
        settings = [next(supply, default) for supply, default in zip(supplies, defaults)]
        if None in settings:
            raise InvalidModelError(f"activation {quoted(name)} needs entries in activation_alpha and activation_beta.")
        functions.append(_bound(function, settings))
    return [functions[at * count : (at + 1) * count] for at in range(directions)]


def clipped(activation: Activation, clip: float | None) -> Activation:
    if clip is None:
        return activation
    if not clip > 0:
        raise InvalidModelError(f"clip is {clip}, but it must be positive.")
    return lambda x: activation(ops.clip(x, -clip, clip))


def _shaped(name: str, value: Value, shape: Shape) -> Value:
    if value.rank != len(shape):
        raise InvalidModelError(f"{name} is {value.type}, but it must have shape {format_shape(shape)}.")
    for found, wanted in zip(value.shape, shape):
        message = f"{name} has shape {{}}, but it must have shape {{}}."
        value.graph.require(dims.equal(found, wanted), message, value.shape, shape)
    return ops.reshape(value, shape)


@dataclass(frozen=True)
class Layer:
    """What the three operators share: their layouts, and the running of each direction."""

    x: Value
    recurrences: Value
    gates: int
    direction: str
    hidden_size: int | None
    layout: int

    def __post_init__(self) -> None:
        if self.layout not in (0, 1):
            raise InvalidModelError(f"layout is {self.layout}, but it must be 0 or 1.")
        check_rank(self.x, "X", 3)
        check_rank(self.recurrences, "R", 3)

    @property
    def hidden(self) -> Dim:
        return self.recurrences.shape[2] if self.hidden_size is None else self.hidden_size

    def by_direction(self, name: str, value: Value, *shape: Dim) -> list[Value]:
        common_dtype("a recurrent layer", self.x.tensor, value.tensor, allowed=FLOATS)
        count = len(REVERSALS[self.direction])
        parts = ops.split(ops.widen(_shaped(name, value, (count, *shape))), 0, [1] * count)
        return [ops.squeeze(part, [0]) for part in parts]

    def matrices(self, name: str, value: Value, inputs: Dim) -> list[Value]:
        return [ops.matrix_transpose(each) for each in self.by_direction(name, value, self.gates * self.hidden, inputs)]

    def recurrent_matrices(self) -> list[Value]:
        return self.matrices("R", self.recurrences, self.hidden)

    def bias_pairs(self, bias: Value) -> list[list[Value]]:
        """For each direction, the bias of the input and that of the recurrence."""
        width = self.gates * self.hidden
        return [ops.split(each, 0, [width, width]) for each in self.by_direction("B", bias, 2 * width)]

    def peepholes(self, given: Value | None) -> Sequence[Value] | None:
        return None if given is None else self.by_direction("P", given, 3 * self.hidden)

    def summed_biases(self, bias: Value | None) -> list[Value] | None:
        return None if bias is None else [first + second for first, second in self.bias_pairs(bias)]

    def initial_states(self, name: str, state: Value | None) -> list[Value]:
        count, batch = len(REVERSALS[self.direction]), self.x.shape[1 - self.layout]
        if state is None:
            return [ops.full_like(ops.widen(self.x), 0, (batch, self.hidden))] * count
        if self.layout:
            state = ops.move_axis(_shaped(name, state, (batch, count, self.hidden)), 1, 0)
        return self.by_direction(name, state, batch, self.hidden)

    def run(
        self,
        cells: Sequence[Cell],
        weights: Value,
        biases: Sequence[Value] | None,
        lengths: Value | None,
        **initial: Value | None,
    ) -> Sequence[Value]:
        matrices = self.matrices("W", weights, self.x.shape[2])
        states = [self.initial_states(name, state) for name, state in initial.items()]
        return self.unroll(
            cells, lambda x, at: recurrent.project(x, matrices[at], biases[at] if biases else None), lengths, states
        )

    def unroll(
        self,
        cells: Sequence[Cell],
        project: Callable[[Value, int], Value],
        lengths: Value | None,
        initial: Sequence[Sequence[Value]],
    ) -> Sequence[Value]:
        """`project` gives the input's share of the gates for a direction. `initial` has each state by direction."""
        x = ops.move_axis(ops.widen(self.x), self.layout, 0)
        steps, batch, _ = x.shape
        lengths = None if lengths is None else checked_lengths(lengths, batch, steps)
        states = list(zip(*initial))
        runs = []
        for at, reverse in enumerate(REVERSALS[self.direction]):
            runs.append(recurrent.unroll(cells[at], project(x, at), states[at], lengths=lengths, reverse=reverse))
        outputs, *finals = zip(*runs)
        if lengths is not None:
            # As in ONNX Runtime, an empty sequence ends in zeros rather than in its initial state.
            has_steps = ops.unsqueeze(lengths > 0, [1])
            finals = [tuple(ops.where(has_steps, state, 0) for state in final) for final in finals]
        stacked = ops.move_axis(ops.stack(outputs, 2), 1, 0) if self.layout else ops.stack(outputs, 1)
        results = [stacked, *(ops.stack(final, self.layout) for final in finals)]
        return [ops.cast(result, self.x.dtype) for result in results]


# `output_sequence`, of the first opsets, only says whether the node must list its first output.
@onnx_op("RNN", since=1)
def rnn(
    x: Value,
    weights: Value,
    recurrences: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> Sequence[Value]:
    functions = activations_of(activations, ("Tanh",), activation_alpha, activation_beta, direction)
    layer = Layer(x, recurrences, 1, direction, hidden_size, layout)
    cells = [
        recurrent.simple_cell(matrix, clipped(activation, clip))
        for matrix, [activation] in zip(layer.recurrent_matrices(), functions)
    ]
    return layer.run(cells, weights, layer.summed_biases(bias), sequence_lens, initial_h=initial_h)


@onnx_op("GRU", since=1)
def gru(
    x: Value,
    weights: Value,
    recurrences: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> Sequence[Value]:
    functions = activations_of(activations, ("Sigmoid", "Tanh"), activation_alpha, activation_beta, direction)
    layer = Layer(x, recurrences, 3, direction, hidden_size, layout)
    biases, candidate_biases = [], []
    for of_input, of_state in [] if bias is None else layer.bias_pairs(bias):
        # The reset gate may scale the candidate's recurrent bias, so only the others can join the input's.
        of_gates, of_candidate = ops.split(of_state, 0, [2 * layer.hidden, layer.hidden])
        biases.append(of_input + ops.pad(of_gates, [0], [layer.hidden]))
        candidate_biases.append(of_candidate)
    cells = [
        recurrent.gru_cell(
            matrix,
            clipped(gate, clip),
            clipped(candidate, clip),
            reset_after=bool(linear_before_reset),
            candidate_bias=candidate_biases[at] if candidate_biases else None,
        )
        for at, (matrix, [gate, candidate]) in enumerate(zip(layer.recurrent_matrices(), functions))
    ]
    return layer.run(cells, weights, biases, sequence_lens, initial_h=initial_h)


def lstm_cells(
    recurrences: Sequence[tuple[Value, Product]],
    functions: Sequence[Sequence[Activation]],
    peeps: Sequence[Value] | None,
    clip: float | None,
    coupled: int,
) -> list[Cell]:
    return [
        recurrent.lstm_cell(
            matrix,
            clipped(gate, clip),
            clipped(candidate, clip),
            output,  # As in ONNX Runtime, the cell's memory is not clipped.
            peepholes=peeps[at] if peeps else None,
            coupled=bool(coupled),
            product=product,
        )
        for at, ((matrix, product), [gate, candidate, output]) in enumerate(zip(recurrences, functions))
    ]


@onnx_op("LSTM", since=1)
def lstm(
    x: Value,
    weights: Value,
    recurrences: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: int = 0,
    output_sequence: int = 0,
) -> Sequence[Value]:
    functions = activations_of(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta, direction)
    layer = Layer(x, recurrences, 4, direction, hidden_size, layout)
    peeps = layer.peepholes(peepholes)
    matrices = [(matrix, ops.matmul) for matrix in layer.recurrent_matrices()]
    cells = lstm_cells(matrices, functions, peeps, clip, input_forget)
    biases = layer.summed_biases(bias)
    return layer.run(cells, weights, biases, sequence_lens, initial_h=initial_h, initial_c=initial_c)

"""ONNX Runtime's LSTM with attention, and its LSTM with quantised weights."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_rank, required
from opweave.frontends.onnx.operators.microsoft_quantization import dynamic_quantize_matmul
from opweave.frontends.onnx.operators.recurrent import (
    LSTM_ACTIVATIONS,
    Layer,
    Product,
    activations_of,
    lstm_cells,
)
from opweave.frontends.onnx.signatures import Floats, Strings, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.ops import attending_cells, checks, recurrent


def _memory_lengths(lengths: Value, memory: Value) -> Value:
    lengths = ops.require_shape(checks.as_indices(lengths, "memory_seq_lens"), memory.shape[:1], "memory_seq_lens")
    checks.require_within(lengths, memory.shape[1], "an entry of memory_seq_lens")
    has_steps = dims.less(0, ops.to_dim(ops.reduce_min(lengths)))
    memory.graph.require(has_steps, "an entry of memory_seq_lens is 0, but each must be at least 1.")
    return lengths


@onnx_op("AttnLSTM", since=1, domain=MICROSOFT)
def attention_lstm(
    x: Value,
    weights: Value,
    recurrences: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    query_weights: Value | None = None,
    memory_weights: Value | None = None,
    score_weights: Value | None = None,
    memory: Value | None = None,
    memory_seq_lens: Value | None = None,
    attention_weights: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
) -> Sequence[Value]:
    functions = activations_of(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta, direction)
    layer = Layer(x, recurrences, 4, direction, hidden_size, 0)
    memory, score_weights = required(memory, "M"), required(score_weights, "V")
    check_floats(x, memory)
    check_rank(memory, "M", 3)
    check_rank(score_weights, "V", 2)
    (_, batch, features), depth, width = x.shape, memory.shape[2], score_weights.shape[1]
    memory = ops.widen(ops.require_shape(memory, (batch, *memory.shape[1:]), "M"))
    lengths = memory_seq_lens and _memory_lengths(memory_seq_lens, memory)
    scorers = zip(
        layer.by_direction("MW", required(memory_weights, "MW"), depth, width),
        layer.by_direction("QW", required(query_weights, "QW"), layer.hidden, width),
        layer.by_direction("V", score_weights, width),
    )
    contexts = [attending_cells.additive_attention(memory, lengths, *each) for each in scorers]
    mixings, fed_back = None, depth
    if attention_weights is not None:
        check_rank(attention_weights, "AW", 3)
        fed_back = attention_weights.shape[2]
        mixings = layer.by_direction("AW", attention_weights, layer.hidden + depth, fed_back)

    # W has rows for the input and then for the attention of the step before.
    parts = [ops.split(each, 0, (features, fed_back)) for each in layer.matrices("W", weights, features + fed_back)]
    products = [(matrix, ops.matmul) for matrix in layer.recurrent_matrices()]
    cells = [
        attending_cells.attending(cell, contexts[at], parts[at][1], mixings[at] if mixings else None)
        for at, cell in enumerate(lstm_cells(products, functions, layer.peepholes(peepholes), clip, input_forget))
    ]
    biases = layer.summed_biases(bias)
    states = [layer.initial_states("initial_h", initial_h), layer.initial_states("initial_c", initial_c)]
    states.append([ops.full_like(memory, 0, (batch, fed_back))] * len(cells))
    return layer.unroll(
        cells, lambda x, at: recurrent.project(x, parts[at][0], biases[at] if biases else None), sequence_lens, states
    )[:3]


def _quantized_products(
    name: str, stored: Value, scale: Value | None, zero_point: Value | None, shape: Sequence[Dim]
) -> list[tuple[Value, Product]]:
    """For each direction, its matrix and how to multiply by it."""
    scale, zero_point = required(scale, f"{name}_scale"), required(zero_point, f"{name}_zero_point")

    def of_direction(x: Value, title: str, at: int) -> Value:
        return ops.squeeze(ops.narrow(ops.require_shape(x, (shape[0], *x.shape[1:]), title), 0, at, 1), [0])

    def product(at: int) -> Product:
        step, zero = of_direction(scale, f"{name}_scale", at), of_direction(zero_point, f"{name}_zero_point", at)
        return lambda x, matrix: dynamic_quantize_matmul(x, matrix, step, zero)

    stored = ops.require_shape(stored, shape, name)
    return [(of_direction(stored, name, at), product(at)) for at in range(ops.decide(stored.graph, shape[0]))]


@onnx_op("DynamicQuantizeLSTM", since=1, domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Value,
    weights: Value,
    recurrences: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    weights_scale: Value | None = None,
    weights_zero_point: Value | None = None,
    recurrences_scale: Value | None = None,
    recurrences_zero_point: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int,
    input_forget: bool = False,
) -> Sequence[Value]:
    """Unlike LSTM's, these weights have the gates on their last axis."""
    functions = activations_of(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta, direction)
    layer, count, gates = Layer(x, recurrences, 4, direction, hidden_size, 0), len(functions), 4 * hidden_size
    of_input = _quantized_products("W", weights, weights_scale, weights_zero_point, (count, x.shape[2], gates))
    shape = (count, hidden_size, gates)
    of_state = _quantized_products("R", recurrences, recurrences_scale, recurrences_zero_point, shape)
    biases = layer.summed_biases(bias)

    def project(x: Value, at: int) -> Value:
        matrix, product = of_input[at]
        return product(x, matrix) + biases[at] if biases else product(x, matrix)

    states = [layer.initial_states("initial_h", initial_h), layer.initial_states("initial_c", initial_c)]
    cells = lstm_cells(of_state, functions, layer.peepholes(peepholes), clip, input_forget)
    return layer.unroll(cells, project, sequence_lens, states)

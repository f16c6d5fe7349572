"""The recurrent layers that TensorFlow has only for NVIDIA's GPUs.

Their parameters are one vector: every layer's matrices, then every layer's biases. A layer has a matrix for each gate
that takes the input, one for each that takes the state, and perhaps a projection. Its biases are in the same order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.tensorflow.operators.array_inputs import number_in
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.dtypes import INT8, DType
from opweave.ir.graph import Value
from opweave.ops import ordering, stacked_cells
from opweave.ops.shapes import as_size
from opweave.ops.stacked_cells import Layer, Stack, Values

MAX_LAYERS = 256  # They are unrolled, and only a declared size says how many there are.
CELLS = {
    "rnn_relu": stacked_cells.RELU,
    "rnn_tanh": stacked_cells.TANH,
    "lstm": stacked_cells.LSTM,
    "gru": stacked_cells.GRU,
}


def _directions(node: NodeContext) -> int:
    return 2 if node.definition["direction"] == b"bidirectional" else 1


def _cell(node: NodeContext) -> stacked_cells.Cell:
    return CELLS[node.definition["rnn_mode"].decode()]


def _projected(node: NodeContext) -> int:
    count: int = node.definition["num_proj"] if node.definition.defines("num_proj") else 0
    if count < 0 or (count and _cell(node) is not stacked_cells.LSTM):
        raise InvalidModelError(f"num_proj is {count}, but it must be 0, or else positive in an LSTM.")
    return count


@dataclass(frozen=True)
class _Layout:
    gates: int
    directions: int
    units: Dim
    projected: int
    features: Dim  # 0 if the first layers have no weights for their input.

    @classmethod
    def of(cls, node: NodeContext, units: Dim, features: Dim) -> _Layout:
        graph, mode, projected = node.graph, node.definition["input_mode"], _projected(node)
        message = "there are {} units and {} input features, but there must be some of each."
        graph.require(dims.less(0, units) * dims.less(0, features), message, units, features)
        graph.require(dims.less(projected, units), f"num_proj is {projected}, but it must be below {{}} units.", units)
        is_square = dims.equal(units, features)
        if mode == b"skip_input":
            graph.require(
                is_square, "there are {} units and {} input features, but skip_input needs as many.", units, features
            )
        skips = {b"linear_input": 0, b"skip_input": 1}.get(mode, is_square)
        features = dims.select(skips, 0, as_size(graph, features))
        return cls(_cell(node).gates, _directions(node), as_size(graph, units), projected, features)

    @property
    def outputs(self) -> Dim:
        return self.projected or self.units

    def matrices(self, layer: int) -> list[Shape]:
        inputs = self.features if layer < self.directions else self.directions * self.outputs
        shapes: list[Shape] = [(self.units, width) for width in (inputs, self.outputs) for _ in range(self.gates)]
        return shapes + [(self.projected, self.units)] * bool(self.projected)

    def shapes(self, layers: int) -> list[Shape]:
        matrices = [shape for layer in range(layers) for shape in self.matrices(layer)]
        return matrices + [(self.units,)] * (2 * self.gates * layers)

    def size(self, depth: Dim) -> Dim:
        first, later = (sum(map(dims.product, self.matrices(layer))) for layer in (0, self.directions))
        return self.directions * (first + (depth - 1) * later + depth * 2 * self.gates * self.units)

    def layers(self, params: Value, count: int) -> list[Layer]:
        rows, skips = self.gates * self.units, ops.decide(params.graph, dims.equal(self.features, 0))
        shapes: list[Shape] = []
        for layer in range(count):
            shapes += [(rows, self.matrices(layer)[0][1]), (rows, self.outputs), (self.projected, self.units)]
        pieces, layers = _pieces(params, shapes + [(rows,)] * 2 * count), []
        for at in range(count):
            weights, recurrence, projection = pieces[3 * at : 3 * at + 3]
            first, second = pieces[3 * count + 2 * at :][:2]
            has_weights = at >= self.directions or not skips
            layers.append(
                Layer(
                    weights if has_weights else None, recurrence, projection if self.projected else None, first, second
                )
            )
        return layers


def _pieces(params: Value, shapes: Sequence[Shape]) -> list[Value]:
    """Like cuDNN, this ignores what a longer vector has to spare."""
    sizes = [dims.product(shape) for shape in shapes]
    message = "params has {} elements, but these layers need {}."
    params.graph.require(dims.at_most(sum(sizes), params.size), message, params.size, sum(sizes))
    flat = ops.narrow(ops.reshape(params, (params.size,)), 0, 0, sum(sizes))
    return [ops.reshape(piece, shape) for piece, shape in zip(ops.split(flat, 0, sizes), shapes)]


def _joined(pieces: Sequence[Value | None]) -> Value:
    return ops.concat([ops.reshape(piece, (piece.size,)) for piece in pieces if piece is not None], 0)


def _stated(node: NodeContext, depth: Value, units: Value, features: Value) -> tuple[_Layout, Dim]:
    named = {"num_layers": depth, "num_units": units, "input_size": features}
    count, *sizes = (number_in(each, name) for name, each in named.items())
    node.graph.require(dims.less(0, count), "num_layers is {}, but it must be at least 1.", count)
    return _Layout.of(node, *sizes), count


def _canonical_shapes(node: NodeContext, sizes: Sequence[Value], matrices: int, biases: int) -> list[Shape]:
    layout, depth = _stated(node, *sizes)
    layers = biases // (2 * layout.gates)
    fits = int((matrices, biases) == (layers * len(layout.matrices(0)), layers * 2 * layout.gates))
    message = f"there are {matrices} matrices and {biases} biases, but that does not suit {{}} layers of this kind."
    node.graph.require(fits * dims.equal(depth * layout.directions, layers), message, depth)
    return layout.shapes(layers)


@tf_op("CudnnRNNParamsSize")
def params_size(depth: Value, units: Value, features: Value, *, node: NodeContext, S: DType) -> Value:
    layout, count = _stated(node, depth, units, features)
    return node.graph.from_dims([layout.size(count)], S)


@tf_op("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2")
def to_canonical(
    *inputs: Value, node: NodeContext, num_params: int = 0, num_params_weights: int = 0, num_params_biases: int = 0
) -> list[Value]:
    counts = num_params or num_params_weights, num_params or num_params_biases
    return _pieces(inputs[3], _canonical_shapes(node, inputs[:3], *counts))


@tf_op("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def from_canonical(
    depth: Value, units: Value, features: Value, weights: list[Value], biases: list[Value], *, node: NodeContext
) -> Value:
    shapes = _canonical_shapes(node, (depth, units, features), len(weights), len(biases))
    for piece, shape in zip([*weights, *biases], shapes):
        message = "a matrix or a bias has shape {}, but it needs as many elements as {}."
        node.graph.require(dims.equal(piece.size, dims.product(shape)), message, piece.shape, shape)
    return _joined([*weights, *biases])


class _Call:
    """The inputs that the layers and their gradients share, with time and layers on the first axis."""

    def __init__(self, node: NodeContext, inputs: Sequence[Value], time_major: bool, has_lengths: bool) -> None:
        x, state, memory, params = inputs[:4]
        self.dtype, self.time_major, self.has_memory = x.dtype, time_major, _cell(node) is stacked_cells.LSTM
        if any(each.rank != 3 for each in (x, state, memory if self.has_memory else state)):
            raise InvalidModelError(
                f"the input is {x.type} and input_h {state.type}, but it and the states need 3 axes."
            )
        self.x = self.inward(x)
        steps, batch, features = self.x.shape
        layout = _Layout.of(node, (memory if self.has_memory else state).shape[2], features)
        count = ops.decide(node.graph, state.shape[0 if time_major else 1])
        if not count or count % layout.directions:
            raise InvalidModelError(f"input_h holds {count} states, but each layer needs {layout.directions}.")
        if count > MAX_LAYERS * layout.directions:
            raise UnsupportedError(f"input_h holds {count} states, but there may be at most {MAX_LAYERS} layers.")
        self.shapes = [(count, batch, size) for size in (layout.outputs, layout.units)]
        self.output_shape = steps, batch, layout.directions * layout.outputs
        self.initial = self.by_layer(state, memory)
        lengths = ordering.checked_lengths(inputs[4], batch, steps) if has_lengths else None
        self.stack = Stack(_cell(node), layout.layers(ops.widen(params), count), layout.directions, lengths)

    def inward(self, x: Value) -> Value:
        return ops.widen(x if self.time_major else ops.move_axis(x, 1, 0))

    def outward(self, x: Value) -> Value:
        return ops.cast(x if self.time_major else ops.move_axis(x, 1, 0), self.dtype)

    def by_layer(self, state: Value, memory: Value) -> list[Values]:
        given = [state, memory] if self.has_memory else [state]
        states = [ops.require_shape(self.inward(each), shape, "a state") for each, shape in zip(given, self.shapes)]
        count = ops.decide(state.graph, self.shapes[0][0])
        return [[ops.squeeze(ops.narrow(each, 0, at, 1), [0]) for each in states] for at in range(count)]

    def stacked(self, by_layer: Sequence[Values]) -> list[Value]:
        """The state and the memory, which is a scalar in cells without one."""
        states = [self.outward(ops.stack(each)) for each in zip(*by_layer)]
        return states if self.has_memory else [*states, ops.full_like(states[0], 0, ())]

    def refuse_dropout(self, rate: float) -> None:
        """It applies between layers, so a single layer has none."""
        if rate and len(self.stack.layers) > self.stack.directions:
            raise UnsupportedError(f"dropout is {rate}, but only 0 is supported while training.")


@tf_op("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def layers(
    *inputs: Value, node: NodeContext, dropout: float, is_training: bool, time_major: bool = True
) -> list[Value]:
    """The reserves are empty, because the gradient runs the layers again."""
    call = _Call(node, inputs, time_major, node.definition.op.endswith("V3"))
    call.refuse_dropout(dropout if is_training else 0)
    sequences, finals = call.stack.run(call.x, call.initial)
    reserves = [node.graph.constant([], dtype) for dtype in (call.dtype, INT8)]
    return [call.outward(sequences[-1]), *call.stacked(finals), *reserves][: node.definition.output_count]


@tf_op("CudnnRNNBackprop", "CudnnRNNBackpropV2", "CudnnRNNBackpropV3")
def layer_gradients(*inputs: Value, node: NodeContext, dropout: float, time_major: bool = True) -> list[Value]:
    has_lengths = node.definition.op.endswith("V3")
    call = _Call(node, inputs, time_major, has_lengths)
    call.refuse_dropout(dropout)
    params, (of_output, of_state, of_memory) = inputs[3], inputs[7 + has_lengths :][:3]
    of_output = ops.require_shape(call.inward(of_output), call.output_shape, "output_backprop")
    of_x, of_initial, of_layers = call.stack.gradients(
        call.x, call.initial, of_output, call.by_layer(of_state, of_memory)
    )
    flat = _joined(
        [*(each for layer in of_layers for each in layer[:3]), *(each for layer in of_layers for each in layer[3:])]
    )
    flat = ops.require_shape(ops.extend(flat, 0, dims.maximum(params.size - flat.size, 0)), (params.size,), "params")
    return [call.outward(of_x), *call.stacked(of_initial), ops.cast(ops.reshape(flat, params.shape), call.dtype)]

"""Matrix products."""

from __future__ import annotations

from dataclasses import replace

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators import products
from opweave.frontends.tflite.operators.conventions import activated, require_rank
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT64, FLOATS, INT8, INT16, INT32, INT64, UINT8
from opweave.ir.graph import Value
from opweave.ops import quantization

INTERLEAVED_FLOATS = 127  # Circle's weights format in which each 16 rows are stored column by column.
SHUFFLED_ROWS, SHUFFLED_COLUMNS = 4, 16


def dense(x: Value, weights: Value) -> Value:
    """The weights have a row for each unit."""
    return ops.matmul(x, ops.matrix_transpose(weights))


def _rows(x: Value, weights: Value, *, keep_num_dims: bool) -> Value:
    require_rank(weights, 2, "the weights")
    if keep_num_dims:
        return x
    is_empty = weights.shape[1] == 0 and x.rank
    return ops.reshape_inferring(x, (dims.product(x.shape[:-1]) if is_empty else -1, weights.shape[1]))


@tflite_op("FULLY_CONNECTED", on_operands=True)
def fully_connected(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    fused_activation_function: str = "NONE",
    keep_num_dims: bool = False,
    weights_format: int = 0,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
    node: NodeContext,
) -> Value | list[Value]:
    x = replace(x, value=_rows(x.value, weights.value, keep_num_dims=keep_num_dims))
    activation = fused_activation_function
    if weights_format == INTERLEAVED_FLOATS:
        units, depth = weights.value.shape
        bands = ops.reshape(weights.value, (units // 16, depth, 16))
        weights = replace(weights, value=ops.reshape(ops.matrix_transpose(bands), (units, depth)))
    elif weights_format:
        return _shuffled(x, weights, bias, weights_format, activation, node)
    if x.dtype in FLOATS:
        sums = products.real_sums(dense, x.value, weights, 0, over=[-1], asymmetric=asymmetric_quantize_inputs)
        return ops.cast(activated(products.with_bias(sums, bias), activation), x.dtype)
    dtype = INT64 if weights.dtype == INT16 else products.sum_dtype(x, bias, quantized_bias_type)
    sums = products.integer_sums(dense, x, weights, bias, dtype)
    products.check_bias_scale(x, weights, bias, node)
    if weights.dtype == INT16 or (node.inputs[1] and node.inputs[1].was_sparse):
        return products.requantized(sums, products.factors(x, weights, 0, node, in_float32=True), activation, node)
    # Unlike the others, LiteRT's reference kernel for dense bytes scales in float64.
    steps = ops.cast(sums, FLOAT64) * node.graph.constant(products.factors(x, weights, 0, node))
    return node.result.from_steps(quantization.saturate(ops.round_half_away(steps), INT32), activation)


def _shuffled(
    x: Operand, weights: Operand, bias: Operand | None, layout: int, activation: str, node: NodeContext
) -> list[Value]:
    """The weights are signed, and stored in tiles. The second output is LiteRT's copy of the input in that form."""
    if layout != 1:
        raise InvalidModelError(f"weights_format is {layout}, but it must be 0 (rows) or 1 (shuffled).")
    if (x.dtype, weights.dtype) != (UINT8, UINT8):
        raise InvalidModelError(f"its operands are {x.value.type} and {weights.value.type}, but shuffling needs uint8.")
    units, depth = weights.value.shape
    message = f"shuffled weights have shape {{}}, but need whole tiles of {SHUFFLED_ROWS} by {SHUFFLED_COLUMNS}."
    node.graph.require(dims.equal(units % SHUFFLED_ROWS + depth % SHUFFLED_COLUMNS, 0), message, (units, depth))
    tiles = units // SHUFFLED_ROWS, depth // SHUFFLED_COLUMNS, SHUFFLED_ROWS, SHUFFLED_COLUMNS
    matrix = ops.reshape(ops.transpose(ops.reshape(weights.value, tiles), (0, 2, 1, 3)), (units, depth))
    flipped = x.value ^ 0x80
    sums = dense(*(ops.cast(ops.bitcast(each, INT8), INT32) for each in (flipped, matrix)))
    factors = products.factors(x, weights, 0, node, in_float32=True)
    result = products.requantized(products.with_bias(sums, bias), factors, activation, node)
    runs = ops.reshape(flipped, (dims.product(flipped.shape[:-1]), tiles[1], SHUFFLED_COLUMNS))
    return [result, ops.reshape(ops.transpose(runs, (1, 0, 2)), flipped.shape)]


@tflite_op("BATCH_MATMUL", on_operands=True)
def batch_matmul(
    x: Operand,
    y: Operand,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
    node: NodeContext,
) -> Value:
    if min(x.value.rank, y.value.rank) < 2:
        raise InvalidModelError(f"its operands are {x.value.type} and {y.value.type}, but each needs at least 2 axes.")
    x = replace(x, value=ops.matrix_transpose(x.value)) if adj_x else x
    product, columns = (dense, y.value.rank - 2) if adj_y else (ops.matmul, y.value.rank - 1)
    if x.dtype in FLOATS:
        sums = products.real_sums(product, x.value, y, columns, over=[-1], asymmetric=asymmetric_quantize_inputs)
        return ops.cast(sums, x.dtype)
    if node.output.dtype == INT32 and y.dtype not in FLOATS:  # These are sums of the integers as they are stored.
        return product(ops.cast(x.value, INT32), ops.cast(y.value, INT32))
    sums = products.integer_sums(product, x, y, None, products.sum_dtype(x, None))
    return products.requantized(sums, products.factors(x, y, columns, node, in_float32=True), "NONE", node)

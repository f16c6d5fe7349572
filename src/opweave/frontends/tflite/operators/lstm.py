"""The LSTM operators."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators import lstm_bytes, products
from opweave.frontends.tflite.operators.conventions import require_rank
from opweave.frontends.tflite.operators.lstm_layers import (
    GATE_SCALE,
    Inputs,
    Options,
    Parameters,
    integer_bits,
    integer_layer,
    real_layer,
)
from opweave.frontends.tflite.operators.matrices import dense
from opweave.frontends.tflite.operators.recurrent import Layer, both_ways
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir.dtypes import FLOATS, INT16, INT32, UINT8
from opweave.ir.graph import Value
from opweave.ops import fixed_point, lstm, quantization


def _padded(inputs: Inputs, count: int) -> Inputs:
    if len(inputs) > count:
        raise InvalidModelError(f"it has {len(inputs) + 1} inputs, but takes at most {count + 1}.")
    return [*inputs, *[None] * (count - len(inputs))]


def _one_way(x: Operand, inputs: Inputs, options: Options, node: NodeContext) -> Layer:
    inputs = _padded(inputs, 23)
    parameters = Parameters(inputs[:17], inputs[17:19], norms=inputs[19:])
    if x.dtype in FLOATS:
        return real_layer(parameters, options)
    has_byte_terms = len(node.intermediates) == lstm_bytes.INTERMEDIATES
    return (lstm_bytes.byte_layer if has_byte_terms else integer_layer)(parameters, options, node)


@tflite_op("LSTM", on_operands=True, state=(1, 4, 18, 19))
def lstm_step(
    x: Operand,
    *inputs: Operand | None,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0,
    proj_clip: float = 0,
    kernel_type: int = 0,
    asymmetric_quantize_inputs: bool = False,
    node: NodeContext,
) -> list[Value]:
    """The basic kernel's states are inputs 1 and 4, and the full one's 18 and 19, so both pairs are given."""
    if kernel_type not in (0, 1):
        raise InvalidModelError(f"kernel_type is {kernel_type}, but it must be 0 (full) or 1 (basic).")
    if kernel_type == 1:
        if len(inputs) != 4 or not all(inputs) or len(node.outputs) != 4:
            raise InvalidModelError("its kernel is the basic one, which must have 5 inputs and 4 outputs.")
        results = _basic(x, *filter(None, inputs))
        return results + 2 * results[:2]
    options = Options(fused_activation_function, cell_clip, proj_clip, asymmetric_quantize_inputs)
    results = _one_way(x, inputs, options, node).step(x)
    return results + results[1:]


def _scaled_with_halves_up(x: Value, factor: float) -> Value:
    """The basic kernel has only an optimised product, in which the second rounding differs from the usual one."""
    multiplier, exponent = map(int, fixed_point.split_factor(factor))
    product, count = fixed_point.scale_by(x, multiplier, max(exponent, 0)), max(-exponent, 0)
    return ops.shift_right(product + (1 << count >> 1), count)


def _basic(x: Operand, state: Operand, weights: Operand, bias: Operand, memory: Operand) -> list[Value]:
    """The output, the memory, the joined input and the gates' sums."""
    for operand, name in ((x, "the input"), (state, "the output state"), (weights, "the weights")):
        require_rank(operand.value, 2, name)
    joined = ops.concat([x.value, state.value], 1)
    before = ops.require_shape(memory.value, state.value.shape, "the cell state")
    if x.dtype in FLOATS:
        sums = products.with_bias(dense(joined, products.reals(weights)), bias)
        return [*lstm.basic_step(sums, before), joined, sums]
    if x.dtype != UINT8 or integer_bits(memory) != 4:
        raise InvalidModelError(
            "the quantised basic kernel needs a uint8 input, and a cell state with a scale of 2**-11."
        )
    # Whatever their scales say, the input and the output are fractions with 7 bits.
    steps = quantization.centred(joined, joined.graph.constant(128, UINT8), INT32)
    total = products.with_bias(dense(steps, weights.centred()), bias)
    sums = ops.cast(lstm.within_int16(_scaled_with_halves_up(total, bias.scale / GATE_SCALE)), INT16)
    output, after = lstm.basic_integer_step(sums, before)
    steps = ops.minimum(fixed_point.shift_right_rounding(ops.cast(output, INT32), 8), 127)
    return [quantization.uncentred(steps, 128, UINT8), after, joined, sums]


@tflite_op("UNIDIRECTIONAL_SEQUENCE_LSTM", on_operands=True, state=(18, 19))
def sequence_lstm(
    x: Operand,
    *inputs: Operand | None,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0,
    proj_clip: float = 0,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
    node: NodeContext,
) -> list[Value]:
    options = Options(fused_activation_function, cell_clip, proj_clip, asymmetric_quantize_inputs, time_major)
    return _one_way(x, inputs, options, node).run([x], time_major=time_major)


@tflite_op("BIDIRECTIONAL_SEQUENCE_LSTM", on_operands=True, state=(35, 36, 37, 38))
def bidirectional_lstm(
    x: Operand,
    *inputs: Operand | None,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0,
    proj_clip: float = 0,
    merge_outputs: bool = False,
    time_major: bool = True,
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    given = _padded(inputs, 47)
    is_auxiliary = any(given[39:43])
    if is_auxiliary != any(given[43:]):
        raise InvalidModelError("one direction has auxiliary weights, but both or neither must.")
    options = Options(fused_activation_function, cell_clip, proj_clip, asymmetric_quantize_inputs)
    forward = real_layer(Parameters(given[:17], given[34:36], auxiliary=given[39:43]), options)
    backward = real_layer(Parameters(given[17:34], given[36:38], auxiliary=given[43:]), options)
    other = given[38]
    return both_ways(forward, backward, x, other, is_auxiliary=is_auxiliary, time_major=time_major, merge=merge_outputs)

"""What the operators with weights share: products of floats, of integers, and of floats by integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.signatures import NodeContext
from opweave.ir.dtypes import FLOAT64, FLOATS, INT8, INT16, INT32, INT64, INTEGERS, UINT8, Array, DType
from opweave.ir.graph import Value
from opweave.ops import dynamic_range, fixed_point

Product = Callable[[Value, Value], Value]

INT32_CODE = 2  # As the option quantized_bias_type names that type.
BIAS_SCALE_TOLERANCE = 0.02  # In steps of the result.


def with_bias(sums: Value, operand: Operand | None) -> Value:
    """Integer sums take the bias as it is stored."""
    if operand is None:
        return sums
    bias = operand.real() if sums.dtype in FLOATS else operand.value
    if (bias.dtype in FLOATS) != (sums.dtype in FLOATS):
        raise InvalidModelError(
            f"the bias is {bias.type}, but it must be {'floats' if sums.dtype in FLOATS else 'integers'}."
        )
    return sums + ops.cast(ops.require_shape(ops.reshape(bias, [bias.size]), sums.shape[-1:], "the bias"), sums.dtype)


def is_dynamic_range(weights: Operand) -> bool:
    """Whether LiteRT has a kernel that multiplies floats by these weights in integers."""
    encoding = weights.maybe_encoding
    return encoding is not None and weights.dtype.itemsize == 1 and not encoding.zero_points.any()


def signed(weights: Operand) -> Operand:
    """Files from before there was an int8 call symmetric weights for float inputs uint8."""
    is_old = weights.dtype == UINT8 and is_dynamic_range(weights)
    return Operand(ops.bitcast(weights.value, INT8), weights.encoding) if is_old else weights


def reals(x: Operand) -> Value:
    """Floats, or weights for them, in the type that products are summed in."""
    if (real := signed(x).real()).dtype not in FLOATS:
        raise InvalidModelError(f"an operand is {real.type}, but integers need a scale.")
    return ops.widen(real)


def real_sums(
    product: Product, x: Value, weights: Operand, axis: int, *, over: Sequence[int], asymmetric: bool
) -> Value:
    """The weights have a filter for each place on `axis`. For integer ones, `x` gets one scale `over` those axes."""
    if not is_dynamic_range(weights):
        return product(ops.widen(x), reals(weights))
    if weights.encoding.block_size:
        steps, scale = dynamic_range.steps_and_scale(x, over, asymmetric=True)
        return product(ops.cast(steps, scale.dtype), reals(weights)) * scale
    steps, scale = dynamic_range.steps_and_scale(x, over, asymmetric=asymmetric)
    sums = ops.cast(product(steps, signed(weights).centred()), scale.dtype)
    return sums * (scale * x.graph.constant(weights.encoding.along(axis)))


def sum_dtype(x: Operand, bias: Operand | None, bias_type: int = 0) -> DType:
    """16-bit activations are summed in int64, unless the bias is, or is said to be, int32."""
    is_short = bias_type == INT32_CODE if bias is None else bias.dtype != INT64
    return INT64 if x.dtype == INT16 and not is_short else INT32


def integer_sums(product: Product, x: Operand, weights: Operand, bias: Operand | None, dtype: DType) -> Value:
    if any(each.dtype not in INTEGERS or each.dtype.itemsize > 2 for each in (x, weights)):
        raise InvalidModelError(
            f"its operands are {x.value.type} and {weights.value.type}, but must be floats or have at most 16 bits."
        )
    return with_bias(product(x.centred(dtype), weights.centred(dtype)), bias)


def factors(x: Operand, weights: Operand, axis: int, node: NodeContext, *, in_float32: bool = False) -> Array:
    """From a step of the sums to a step of the result, for each filter.

    Some of LiteRT's kernels for weights with one scale multiply the two scales `in_float32`.
    """
    scales = weights.encoding.along(axis)
    step = np.float32(x.scale) * scales if in_float32 and scales.size == 1 else x.scale * scales.astype(FLOAT64)
    if not node.result.scale:
        raise InvalidModelError("the scale of its output is 0, but it must be positive.")
    return step.astype(FLOAT64) / node.result.scale


def check_bias_scale(x: Operand, weights: Operand, bias: Operand | None, node: NodeContext) -> None:
    """The bias is added to the sums as it is stored, so it must count the same steps."""
    if bias and bias.maybe_encoding and bias.encoding.scales.size == weights.encoding.scales.size == 1:
        wanted = x.scale * weights.scale
        if abs(bias.scale - wanted) > BIAS_SCALE_TOLERANCE * node.result.scale:
            raise InvalidModelError(
                f"the scale of the bias is {bias.scale:.6g}, but it must be that of the input times that of the "
                f"weights, {wanted:.6g}."
            )


def requantized(sums: Value, factor: Array, activation: str, node: NodeContext) -> Value:
    clamps_at_zero = node.result.limits(activation)[0] >= node.result.zero_point
    return node.result.from_steps(fixed_point.scale(sums, factor, positive_only=clamps_at_zero), activation)

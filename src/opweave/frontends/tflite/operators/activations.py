"""Elementwise activations."""

from __future__ import annotations

import math

import numpy as np

from opweave import ops
from opweave.frontends.tflite.encodings import ACTIVATION_LIMITS, Encoding, Operand
from opweave.frontends.tflite.operators.conventions import require_floats
from opweave.frontends.tflite.operators.lookups import BYTES, NARROW, in_c, looked_up, rescaled
from opweave.frontends.tflite.signatures import NodeContext, integer_form, tflite_op
from opweave.ir.dtypes import INT16, Array
from opweave.ir.graph import Value
from opweave.ops import fixed_point, fixed_point_nn, nn, quantization, tabulation


def _register_clamp(name: str) -> None:
    @tflite_op(name)
    def plain(x: Value) -> Value:
        return ops.clip(x, *ACTIVATION_LIMITS[name])

    @integer_form(name)
    def integer(x: Operand, *, node: NodeContext) -> Value | None:
        if x.dtype not in NARROW:
            return None
        return rescaled(x.centred(), x.scale / node.result.scale, node.result, name)


for _name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
    _register_clamp(_name)


@tflite_op("LEAKY_RELU")
def leaky_relu(x: Value, *, alpha: float = 0.0) -> Value:
    return ops.cast(nn.leaky_relu(ops.widen(require_floats(x)), ops.full_like(ops.widen(x), alpha, ())), x.dtype)


def _leaking(x: Operand, negative: Value, factor: float, result: Encoding) -> Value:
    steps = x.centred()
    positive = fixed_point.scale(steps, x.scale / result.scale, positive_only=True)
    return result.from_steps(ops.where(steps < 0, fixed_point.scale(negative, factor), positive))


@integer_form("LEAKY_RELU")
def integer_leaky_relu(x: Operand, *, alpha: float = 0.0, node: NodeContext) -> Value | None:
    if x.dtype not in NARROW:
        return None
    return _leaking(x, x.centred(), x.scale * alpha / node.result.scale, node.result)


@tflite_op("PRELU")
def prelu(x: Value, alpha: Value) -> Value:
    return ops.require_shape(nn.leaky_relu(x, alpha), x.shape, "the input times alpha")


@integer_form("PRELU")
def integer_prelu(x: Operand, alpha: Operand, *, node: NodeContext) -> Value | None:
    if not {x.dtype, alpha.dtype} <= NARROW or alpha.encoding.scales.size > 1:
        return None
    product = ops.require_shape(x.centred() * alpha.centred(), x.value.shape, "the input times alpha")
    return _leaking(x, product, x.scale * alpha.scale / node.result.scale, node.result)


def _is_int16_fraction(x: Operand, result: Encoding) -> bool:
    is_fraction = result.dtype == INT16 and not result.zero_point and math.isclose(result.scale, 2**-15, rel_tol=7e-4)
    return x.dtype == INT16 and not x.zero_point and is_fraction


def _snapped(step: float, *powers: int) -> float:
    """LiteRT takes a step that is nearly one of these powers of two for that power."""
    return next((2.0**power for power in powers if abs(math.log2(step) - power) < 1e-3), step)


@tflite_op("LOGISTIC")
def logistic(x: Value) -> Value:
    return nn.sigmoid(x)


@integer_form("LOGISTIC")
def integer_logistic(x: Operand, *, node: NodeContext) -> Value | None:
    if _is_int16_fraction(x, node.result):
        return ops.cast(fixed_point_nn.logistic_of_int16(x.centred(), _snapped(x.scale, -12)), INT16)
    return looked_up(lambda reals: 1 / (1 + in_c("expf", -reals)), x, node.result) if x.dtype in BYTES else None


tflite_op("TANH")(ops.tanh)


@integer_form("TANH")
def integer_tanh(x: Operand, *, node: NodeContext) -> Value | None:
    if _is_int16_fraction(x, node.result):
        return ops.cast(fixed_point_nn.tanh_of_int16(x.centred(), _snapped(x.scale, -12, -11)), INT16)
    return looked_up(lambda reals: in_c("tanhf", reals), x, node.result) if x.dtype in BYTES else None


@tflite_op("ELU")
def elu(x: Value) -> Value:
    return nn.elu(x, 1.0)


@integer_form("ELU")
def integer_elu(x: Operand, *, node: NodeContext) -> Value | None:
    if x.dtype not in BYTES:
        return None
    return looked_up(lambda reals: np.where(reals < 0, in_c("expm1f", reals), reals), x, node.result)


@tflite_op("GELU")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return (nn.gelu_tanh if approximate else nn.gelu)(require_floats(x))


def _gelu(x: Array) -> Array:
    return 0.5 * x * in_c("erfcf", x * -math.sqrt(0.5))


def _gelu_tanh(x: Array) -> Array:
    return 0.5 * x * (1 + in_c("tanhf", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@integer_form("GELU")
def integer_gelu(x: Operand, *, approximate: bool = False, node: NodeContext) -> Value | None:
    return looked_up(_gelu_tanh if approximate else _gelu, x, node.result)


@tflite_op("HARD_SWISH")
def hard_swish(x: Value) -> Value:
    """Converters leave this in floats amid int16 tensors. There the last bit counts, so LiteRT's division is kept."""
    if x.producer and any(source.op == "DEQUANTIZE" for source in x.producer.origins):
        return x * ops.clip(quantization.uncontracted(x) + 3, 0, 6) / 6
    return nn.hard_swish(require_floats(x))


@integer_form("HARD_SWISH")
def integer_hard_swish(x: Operand, *, node: NodeContext) -> Value | None:
    def function(stored: Value) -> Value:
        steps = Operand(stored, x.encoding).centred()
        return node.result.from_steps(fixed_point_nn.hard_swish_of_bytes(steps, x.scale, node.result.scale))

    return tabulation.tabulated(function, x.value) if x.dtype in BYTES else None

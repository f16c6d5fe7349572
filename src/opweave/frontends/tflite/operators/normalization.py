"""Softmax and other normalisations along the last axis."""

from __future__ import annotations

import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.frontends.tflite.operators.conventions import activated, require_floats, require_rank
from opweave.frontends.tflite.operators.lookups import BYTES, NARROW
from opweave.frontends.tflite.signatures import NodeContext, integer_form, tflite_op
from opweave.ir.dtypes import INT8, INT16, extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point_nn, nn, quantization, windows


def _is(encoding: Encoding, scale: float, zero_point: int) -> bool:
    return math.isclose(encoding.scale, scale, rel_tol=1e-3) and encoding.zero_point == zero_point


@tflite_op("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    logits = require_floats(x) if beta == 1 else ops.widen(require_floats(x)) * beta
    return ops.cast(nn.softmax(logits, axes=[-1]), x.dtype)


@integer_form("SOFTMAX")
def integer_softmax(x: Operand, *, beta: float, node: NodeContext) -> Value | None:
    result = node.result
    if not {x.dtype, result.dtype} <= NARROW or not beta >= 0:
        return None
    if x.dtype == INT16:
        if not _is(result, 2**-15, 0):
            return None
        return result.from_steps(fixed_point_nn.softmax_of_int16(x.centred(), x.scale * beta))
    # The results span the whole type. Only for int8 does LiteRT check that their scale says so.
    (least, most), bits = extremes(result.dtype), 8 * result.dtype.itemsize
    if result.dtype == INT8 and not _is(result, 2**-8, least):
        return None
    steps = fixed_point_nn.softmax_of_bytes(x.value, x.scale * beta, bits)
    return quantization.uncentred(ops.minimum(steps, most - least), least, result.dtype)


@tflite_op("LOG_SOFTMAX")
def log_softmax(x: Value) -> Value:
    return nn.log_softmax(x, axes=[-1])


@integer_form("LOG_SOFTMAX")
def integer_log_softmax(x: Operand, *, node: NodeContext) -> Value | None:
    if not {x.dtype, node.result.dtype} <= BYTES or not _is(node.result, 1 / 16, extremes(node.result.dtype)[1]):
        return None
    return node.result.from_steps(fixed_point_nn.log_softmax_of_bytes(x.value, x.scale))


@tflite_op("L2_NORMALIZATION")
def l2_normalization(x: Value, *, fused_activation_function: str = "NONE") -> Value:
    wide = ops.widen(require_floats(x))
    norm = ops.maximum(ops.reduce_l2(wide, [-1], keepdims=True), 1e-6)
    return ops.cast(activated(wide / norm, fused_activation_function), x.dtype)


@integer_form("L2_NORMALIZATION")
def integer_l2_normalization(x: Operand, *, fused_activation_function: str = "NONE", node: NodeContext) -> Value | None:
    if x.dtype not in BYTES or node.result.scale != 1 / 128:
        return None
    steps = fixed_point_nn.unit_norm(x.centred(), raise_first=x.dtype != INT8)
    return node.result.from_steps(steps, fused_activation_function)


@tflite_op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    """As in TensorFlow and LiteRT's default kernel. Its reference kernel drops the last channel of each window."""
    require_rank(require_floats(x), 4, "the input")
    if radius < 0:
        raise InvalidModelError(f"radius is {radius}, but it must not be negative.")
    radius = min(radius, x.shape[-1]) if isinstance(x.shape[-1], int) else radius
    return windows.local_response_norm(x, radius, radius, bias=bias, scale=alpha, exponent=beta)

"""Functions of one tensor, other than activations."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators.lookups import BYTES, NARROW, in_c, looked_up
from opweave.frontends.tflite.signatures import NodeContext, integer_form, tflite_op
from opweave.ir.dtypes import extremes
from opweave.ir.graph import Value
from opweave.ops import fixed_point, fixed_point_functions, quantization, tabulation

UNARIES: dict[str, Callable[[Value], Value]] = {
    "ABS": ops.absolute,
    "SIGN": ops.sign,
    "SQUARE": lambda x: x * x,
    "SQRT": ops.sqrt,
    "RSQRT": ops.in_wide_floats(lambda x: 1 / ops.sqrt(x)),
    "EXP": ops.exp,
    "LOG": ops.log,
    "SIN": ops.sin,
    "COS": ops.cos,
    "FLOOR": ops.floor,
    "CEIL": ops.ceil,
    "ROUND": ops.round_half_even,
}
for _name, _function in UNARIES.items():
    tflite_op(_name)(_function)
tflite_op("NEG", on_stored=True)(operator.neg)


@integer_form("ABS")
def integer_abs(x: Operand, *, node: NodeContext) -> Value | None:
    if x.dtype not in NARROW:
        return None
    factor = x.scale / node.result.scale
    return node.result.from_steps(fixed_point.scale(ops.absolute(x.centred()), factor, positive_only=True))


@integer_form("EXP")
def integer_exp(x: Operand, *, node: NodeContext) -> Value | None:
    return looked_up(lambda reals: in_c("expf", reals), x, node.result)


@integer_form("LOG")
def integer_log(x: Operand, *, node: NodeContext) -> Value | None:
    least = np.float32(extremes(node.result.dtype)[0] - node.result.zero_point) * np.float32(node.result.scale)
    return looked_up(lambda reals: np.where(reals > 0, in_c("logf", reals), least), x, node.result)


@integer_form("SQRT")
def integer_sqrt(x: Operand, *, node: NodeContext) -> Value:
    """It rounds down. Negative numbers, which LiteRT refuses in a run, count as zero."""
    steps = ops.floor(ops.sqrt(ops.maximum(x.real(), 0)) / node.result.scale)
    return quantization.saturate(steps + node.result.zero_point, node.result.dtype)


@integer_form("RSQRT")
def integer_rsqrt(x: Operand, *, node: NodeContext) -> Value | None:
    """Zero gives the greatest result. So do negative numbers, which LiteRT refuses in a run."""
    result, most = node.result, extremes(node.result.dtype)[1]
    if x.dtype not in BYTES:
        greatest = np.float32(most) * np.float32(result.scale)
        return looked_up(lambda reals: np.where(reals > 0, 1 / np.sqrt(reals), greatest), x, result)
    multiplier, exponent = fixed_point.split_factor(1 / float(np.sqrt(np.float32(x.scale)) * np.float32(result.scale)))

    def function(stored: Value) -> Value:
        steps = Operand(stored, x.encoding).centred()
        root, power = fixed_point_functions.inverse_sqrt(steps)
        fine = fixed_point.scale_by_values(ops.full_like(steps, 1), root, power + 20)
        return ops.where(steps > 0, result.from_steps(fixed_point.scale_by(fine, multiplier, exponent - 20)), most)

    return tabulation.tabulated(function, x.value)

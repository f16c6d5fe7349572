"""Arithmetic on two or more tensors, which broadcast. LiteRT ignores a scale on integers of 32 bits or more."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.frontends.tflite.operators.conventions import clamped
from opweave.frontends.tflite.operators.lookups import BYTES, NARROW, rescaled
from opweave.frontends.tflite.signatures import NodeContext, integer_form, tflite_op
from opweave.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT16, INTEGERS, bit_width
from opweave.ir.graph import Graph, Value
from opweave.ir.primitive import common_dtype
from opweave.ops import checks, fixed_point, fixed_point_nn, linear_fit, tabulation

Binary = Callable[[Value, Value], Value]


def floor_div(a: Value, b: Value) -> Value:
    if common_dtype("FLOOR_DIV", a.tensor, b.tensor) in FLOATS:
        # In float32, a quotient just below a whole number could round up to it.
        return ops.cast(ops.floor(ops.cast(a, FLOAT64) / ops.cast(b, FLOAT64)), a.dtype)
    return ops.floor_quotient(a, b)


def squared_difference(a: Value, b: Value) -> Value:
    return (a - b) * (a - b)


def right_shift(a: Value, b: Value) -> Value:
    return ops.shift_right(a, ops.clip(b, 0, bit_width(common_dtype("a shift", a.tensor, allowed=INTEGERS)) - 1))


def _register(name: str, function: Binary, *, on_stored: bool = True) -> None:
    @tflite_op(name, on_stored=on_stored)
    def plain(a: Value, b: Value, *, fused_activation_function: str = "NONE") -> Value:
        return clamped(function(a, b), fused_activation_function)


BINARIES: dict[str, Binary] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
    "SQUARED_DIFFERENCE": squared_difference,
    "MAXIMUM": ops.maximum,
    "MINIMUM": ops.minimum,
    "FLOOR_DIV": floor_div,
    "FLOOR_MOD": ops.floor_mod,
    "BITWISE_XOR": operator.xor,
    "RIGHT_SHIFT": right_shift,
}
for _name, _function in BINARIES.items():
    _register(_name, _function)
_register("POW", checks.whole_power, on_stored=False)
_register("ATAN2", ops.atan2, on_stored=False)


@tflite_op("ADD_N")
def add_n(first: Value, *others: Value) -> Value:
    return functools.reduce(operator.add, (ops.require_shape(each, first.shape, "a term") for each in others), first)


def _through_reals(function: Binary, a: Operand, b: Operand, activation: str, node: NodeContext) -> Value | None:
    """For the types that LiteRT has no fixed-point kernel for."""
    if a.dtype.itemsize > 2:
        return None
    return node.result.quantize(clamped(function(*(ops.cast(x.real(), FLOAT32) for x in (a, b))), activation))


def _in_finer_steps(steps: Value, factor: float, bits: int) -> Value:
    """steps * 2 ** bits * factor, for a factor below 1."""
    multiplier, exponent = fixed_point.split_factor(factor)
    if multiplier == 1 << 30 and exponent + bits > 0:  # As for the coarser operand, whose factor is 1/2.
        return fixed_point.scale_by(steps, multiplier, exponent + bits)
    return fixed_point.scale_by(steps * (1 << bits), multiplier, exponent)


def _in_common_steps(a: Operand, b: Operand, bits: int) -> tuple[Value, Value, float]:
    """Both operands, and the size of the step that they count."""
    coarse = 2 * max(a.scale, b.scale)
    first, second = (_in_finer_steps(x.centred(), x.scale / coarse, bits) for x in (a, b))
    return first, second, coarse / 2**bits


def _shifts_to(result: Encoding, *operands: Operand) -> list[int] | None:
    """The right shifts that bring each operand to the result's steps, if shifts can."""
    powers = [math.log2(scale) for scale in (result.scale, *(x.scale for x in operands))]
    counts = [round(powers[0]) - round(power) for power in powers[1:]]
    return counts if all(abs(power - round(power)) < 1e-3 for power in powers) and min(counts) == 0 else None


def _sum(sign: int, a: Operand, b: Operand, activation: str, result: Encoding) -> Value:
    first, second, step = _in_common_steps(a, b, 20 if {a.dtype, b.dtype} <= BYTES else 15)
    return rescaled(first + second if sign > 0 else first - second, step / result.scale, result, activation)


def _short_sum(sign: int, a: Operand, b: Operand, activation: str, result: Encoding) -> linear_fit.RoundedSum | None:
    """For most scales, two products and a shift give what `_sum` does for every pair of bytes."""
    graph, grid = Graph(), np.meshgrid(*(tabulation.every_integer(x.dtype) for x in (a, b)), sparse=True)
    a, b = (Operand(graph.constant(every), x.encoding) for every, x in zip(grid, (a, b)))
    total = Operand(_sum(sign, a, b, activation, result), result)
    first, second, steps = (ops.static(x.centred()) for x in (a, b, total))
    low, high = (limit - result.zero_point for limit in result.limits(activation))
    return linear_fit.fit(first, second, steps, (a.scale / result.scale, sign * b.scale / result.scale), (low, high))


def _register_sum(name: str, sign: int) -> None:
    function = BINARIES[name]

    @integer_form(name)
    def integer(
        a: Operand,
        b: Operand,
        *,
        fused_activation_function: str = "NONE",
        pot_scale_int16: bool = False,
        node: NodeContext,
    ) -> Value | None:
        if not {a.dtype, b.dtype} <= NARROW:
            return _through_reals(function, a, b, fused_activation_function, node)
        if a.dtype == INT16 and pot_scale_int16 and (counts := _shifts_to(node.result, a, b)):
            terms = (fixed_point.shift_right_rounding(x.centred(), count) for x, count in zip((a, b), counts))
            return node.result.from_steps(function(*terms), fused_activation_function)
        if {a.dtype, b.dtype} <= BYTES and (short := _short_sum(sign, a, b, fused_activation_function, node.result)):
            return node.result.from_steps(short(a.centred(), b.centred()), fused_activation_function)
        return _sum(sign, a, b, fused_activation_function, node.result)


_register_sum("ADD", 1)
_register_sum("SUB", -1)


@integer_form("MUL")
def integer_mul(a: Operand, b: Operand, *, fused_activation_function: str = "NONE", node: NodeContext) -> Value | None:
    if not {a.dtype, b.dtype} <= NARROW or any(x.dtype == INT16 and x.zero_point for x in (a, b)):
        return _through_reals(operator.mul, a, b, fused_activation_function, node)
    product, factor = a.centred() * b.centred(), a.scale * b.scale / node.result.scale
    if a.dtype == INT16 and node.result.dtype in BYTES and factor == 2**-23:
        # Two fractions, as in an LSTM: their product is rounded to 16 bits first.
        steps = fixed_point.shift_right_rounding(ops.shift_right(product + 2**14, 15), 8)
        return node.result.from_steps(steps, fused_activation_function)
    return rescaled(product, factor, node.result, fused_activation_function)


@integer_form("DIV")
def integer_div(a: Operand, b: Operand, *, fused_activation_function: str = "NONE", node: NodeContext) -> Value | None:
    if not {a.dtype, b.dtype} <= NARROW:
        return _through_reals(operator.truediv, a, b, fused_activation_function, node)
    factor = a.scale / (b.scale * node.result.scale)
    return node.result.from_steps(fixed_point_nn.divide(a.centred(), b.centred(), factor), fused_activation_function)


@integer_form("SQUARED_DIFFERENCE")
def integer_squared_difference(a: Operand, b: Operand, *, node: NodeContext) -> Value | None:
    if not {a.dtype, b.dtype} <= BYTES:
        return _through_reals(squared_difference, a, b, "NONE", node)
    first, second, step = _in_common_steps(a, b, 7)
    factor = step * step / node.result.scale
    return node.result.from_steps(fixed_point.scale(squared_difference(first, second), factor, positive_only=True))

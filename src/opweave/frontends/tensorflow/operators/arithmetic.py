"""Arithmetic on elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.frontends.tensorflow.signatures import OPERATORS, tf_op
from opweave.frontends.tensorflow.tensors import DeclaredShape
from opweave.ir import dims
from opweave.ir.dtypes import INTEGERS, STRING
from opweave.ir.graph import Value
from opweave.ops import arithmetic, checks, strings
from opweave.ops.arithmetic import rounded_once, zero_where_zero
from opweave.ops.reinterpretation import conjugate

UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ops.absolute,
    "Neg": operator.neg,
    "Sign": arithmetic.direction,
    "Floor": ops.floor,
    "Ceil": ops.ceil,
    "Rint": ops.round_half_even,
    "Round": lambda x: x if x.dtype in INTEGERS else ops.round_half_even(x),
    "Inv": lambda x: 1 / x,
    "Reciprocal": lambda x: 1 / x,
    "Square": arithmetic.square,
    "Sqrt": ops.sqrt,
    "Rsqrt": arithmetic.inverse_sqrt,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Sigmoid": arithmetic.logistic,
    "Erf": ops.erf,
    "Sin": ops.sin,
    "Cos": ops.cos,
    "Tan": ops.tan,
    "Asin": ops.asin,
    "Acos": ops.acos,
    "Atan": ops.atan,
    "Sinh": ops.sinh,
    "Cosh": ops.cosh,
    "Tanh": ops.tanh,
    "Asinh": ops.asinh,
    "Acosh": ops.acosh,
    "Atanh": ops.atanh,
}
for name, unary in UNARY.items():
    tf_op(name)(unary)

_CHAINED = {*UNARY, "Relu", "Relu6", "Elu", "Selu"}


@tf_op("_UnaryOpsComposition")
def chain(x: Value, *, op_names: Sequence[str]) -> Value:
    """TensorFlow's optimiser makes these."""
    for op in op_names:
        if op not in _CHAINED:
            raise InvalidModelError(f"op_names has {quoted(op)}, but it may name only functions of one number.")
        x = OPERATORS[op].function(x)
    return x


BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": lambda x, y: strings.join(x, y) if x.dtype == STRING else x + y,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "RealDiv": operator.truediv,
    "TruncateDiv": lambda x, y: arithmetic.truncate(x / y),
    "FloorDiv": arithmetic.floor_divide,
    "Mod": ops.remainder,
    "TruncateMod": ops.remainder,
    "FloorMod": arithmetic.floor_remainder,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "SquaredDifference": arithmetic.squared_distance,
    "Atan2": ops.atan2,
    "MulNoNan": lambda x, y: zero_where_zero(y, x * y),
    "DivNoNan": lambda x, y: zero_where_zero(y, x / y),
    "Xdivy": lambda x, y: zero_where_zero(x, x / y),
    "Xlogy": rounded_once(lambda x, y: zero_where_zero(x, x * ops.log(y))),
    "Xlog1py": rounded_once(lambda x, y: zero_where_zero(x, x * ops.log1p(y))),
}
for name, binary in BINARY.items():
    tf_op(name)(binary)


def _reciprocal_gradient(y: Value, dy: Value) -> Value:
    return zero_where_zero(dy, -arithmetic.square(conjugate(y)) * dy)


# Of a function's result and the gradient there. Only those of the powers conjugate the result.
GRADIENTS: dict[str, Callable[[Value, Value], Value]] = {
    "InvGrad": _reciprocal_gradient,
    "ReciprocalGrad": _reciprocal_gradient,
    "SqrtGrad": lambda y, dy: zero_where_zero(dy, 0.5 * dy / conjugate(y)),
    "RsqrtGrad": lambda y, dy: zero_where_zero(dy, -0.5 * (dy * conjugate(y)) * arithmetic.square(conjugate(y))),
    "SigmoidGrad": lambda y, dy: dy * (y * (1 - y)),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
}


def _without_broadcasting(gradient: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def translate(y: Value, dy: Value) -> Value:
        message = "y and dy have shapes {} and {}, but they must have equally many elements."
        y.graph.require(dims.equal(y.size, dy.size), message, y.shape, dy.shape)
        return rounded_once(gradient)(y, ops.reshape(dy, y.shape))

    return translate


for name, binary in GRADIENTS.items():
    tf_op(name)(_without_broadcasting(binary))


@tf_op("Pow")
def power(x: Value, y: Value) -> Value:
    return checks.whole_power(x, y)


def _sum_of_like(inputs: Sequence[Value]) -> Value:
    return arithmetic.total([ops.require_shape(x, inputs[0].shape, f"input {at}") for at, x in enumerate(inputs)])


@tf_op("AddN")
def add_n(inputs: Sequence[Value]) -> Value:
    return _sum_of_like(inputs)


@tf_op("AccumulateNV2")
def accumulate(inputs: Sequence[Value], *, shape: DeclaredShape) -> Value:
    total = _sum_of_like(inputs)
    if shape is None or None in shape:
        return total
    return ops.require_shape(total, [size or 0 for size in shape], "each input")

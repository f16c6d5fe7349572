"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from opweave import ops
from opweave.frontends.onnx.operators.legacy import (
    broadcasting_by_attribute,
    ignoring_consumed_inputs,
    onnx_op_since_first,
)
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.dtypes import FLOAT64, FLOATS, INT64, INTEGERS, TINY_FLOATS
from opweave.ir.graph import Value
from opweave.ir.primitive import common_dtype

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

DIRECT: list[tuple[str, int, Callable[..., Value]]] = [
    ("LessOrEqual", 12, operator.le),
    ("GreaterOrEqual", 12, operator.ge),
    ("Not", 1, ops.logical_not),
    ("BitwiseAnd", 18, operator.and_),
    ("BitwiseOr", 18, operator.or_),
    ("BitwiseXor", 18, operator.xor),
    ("BitwiseNot", 18, operator.invert),
    ("Sin", 7, ops.sin),
    ("Cos", 7, ops.cos),
    ("Tan", 7, ops.tan),
    ("Asin", 7, ops.asin),
    ("Acos", 7, ops.acos),
    ("Atan", 7, ops.atan),
    ("Sinh", 9, ops.sinh),
    ("Cosh", 9, ops.cosh),
    ("Asinh", 9, ops.asinh),
    ("Acosh", 9, ops.acosh),
    ("Atanh", 9, ops.atanh),
    ("Expm1", 29, ops.expm1),
    ("Log1p", 29, ops.log1p),
    ("Sign", 9, ops.sign),
    ("Round", 11, ops.round_half_even),
    ("IsNaN", 9, ops.is_nan),
    ("Where", 9, ops.where),
]
for name, since, builder in DIRECT:
    onnx_op(name, since=since)(builder)

FIRST_UNARY: list[tuple[str, Callable[[Value], Value]]] = [
    ("Abs", ops.absolute),
    ("Neg", operator.neg),
    ("Floor", ops.floor),
    ("Ceil", ops.ceil),
    ("Sqrt", ops.sqrt),
    ("Exp", ops.exp),
    ("Log", ops.log),
    ("Tanh", ops.tanh),
]
for name, builder in FIRST_UNARY:
    onnx_op_since_first(name)(builder)


def power(base: Value, exponent: Value) -> Value:
    """The result has the dtype of the base, whatever that of the exponent."""
    if base.dtype == exponent.dtype or _is_exact_in_base(base, exponent):
        return ops.power(base, ops.cast(exponent, base.dtype))
    common = INT64 if {base.dtype, exponent.dtype} <= INTEGERS else FLOAT64
    return ops.cast(ops.power(ops.cast(base, common), ops.cast(exponent, common)), base.dtype)


def _is_exact_in_base(base: Value, exponent: Value) -> bool:
    if exponent.constant is None or base.dtype not in FLOATS:
        return False
    returned = ops.cast(ops.cast(exponent, base.dtype), exponent.dtype).constant
    return returned is not None and np.array_equal(returned, exponent.constant)


FIRST_BINARY: list[tuple[str, Callable[[Value, Value], Value]]] = [
    ("Add", operator.add),
    ("Sub", operator.sub),
    ("Mul", operator.mul),
    ("Div", operator.truediv),
    ("Pow", power),
    ("And", operator.and_),
    ("Or", operator.or_),
    ("Xor", operator.xor),
    ("Equal", ops.equal),
    ("Less", operator.lt),
    ("Greater", operator.gt),
]
for name, builder in FIRST_BINARY:
    had_consumed_inputs = name in ("Add", "Sub", "Mul", "Div")
    first = onnx_op_since_first(name, through=6) if had_consumed_inputs else onnx_op(name, since=1, through=6)
    first(broadcasting_by_attribute(builder))
    onnx_op(name, since=7)(builder)


@onnx_op_since_first("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@onnx_op("Erf", since=9)
def erf(x: Value) -> Value:
    return ops.in_floats(ops.erf)(x) if x.dtype in INTEGERS else ops.erf(x)


@onnx_op("IsInf", since=10)
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    common_dtype("IsInf", x.tensor, allowed=FLOATS | TINY_FLOATS)
    wide = ops.widen(x)  # Some 8-bit floats have no infinity to compare with.
    if detect_negative and detect_positive:
        return ops.equal(ops.absolute(wide), math.inf)
    if detect_negative or detect_positive:
        return ops.equal(wide, math.inf if detect_positive else -math.inf)
    return ops.broadcast_to(x.graph.constant(False), x.shape)


@onnx_op("Mod", since=10)
def mod(a: Value, b: Value, *, fmod: bool = False) -> Value:
    return ops.remainder(a, b) if fmod else ops.floor_mod(a, b)


@onnx_op("BitShift", since=11)
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    is_left = one_of("direction", direction, ("LEFT", "RIGHT")) == "LEFT"
    return ops.shift_left(x, count) if is_left else ops.shift_right(x, count)


@onnx_op_since_first("Max")
def max_(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.maximum, others, first)


@onnx_op_since_first("Min")
def min_(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.minimum, others, first)


@onnx_op_since_first("Sum")
def sum_(first: Value, *others: Value) -> Value:
    return ops.cast(sum(map(ops.widen, others), ops.widen(first)), first.dtype)


@onnx_op_since_first("Mean")
def mean(first: Value, *others: Value) -> Value:
    return ops.cast(sum_(ops.widen(first), *others) / (1 + len(others)), first.dtype)


@onnx_op("Clip", since=1, through=5)
@ignoring_consumed_inputs
def clip_without_defaults(x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return ops.in_floats(ops.clip)(x, min, max)


@onnx_op("Clip", since=6, through=10)
def clip_by_attributes(x: Value, *, min: float = -LARGEST_FLOAT32, max: float = LARGEST_FLOAT32) -> Value:
    return ops.in_floats(ops.clip)(x, min, max)


@onnx_op("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return ops.clip(x, low and ops.reshape(low, ()), high and ops.reshape(high, ()))

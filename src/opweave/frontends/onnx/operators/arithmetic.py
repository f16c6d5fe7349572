"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from opweave import ops
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.dtypes import FLOAT64, FLOATS
from opweave.ir.graph import Value

DIRECT: list[tuple[str, int, Callable[..., Value]]] = [
    ("Add", 7, operator.add),  # Earlier opsets broadcast by attribute.
    ("Sub", 7, operator.sub),
    ("Mul", 7, operator.mul),
    ("Div", 7, operator.truediv),
    ("And", 7, operator.and_),
    ("Equal", 7, ops.equal),
    ("LessOrEqual", 12, operator.le),
    ("GreaterOrEqual", 12, operator.ge),
    ("Sqrt", 6, ops.sqrt),
    ("Exp", 6, ops.exp),
    ("Tanh", 6, ops.tanh),
    ("Erf", 9, ops.erf),
    ("IsNaN", 9, ops.is_nan),
    ("Where", 9, ops.where),
]
for name, since, builder in DIRECT:
    onnx_op(name, since=since)(builder)


@onnx_op("Max", since=6)
def max_(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.maximum, others, first)


@onnx_op("Pow", since=7)
def pow_(base: Value, exponent: Value) -> Value:
    if exponent.dtype in FLOATS and base.dtype not in FLOATS:
        return ops.cast(ops.power(ops.cast(base, FLOAT64), ops.cast(exponent, FLOAT64)), base.dtype)
    return ops.power(base, ops.cast(exponent, base.dtype))


@onnx_op("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return ops.clip(x, low and ops.reshape(low, ()), high and ops.reshape(high, ()))

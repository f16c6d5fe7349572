"""Comparisons and logic."""

from __future__ import annotations

import operator
from collections.abc import Callable

from opweave import ops
from opweave.frontends.tflite.encodings import Operand
from opweave.frontends.tflite.operators.conventions import require_bools
from opweave.frontends.tflite.operators.lookups import BYTES, NARROW
from opweave.frontends.tflite.signatures import integer_form, tflite_op
from opweave.ir.dtypes import DType
from opweave.ir.graph import Value
from opweave.ops import fixed_point


def _register(name: str, test: Callable[[Value, Value], Value], scaled: frozenset[DType]) -> None:
    """LiteRT heeds the scales of the `scaled` types only, and compares in steps of 1/256."""

    @tflite_op(name, on_stored=True)
    def plain(a: Value, b: Value) -> Value:
        return test(a, b)

    @integer_form(name)
    def integer(a: Operand, b: Operand) -> Value | None:
        if not {a.dtype, b.dtype} <= scaled:
            return None
        if max(a.scale, b.scale) >= 1:  # Here its shift is undefined.
            return test(a.real(), b.real())
        return test(*(fixed_point.scale(x.centred() * 256, x.scale) for x in (a, b)))


_register("EQUAL", ops.equal, NARROW)
_register("NOT_EQUAL", lambda a, b: ops.logical_not(ops.equal(a, b)), NARROW)
_register("LESS", operator.lt, BYTES)
_register("LESS_EQUAL", operator.le, BYTES)
_register("GREATER", operator.gt, BYTES)
_register("GREATER_EQUAL", operator.ge, BYTES)


@tflite_op("LOGICAL_AND")
def logical_and(a: Value, b: Value) -> Value:
    return require_bools(a) & b


@tflite_op("LOGICAL_OR")
def logical_or(a: Value, b: Value) -> Value:
    return require_bools(a) | b


@tflite_op("LOGICAL_NOT")
def logical_not(x: Value) -> Value:
    return ops.logical_not(require_bools(x))

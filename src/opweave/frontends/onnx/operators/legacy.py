"""Conventions that many operators shared in the first opsets."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.signatures import F, onnx_op
from opweave.ir.graph import Value


def ignoring_consumed_inputs(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same translation, with the attribute that once told Caffe2 which inputs it could overwrite."""

    def translation(*inputs: Value | None, consumed_inputs: Any = (), **attributes: Any) -> Any:
        return function(*inputs, **attributes)

    signature = inspect.signature(function)
    hint = inspect.Parameter("consumed_inputs", inspect.Parameter.KEYWORD_ONLY, default=(), annotation="Ints")
    vars(translation)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), hint])
    return translation


def onnx_op_since_first(name: str, *, through: int | None = None) -> Callable[[F], F]:
    """Register a translation from opset 1 on, for an operator that had `consumed_inputs` until opset 6."""

    def decorate(function: F) -> F:
        onnx_op(name, since=1, through=5)(ignoring_consumed_inputs(function))
        return onnx_op(name, since=6, through=through)(function)

    return decorate


def broadcasting_by_attribute(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    """Before opset 7 only the second operand was broadcast, and `axis` said where its shape began in the first's."""

    def translation(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None and b.size != 1:
            trailing = a.rank - ops.normalize_axis(axis, a.rank) - b.rank
            if trailing < 0:
                raise InvalidModelError(f"axis is {axis}, but from there on {a.type} has fewer axes than {b.type}.")
            b = ops.reshape(b, b.shape + (1,) * trailing)
        return function(a, b)

    return translation

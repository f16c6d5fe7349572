"""Reductions."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import Ints, onnx_op
from opweave.ir.graph import Value


@onnx_op("ReduceMean", since=1, through=17)
def reduce_mean(x: Value, *, axes: Ints = (), keepdims: int = 1) -> Value:
    return ops.reduce_mean(x, axes or None, keepdims=bool(keepdims))

"""Conversions between dtypes."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import onnx_op
from opweave.frontends.onnx.tensors import onnx_dtype
from opweave.ir.graph import Value


@onnx_op("Cast", since=6)
def cast(x: Value, *, to: int, saturate: int = 1) -> Value:
    return ops.cast(x, onnx_dtype(to))

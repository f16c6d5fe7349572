"""Gathers and scatters."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.graph import Value


@onnx_op("Gather", since=1)
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.take(x, indices, axis)

"""Functions of whole matrices."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.graph import Value


@onnx_op("Det", since=11)
def determinant(x: Value) -> Value:
    return ops.determinant(x)

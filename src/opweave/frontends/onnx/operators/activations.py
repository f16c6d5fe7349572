"""Activations."""

from __future__ import annotations

from opweave import ops
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.graph import Value
from opweave.ops import nn

onnx_op("Relu", since=6)(nn.relu)
onnx_op("Sigmoid", since=6)(nn.sigmoid)


@onnx_op("Gelu", since=20)
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return nn.gelu(x) if one_of("approximate", approximate, ("none", "tanh")) == "none" else nn.gelu_tanh(x)


@onnx_op("Softmax", since=1, through=12)
def softmax_over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
    # These opsets view the input as a matrix, so all axes from `axis` on share one sum.
    return nn.softmax(x, axes=range(ops.normalize_axis(axis, x.rank), x.rank))


@onnx_op("Softmax", since=13)
def softmax(x: Value, *, axis: int = -1) -> Value:
    return nn.softmax(x, axes=[axis])

"""Activations."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.legacy import ignoring_consumed_inputs, onnx_op_since_first
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import nn

onnx_op_since_first("Relu")(nn.relu)
onnx_op_since_first("Sigmoid")(nn.sigmoid)
onnx_op("Softplus", since=1)(nn.softplus)
onnx_op("Softsign", since=1)(nn.softsign)
onnx_op("HardSwish", since=14)(nn.hard_swish)
onnx_op("Mish", since=18)(nn.mish)


@onnx_op_since_first("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    wide = ops.widen(x)
    return ops.cast(nn.leaky_relu(wide, x.graph.constant(alpha, wide.dtype)), x.dtype)


@onnx_op_since_first("PRelu", through=6)
def prelu_by_channel(x: Value, slope: Value) -> Value:
    return prelu(x, ops.along_axis(slope, 1, x.rank) if slope.rank == 1 and x.rank > 1 else slope)


@onnx_op("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return nn.leaky_relu(x, slope)


@onnx_op_since_first("Elu")
def elu(x: Value, *, alpha: float = 1) -> Value:
    return nn.elu(x, alpha)


@onnx_op("Selu", since=1, through=5)
@ignoring_consumed_inputs
def selu_with_short_defaults(x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return nn.elu(x, alpha, gamma)


@onnx_op("Selu", since=6)
def selu(x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return nn.elu(x, alpha, gamma)


@onnx_op("Celu", since=12)
def celu(x: Value, *, alpha: float = 1) -> Value:
    if alpha == 0:
        raise InvalidModelError("alpha is 0, but it divides the input, so it must be positive or negative.")
    return nn.celu(x, alpha)


@onnx_op("ThresholdedRelu", since=1)  # Experimental until opset 10, with the same meaning.
def thresholded_relu(x: Value, *, alpha: float = 1) -> Value:
    return nn.thresholded_relu(x, alpha)


@onnx_op("Shrink", since=9)
def shrink(x: Value, *, bias: float = 0, lambd: float = 0.5) -> Value:
    return nn.shrink(x, lambd, bias)


@onnx_op_since_first("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return nn.hard_sigmoid(x, alpha, beta)


@onnx_op("Swish", since=24)
def swish(x: Value, *, alpha: float = 1) -> Value:
    return nn.swish(x, alpha)


@onnx_op("Gelu", since=20)
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return nn.gelu(x) if one_of("approximate", approximate, ("none", "tanh")) == "none" else nn.gelu_tanh(x)


def _gated(wide_gate: Value, x: Value) -> Value:
    return ops.cast(wide_gate * ops.widen(ops.require_shape(x, wide_gate.shape, "the second input")), x.dtype)


@onnx_op("SwiGLU", since=28)
def swiglu(gate: Value, x: Value, *, alpha: float = 1) -> Value:
    return _gated(nn.swish(ops.widen(gate), alpha), x)


@onnx_op("GeGLU", since=29)
def geglu(gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return _gated(gelu(ops.widen(gate), approximate=approximate), x)


@onnx_op("Softmax", since=1, through=12)
def softmax_over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
    # These opsets view the input as a matrix, so all axes from `axis` on share one sum.
    return nn.softmax(x, axes=range(ops.normalize_axis(axis, x.rank), x.rank))


@onnx_op("Softmax", since=13)
def softmax(x: Value, *, axis: int = -1) -> Value:
    return nn.softmax(x, axes=[axis])


@onnx_op("LogSoftmax", since=1, through=12)
def log_softmax_over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
    return nn.log_softmax(x, axes=range(ops.normalize_axis(axis, x.rank), x.rank))


@onnx_op("LogSoftmax", since=13)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    return nn.log_softmax(x, axes=[axis])


@onnx_op("Hardmax", since=1, through=12)
def hardmax_over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    rows = ops.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    return ops.reshape(nn.hardmax(rows, axis=axis), x.shape)


@onnx_op("Hardmax", since=13)
def hardmax(x: Value, *, axis: int = -1) -> Value:
    return nn.hardmax(x, axis=axis)

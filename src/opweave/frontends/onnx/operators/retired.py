"""The experimental operators that opset 10 retired, and the copies that ONNX Runtime inserts between devices."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_floats, check_rank
from opweave.frontends.onnx.operators.shapes import identity
from opweave.frontends.onnx.operators.slices import slice_
from opweave.frontends.onnx.operators.windows import checked_list
from opweave.frontends.onnx.signatures import Floats, Ints, onnx_op
from opweave.ir.graph import Value
from opweave.ops import nn

onnx_op("MemcpyFromHost", since=1)(identity)
onnx_op("MemcpyToHost", since=1)(identity)


@onnx_op("Affine", since=1)
def affine(x: Value, *, alpha: float = 1, beta: float = 0) -> Value:
    check_floats(x)
    return ops.cast(ops.widen(x) * alpha + beta, x.dtype)


@onnx_op("Scale", since=1)
def scale_(x: Value, *, scale: float = 1) -> Value:
    check_floats(x)
    return ops.cast(ops.widen(x) * scale, x.dtype)


@onnx_op("ScaledTanh", since=1)
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    check_floats(x)
    return nn.scaled_tanh(x, alpha, beta)


@onnx_op("ParametricSoftplus", since=1)
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    check_floats(x)
    return nn.scaled_softplus(x, alpha, beta)


@onnx_op("ImageScaler", since=1)
def image_scaler(x: Value, *, bias: Floats = (), scale: float = 1) -> Value:
    check_floats(x)
    check_rank(x, "the input", 4)
    scaled = ops.widen(x) * scale
    if bias:
        shifts = ops.require_shape(x.graph.constant(bias, scaled.dtype), x.shape[1:2], "bias")
        scaled = scaled + ops.along_axis(shifts, 1, 4)
    return ops.cast(scaled, x.dtype)


@onnx_op("Crop", since=1)
def crop(x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the size of the result. If it is given, the right and bottom borders are not used."""
    check_rank(x, "the input", 4)
    if not border:
        raise InvalidModelError("border is empty, but it must have 4 entries.")
    left, top, right, bottom = checked_list("border", border, 4, 0)
    inside = x.shape[2] - top - bottom, x.shape[3] - left - right
    height, width = checked_list("scale", scale, 2, 0) if scale else inside
    return ops.narrow(ops.narrow(x, 2, top, height), 3, left, width)


@onnx_op("DynamicSlice", since=1)
def dynamic_slice(x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    return slice_(x, starts, ends, axes)


@onnx_op("MeanVarianceNormalization", since=1, through=8)
def mean_variance_normalization_by_flags(
    x: Value, *, across_channels: bool = False, normalize_variance: bool = True
) -> Value:
    check_floats(x)
    mean, variance = nn.moments(x, axes=(0, 1, 2, 3) if across_channels else (0, 2, 3))
    centred = ops.widen(x) - mean
    return ops.cast(centred / ops.sqrt(variance) if normalize_variance else centred, x.dtype)

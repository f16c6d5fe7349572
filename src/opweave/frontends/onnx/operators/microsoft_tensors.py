"""ONNX Runtime's forerunners of standard operators, and its other small operators on whole tensors."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_rank
from opweave.frontends.onnx.operators import patterns, resize, shapes, slices, windows
from opweave.frontends.onnx.operators.microsoft_layers import add_bias
from opweave.frontends.onnx.operators.normalization import EPSILON, group_normalization
from opweave.frontends.onnx.signatures import one_of, onnx_op
from opweave.ir.graph import Value
from opweave.ops import checks, nn

onnx_op("SampleOp", since=1, domain=MICROSOFT)(shapes.identity)
onnx_op("Trilu", since=1, domain=MICROSOFT)(patterns.trilu)
onnx_op("GridSample", since=1, domain=MICROSOFT)(resize.grid_sample)


@onnx_op("ExpandDims", since=1, domain=MICROSOFT)
def expand_dims(x: Value, axis: Value) -> Value:
    checks.single(axis, "axis")
    return ops.unsqueeze(x, ops.static_ints(axis))


@onnx_op("GatherND", since=1, domain=MICROSOFT)
def gather_nd(x: Value, indices: Value) -> Value:
    return ops.gather_nd(x, indices)


@onnx_op("Pad", since=1, domain=MICROSOFT)
def pad(x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant") -> Value:
    return slices.pad(x, ops.reshape(pads, [pads.size]), fill and checks.single(fill, "value"), mode=mode)


@onnx_op("Range", since=1, domain=MICROSOFT)
def range_(start: Value, limit: Value, delta: Value | None = None) -> Value:
    return patterns.range_(start, limit, delta or ops.full_like(start, 1, ()))


@onnx_op("CDist", since=1, domain=MICROSOFT)
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    one_of("metric", metric, ("euclidean", "sqeuclidean"))
    check_floats(a, b)
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    others = ops.widen(ops.require_shape(b, (b.shape[0], a.shape[1]), "B"))
    squares = ops.reduce_sum_square(ops.unsqueeze(ops.widen(a), [1]) - others, [2])
    return ops.cast(ops.sqrt(squares) if metric == "euclidean" else squares, a.dtype)


@onnx_op("BiasAdd", since=1, domain=MICROSOFT)
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    check_floats(x, bias, skip)
    return ops.cast(add_bias(ops.widen(x), bias) + ops.widen(ops.require_shape(skip, x.shape, "skip")), x.dtype)


@onnx_op("BiasSplitGelu", since=1, domain=MICROSOFT)
def bias_split_gelu(x: Value, bias: Value) -> Value:
    check_floats(x, bias)
    check_rank(x, "the input", 3)
    values, gates = ops.split(add_bias(ops.widen(x), bias), 2, [x.shape[2] // 2] * 2)
    return ops.cast(values * nn.gelu(gates), x.dtype)


@onnx_op("GroupNorm", since=1, domain=MICROSOFT)
def group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = EPSILON,
) -> Value:
    check_floats(x)
    check_floats(gamma, beta)
    check_rank(x, "the input", 4)
    if activation not in (0, 1):
        raise InvalidModelError(f"activation is {activation}, but it must be 0 for none or 1 for SiLU.")
    image = ops.widen(windows.channels_first(x) if channels_last else x)
    gamma, beta = ops.cast(gamma, image.dtype), ops.cast(beta, image.dtype)
    result = group_normalization(image, gamma, beta, num_groups=groups, epsilon=epsilon)
    result = ops.cast(nn.swish(result) if activation else result, x.dtype)
    return windows.channels_last(result) if channels_last else result

"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.operators.casts import at_least, float_dtype
from opweave.frontends.onnx.operators.legacy import onnx_op_since_first
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import nn

EPSILON = 1e-5
MOMENTUM = 0.9


def _check_channels(x: Value) -> None:
    if x.rank < 2:
        raise InvalidModelError(f"the input is {x.type}, but it needs batch and channel axes.")


def _along_channels(x: Value, **parameters: Value) -> list[Value]:
    """Vectors with one element for each channel, shaped to broadcast against `x`."""
    channels = x.shape[1] if x.rank > 1 else 1
    return [ops.along_axis(ops.require_shape(each, [channels], name), 1, x.rank) for name, each in parameters.items()]


@onnx_op_since_first("BatchNormalization", through=13)
def batch_normalization_without_mode(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = EPSILON,
    momentum: float = MOMENTUM,
    spatial: int = 1,
    is_test: int = 0,
    node: NodeContext,
) -> list[Value]:
    # In these opsets it is the number of outputs that tells training from inference.
    is_training, flat, parameters = node.output_count > 1, x, [scale, bias, mean, variance]
    if is_training and is_test:
        raise InvalidModelError(f"it has {node.output_count} outputs, but with is_test it gives only one.")
    if not spatial and scale.rank > 1:  # Each element of a sample is a channel of its own.
        features = dims.product(x.shape[1:])
        parameters = [ops.reshape(ops.require_shape(p, x.shape[1:], "a parameter"), [features]) for p in parameters]
        flat = ops.reshape(x, (x.shape[0], features))
    result, *statistics = batch_normalization(
        flat, *parameters, epsilon=epsilon, momentum=momentum, training_mode=is_training
    )
    if is_training:
        batch_mean, batch_variance = nn.moments(flat, axes=[0, *range(2, flat.rank)])
        # What is saved for the gradient is not the variance but the inverse deviation, as in ONNX Runtime and cuDNN.
        statistics += [ops.cast(each, x.dtype) for each in (batch_mean, 1 / ops.sqrt(batch_variance + epsilon))]
    return [ops.reshape(result, x.shape), *(ops.reshape(each, mean.shape) for each in statistics)]


@onnx_op("BatchNormalization", since=14)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = EPSILON,
    momentum: float = MOMENTUM,
    training_mode: bool = False,
) -> list[Value]:
    if x.rank == 0:
        raise InvalidModelError(f"the input is {x.type}, but it needs a batch axis.")
    scale, bias, mean, variance = _along_channels(x, scale=scale, bias=bias, mean=mean, variance=variance)
    if not training_mode:
        return [nn.batch_norm(x, scale, bias, mean, variance, epsilon)]

    def updated(running: Value, current: Value) -> Value:
        wide = ops.widen(running)
        blend = wide * momentum + ops.cast(current, wide.dtype) * (1 - momentum)
        return ops.reshape(ops.cast(blend, running.dtype), [running.size])

    batch_mean, batch_variance = nn.moments(x, axes=[0, *range(2, x.rank)])
    result = nn.batch_norm(x, scale, bias, batch_mean, batch_variance, epsilon)
    return [result, updated(mean, batch_mean), updated(variance, batch_variance)]


@onnx_op_since_first("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = EPSILON) -> Value:
    _check_channels(x)
    scale, bias = _along_channels(x, scale=scale, bias=bias)
    return nn.standardize(x, axes=range(2, x.rank), epsilon=epsilon) * scale + bias


def _standardized(x: Value, axes: Sequence[int], epsilon: float, stash_type: int, *, centred: bool = True) -> Value:
    stashed = at_least(x, "stash_type", stash_type)
    return ops.cast(nn.standardize(stashed, axes=axes, epsilon=epsilon, centred=centred), x.dtype)


def _in_groups(x: Value, groups: int) -> Value:
    _check_channels(x)
    if groups < 1:
        raise InvalidModelError(f"num_groups is {groups}, but it must be at least 1.")
    batch, channels, *space = x.shape
    x.graph.require(dims.equal(channels % groups, 0), "{} channels cannot be split into {} groups.", channels, groups)
    return ops.reshape(x, (batch, groups, channels // groups, *space))


@onnx_op("GroupNormalization", since=18, through=20)
def group_normalization_scaled_by_group(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = EPSILON
) -> Value:
    return ops.reshape(instance_normalization(_in_groups(x, num_groups), scale, bias, epsilon=epsilon), x.shape)


@onnx_op("GroupNormalization", since=21)
def group_normalization(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = EPSILON, stash_type: int = 1
) -> Value:
    standard = _standardized(_in_groups(x, num_groups), range(2, x.rank + 1), epsilon, stash_type)
    scale, bias = _along_channels(x, scale=scale, bias=bias)
    return ops.reshape(standard, x.shape) * scale + bias


@onnx_op("LayerNormalization", since=1)  # ONNX Runtime wrote it into models long before opset 17.
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
    node: NodeContext,
) -> list[Value]:
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    scaled = ops.cast(_standardized(x, axes, epsilon, stash_type), scale.dtype) * scale
    result = scaled if bias is None else scaled + bias
    if node.output_count <= 1:
        return [result]
    mean, variance = nn.moments(at_least(x, "stash_type", stash_type), axes=axes)
    stash = float_dtype("stash_type", stash_type)
    return [result, ops.cast(mean, stash), ops.cast(1 / ops.sqrt(variance + epsilon), stash)]


@onnx_op("RMSNormalization", since=23)
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Value:
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    return ops.cast(_standardized(x, axes, epsilon, stash_type, centred=False), scale.dtype) * scale


@onnx_op("LpNormalization", since=1)
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise InvalidModelError(f"p is {p}, but it must be 1 or 2.")
    return nn.unit_norm(x, axes=[axis], order=1 if p == 1 else 2)


@onnx_op("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    # Not `nn.standardize`: this epsilon is added after the square root.
    mean, variance = nn.moments(x, axes=axes or range(x.rank))
    return ops.cast((ops.widen(x) - mean) / (ops.sqrt(variance) + epsilon), x.dtype)

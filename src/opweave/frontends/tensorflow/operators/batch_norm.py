"""Batch normalisation and its gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError, quoted
from opweave.frontends.tensorflow.operators.activations import relu_gradient
from opweave.frontends.tensorflow.operators.sliding import Layout
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import nn
from opweave.ops.checks import require_rank


def _layout(x: Value, data_format: str) -> Layout:
    """Only the place of the channels counts: either format serves for both ranks."""
    if x.rank not in (4, 5):
        raise InvalidModelError(f"x is {x.type}, but it must have 4 or 5 axes.")
    return Layout(x.rank, data_format.startswith("NC"))


def _per_channel(x: Value, **vectors: Value) -> list[Value]:
    return [ops.require_shape(vector, x.shape[-1:], name) for name, vector in vectors.items()]


def _unless_empty(x: Value, statistic: Value, otherwise: float) -> Value:
    if dims.never_negative(x.size - 1):
        return statistic
    return ops.where(ops.equal(x.graph.from_dims(x.size), 0), otherwise, statistic)


@tf_op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "_FusedBatchNormEx")
def fused_batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    side_inputs: Sequence[Value] = (),
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
    activation_mode: str = "Identity",
    node: NodeContext,
) -> list[Value]:
    """Gives y, the running mean and variance, and then the mean and variance that the gradient needs."""
    layout = _layout(x, data_format)
    wide = ops.widen(layout.inward(x))
    scale, offset = _per_channel(wide, scale=scale, offset=offset)
    if not is_training or exponential_avg_factor != 1:
        mean, variance = _per_channel(wide, mean=mean, variance=variance)
    if is_training:
        centre, spread = nn.moments(wide, axes=range(x.rank - 1))
        y = (wide - centre) * (ops.cast(scale, wide.dtype) / ops.sqrt(spread + epsilon)) + ops.cast(offset, wide.dtype)
        used = [ops.cast(ops.reshape(each, wide.shape[-1:]), scale.dtype) for each in (centre, spread)]
        count = ops.full_like(scale, dims.product(wide.shape[:-1]), ())
        running = [used[0], used[1] * (count / ops.maximum(count - 1, 1))]
        if (share := exponential_avg_factor) != 1:
            running = [(1 - share) * old + share * new for old, new in zip((mean, variance), running)]
    else:
        y, used = nn.batch_norm(wide, scale, offset, mean, variance, epsilon), [mean, variance]
        running = [_unless_empty(x, each, math.nan) for each in used]
    y = layout.outward(y)
    for side_input in side_inputs:
        y = y + ops.widen(ops.require_shape(side_input, x.shape, "the side input"))
    y = ops.cast(nn.relu(y) if _has_relu(activation_mode) else y, x.dtype)
    return [y, *running, *used, ops.full_like(scale, 0, ())][: node.definition.output_count]


def _has_relu(activation_mode: str) -> bool:
    if activation_mode not in ("Identity", "Relu"):
        raise InvalidModelError(f"activation_mode is {quoted(activation_mode)}, but it must be Identity or Relu.")
    return activation_mode == "Relu"


@tf_op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", "_FusedBatchNormGradEx")
def fused_batch_norm_gradient(
    gradient: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    reserve: Value | None = None,
    offset: Value | None = None,
    y: Value | None = None,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
    activation_mode: str = "Identity",
    num_side_inputs: int = 0,
) -> list[Value]:
    layout, gradient = _layout(x, data_format), ops.require_shape(gradient, x.shape, "the gradient")
    if y is not None and _has_relu(activation_mode):
        gradient = relu_gradient(gradient, y)
    x = layout.inward(x)
    scale, mean, variance = _per_channel(x, scale=scale, reserve_space_1=mean, reserve_space_2=variance)
    by_x, by_scale, by_offset = nn.batch_norm_gradients(
        layout.inward(gradient), x, scale, mean, variance, epsilon, of_batch=is_training
    )
    nothing = ops.full_like(mean, 0, (0,))
    by_parameters = [ops.cast(each, mean.dtype) for each in (_unless_empty(x, by_scale, 0), by_offset)]
    return [layout.outward(by_x), *by_parameters, nothing, nothing, *[gradient] * num_side_inputs]


@tf_op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value, m: Value, v: Value, beta: Value, gamma: Value, *, variance_epsilon: float, scale_after_normalization: bool
) -> Value:
    mean, variance, beta = _per_channel(require_rank(x, 4, "the input"), m=m, v=v, beta=beta)
    [scale] = _per_channel(x, gamma=gamma) if scale_after_normalization else [ops.full_like(mean, 1)]
    return nn.batch_norm(x, scale, beta, mean, variance, variance_epsilon)


@tf_op("BatchNormWithGlobalNormalizationGrad")
def global_batch_norm_gradient(
    x: Value,
    m: Value,
    v: Value,
    gamma: Value,
    gradient: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> list[Value]:
    """By x, the mean, the variance, beta and gamma."""
    gradient = ops.require_shape(gradient, require_rank(x, 4, "the input").shape, "the gradient")
    mean, variance, gamma = map(ops.widen, _per_channel(x, m=m, v=v, gamma=gamma))
    scale = gamma if scale_after_normalization else ops.full_like(gamma, 1)
    by_x, by_scale, by_beta = nn.batch_norm_gradients(
        gradient, x, scale, mean, variance, variance_epsilon, of_batch=False
    )
    by_mean = -by_beta * scale / ops.sqrt(variance + variance_epsilon)
    by_variance = -0.5 * by_scale * scale / (variance + variance_epsilon)
    by_gamma = by_scale if scale_after_normalization else ops.full_like(gamma, 0)
    return [by_x, *(ops.cast(each, x.dtype) for each in (by_mean, by_variance, by_beta, by_gamma))]

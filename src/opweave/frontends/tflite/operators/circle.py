"""The operators that Circle adds to TFLite's. Samsung ONE's interpreter and runtimes define them."""

from __future__ import annotations

import warnings

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.operators.conventions import activated, require_rank
from opweave.frontends.tflite.signatures import tflite_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import attention, binary_codes, checks, nn, recurrent


def _per_channel(parameters: Value, x: Value, axis: int, name: str) -> Value:
    """One for each slice of `x` on the axis, or one for all, made to broadcast against `x`."""
    count, channels = parameters.size, x.shape[axis]
    fits = dims.either(dims.equal(count, 1), dims.equal(count, channels))
    x.graph.require(fits, f"{name} has {{}} elements, but it must have 1 or {{}}.", count, channels)
    vector = ops.stretch_to(ops.reshape(ops.cast(parameters, x.dtype), (count,)), (channels,))
    return ops.along_axis(vector, axis, x.rank)


@tflite_op("INSTANCE_NORM", domain="circle")
@ops.in_wide_floats
def instance_norm(
    x: Value, gamma: Value, beta: Value, *, epsilon: float = 0, fused_activation_function: str = "NONE"
) -> Value:
    """Images have their channels last, but with three axes the input is [batch, channels, length]."""
    if x.rank not in (3, 4):
        raise InvalidModelError(f"the input is {x.type}, but it must have 3 or 4 axes.")
    channels, space = (3, (1, 2)) if x.rank == 4 else (1, (2,))
    scaled = nn.standardize(x, axes=space, epsilon=epsilon) * _per_channel(gamma, x, channels, "gamma")
    return activated(scaled + _per_channel(beta, x, channels, "beta"), fused_activation_function)


@tflite_op("RMS_NORM", domain="circle")
@ops.in_wide_floats
def rms_norm(x: Value, gamma: Value, beta: Value | None = None, *, epsilon: float = 0) -> Value:
    """Only early files have `beta`."""
    last = ops.normalize_axis(-1, x.rank)
    scaled = nn.standardize(x, axes=[last], epsilon=epsilon, centred=False) * _per_channel(gamma, x, last, "gamma")
    return scaled if beta is None else scaled + _per_channel(beta, x, last, "beta")


@tflite_op("ROPE", domain="circle")
def rope(x: Value, sin: Value, cos: Value, *, mode: int = 0) -> Value:
    """The tables have an entry for each feature, not for each pair, and broadcast against the input."""
    if mode not in (0, 1):
        raise InvalidModelError(f"mode is {mode}, but it must be 0 (GPT_NEOX) or 1 (GPT_J).")
    features = x.shape[ops.normalize_axis(-1, x.rank)]
    x.graph.require(dims.equal(features % 2, 0), "the input has {} features, but needs an even number.", features)
    pair_axis, pairs = (-1, (features // 2, 2)) if mode else (-2, (2, features // 2))
    first, second = ops.split(ops.reshape(x, (*x.shape[:-1], *pairs)), pair_axis, (1, 1))
    turned = ops.reshape(ops.concat([-second, first], pair_axis), x.shape)
    return x * ops.stretch_to(cos, x.shape) + turned * ops.stretch_to(sin, x.shape)


@tflite_op("GRU", domain="circle")
def gru(
    x: Value,
    weights: Value,
    bias: Value | None,
    recurrence: Value,
    recurrent_bias: Value | None,
    state: Value,
    *,
    return_sequences: bool = False,
) -> Value:
    """Keras's cell, with the reset after the product. As in ONE, time comes first whatever `time_major` says.

    ONE calls `weights` hidden_hidden and `recurrence` hidden_input. The state is not kept between runs.
    """
    require_rank(x, 3, "the input")
    require_rank(recurrence, 2, "the recurrent weights")
    (_, batch, features), units = x.shape, recurrence.shape[1]
    weights = ops.matrix_transpose(ops.require_shape(weights, (3 * units, features), "the weights"))
    recurrence = ops.matrix_transpose(ops.require_shape(recurrence, (3 * units, units), "the recurrent weights"))
    bias, recurrent_bias = (
        ops.full_like(x, 0, (3 * units,)) if each is None else ops.require_shape(each, (3 * units,), "a bias")
        for each in (bias, recurrent_bias)
    )
    for_gates, for_candidate = ops.split(recurrent_bias, 0, (2 * units, units))
    cell = recurrent.gru_cell(recurrence, nn.sigmoid, ops.tanh, reset_after=True, candidate_bias=for_candidate)
    projected = recurrent.project(x, weights, bias + ops.pad(for_gates, (0,), (units,)))
    steps, last = recurrent.unroll(cell, projected, [ops.reshape(state, (batch, units))])
    return steps if return_sequences else ops.unsqueeze(last, [0])


@tflite_op("ATTENTION", domain="circle", state=(8, 9))
def llama_attention(
    x: Value,
    to_queries: Value,
    to_keys: Value,
    to_values: Value,
    to_output: Value,
    cos: Value,
    sin: Value,
    mask: Value,
    keys: Value,
    values: Value,
    positions: Value,
) -> list[Value]:
    """The caches are [batch, places, heads, features], and the new tokens' rows go to `positions`.

    ONE writes them into the caller's buffers. Feeds never change here, so only caches that are variables keep them.
    """
    for name, each, rank in [("the input", x, 3), ("cos", cos, 3), ("sin", sin, 3), ("the key cache", keys, 4)]:
        require_rank(each, rank, name)
    (batch, tokens, _), (_, places, shared, features) = x.shape, keys.shape
    positions = ops.reshape(checks.as_indices(positions, "the cache position"), (tokens,))
    checks.require_within(positions, places - 1, "the cache position")

    def projected(rows: Value, weights: Value) -> Value:
        require_rank(weights, 2, "a weight matrix")
        return ops.matmul(rows, ops.matrix_transpose(weights))

    def rotated(heads: Value) -> Value:
        return rope(heads, ops.unsqueeze(sin, [2]), ops.unsqueeze(cos, [2]))

    queries = rotated(ops.reshape_inferring(projected(x, to_queries), (batch, tokens, -1, features)))
    new_keys, new_values = (
        ops.reshape(projected(x, w), (batch, tokens, shared, features)) for w in (to_keys, to_values)
    )
    values = ops.scatter(ops.require_shape(values, keys.shape, "the value cache"), [positions], new_values, 1)
    keys = ops.scatter(keys, [positions], rotated(new_keys), 1)
    # The mask may end before the cache does.
    seen = dims.minimum(mask.shape[ops.normalize_axis(-1, mask.rank)], places)
    parts = queries, ops.narrow(keys, 1, 0, seen), ops.narrow(values, 1, 0, seen)
    by_head = [ops.transpose(each, (0, 2, 1, 3)) for each in parts]
    mixed = attention.attend(by_head[0], by_head[1], by_head[2], [ops.narrow(mask, -1, 0, seen)]).result
    return [projected(attention.merge_heads(ops.cast(mixed, x.dtype)), to_output), keys, values]


def _bcq_weights(scales: Value, codes: Value, clusters: Value, columns: int) -> Value:
    """ONE publishes the operands' shapes, but neither a kernel nor a packer. So the rest is assumed.

    That is: the planes of a row are neighbours, a word's lowest bit is its first column, and a set bit means +1.
    """
    warnings.warn(
        "the layout of the bits in Circle's BCQ weights is not published, and opweave assumes one. "
        "Compare this model's results with those of the model from before quantisation.",
        RuntimeWarning,
        stacklevel=1,
    )
    require_rank(clusters, 2, "the clusters")
    pairs = ops.static(clusters)
    if pairs.dtype.kind != "i" or pairs.shape[1] != 2:
        raise InvalidModelError(f"the clusters are {clusters.type}, but they must be pairs of integers.")
    return binary_codes.decode(scales, codes, [(bits, rows) for bits, rows in pairs.tolist()], columns)


@tflite_op("BCQ_FULLY_CONNECTED", domain="circle")
def bcq_fully_connected(
    x: Value,
    scales: Value,
    codes: Value,
    bias: Value | None,
    clusters: Value,
    *,
    weights_hidden_size: int,
    fused_activation_function: str = "NONE",
) -> Value:
    """From [hidden, batch] to [rows, batch]."""
    require_rank(x, 2, "the input")
    sums = ops.matmul(_bcq_weights(scales, codes, clusters, weights_hidden_size), x)
    return activated(
        sums if bias is None else sums + _per_channel(bias, sums, 0, "the bias"), fused_activation_function
    )


@tflite_op("BCQ_GATHER", domain="circle")
def bcq_gather(
    scales: Value, codes: Value, indices: Value, clusters: Value, *, input_hidden_size: int, axis: int = 0
) -> Value:
    weights, axis = _bcq_weights(scales, codes, clusters, input_hidden_size), ops.normalize_axis(axis, 2)
    indices = checks.as_indices(indices, "the indices")
    checks.require_within(indices, weights.shape[axis] - 1, "an index")
    return ops.take(weights, indices, axis)

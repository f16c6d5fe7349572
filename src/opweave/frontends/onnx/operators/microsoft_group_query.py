"""ONNX Runtime's GroupQueryAttention."""

from __future__ import annotations

from dataclasses import replace

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_paired, check_rank, required
from opweave.frontends.onnx.operators.microsoft_heads import check_heads, past_of
from opweave.frontends.onnx.operators.microsoft_rotary import rotated
from opweave.frontends.onnx.operators.normalization import rms_normalization
from opweave.frontends.onnx.signatures import NodeContext, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.ops import attention, checks
from opweave.ops.checks import as_indices


def _split(x: Value, name: str, heads: int) -> Value:
    check_rank(x, name, 3)
    return attention.split_heads(x, heads)


def _grouped_heads(queries: Value, keys: Value | None, values: Value | None, heads: int, shared: int) -> list[Value]:
    check_heads(num_heads=heads, kv_num_heads=shared)
    check_paired(keys, values, "key and value")
    if not (keys and values):
        return ops.split(_split(queries, "query", heads + 2 * shared), 1, (heads, shared, shared))
    queries = _split(queries, "query", heads)
    keys, values = _split(keys, "key", shared), _split(values, "value", shared)
    batch, _, length, features = queries.shape
    # A layer that reads another layer's cache adds no rows to it.
    fits = dims.either(dims.equal(keys.shape[2], length), dims.equal(keys.shape[2], 0))
    keys.graph.require(fits, "key has {} rows, but it must have {}, as query has, or none.", keys.shape[2], length)
    shape = (batch, shared, keys.shape[2], features)
    return [queries, ops.require_shape(keys, shape, "key's heads"), ops.require_shape(values, shape, "value's heads")]


def _cached_counts(counts: Value, new_counts: Value | None, length: Dim, total: Dim, capacity: Dim) -> Value:
    """How many rows of the past each batch entry keeps. A first prompt keeps none, and may be padded on the right."""
    if new_counts is None:
        starts = (counts - length) * (1 - dims.equal(length, total))
    else:
        new_counts = ops.require_shape(as_indices(new_counts, "query_seqlens"), counts.shape, "query_seqlens")
        checks.require_within(new_counts, length, "an entry of query_seqlens")
        starts = counts - new_counts
    is_wrong = (starts < 0) | (starts > capacity) | (counts < 0)
    message = "seqlens_k is out of range: with 1 added, it must count the {} new rows and up to {} past ones."
    wrong = ops.to_dim(ops.reduce_sum(ops.cast(is_wrong, counts.dtype)))
    counts.graph.require(dims.equal(wrong, 0), message, length, capacity)
    return starts


def _positions(starts: Value, given: Value | None, length: Dim, is_prompt: Dim) -> Value:
    batch, positions = starts.size, ops.unsqueeze(starts, [1]) + ops.iota(starts.graph, length)
    if given is None:
        return positions
    given = ops.require_shape(as_indices(given, "position_ids"), (batch, length), "position_ids")
    # Of a first prompt's positions, only the very first is read.
    first = ops.narrow(ops.narrow(given, 0, 0, dims.minimum(batch, 1)), 1, 0, dims.minimum(length, 1))
    return ops.where(ops.equal(ops.full_like(given, is_prompt, ()), 1), positions + ops.reduce_sum(first), given)


def _normalized(heads: Value, weights: Value, epsilon: float, name: str) -> Value:
    return rms_normalization(heads, ops.require_shape(weights, heads.shape[3:], name), epsilon=epsilon)


@onnx_op("GroupQueryAttention", since=1, domain=MICROSOFT)
def group_query_attention(
    queries: Value,
    keys: Value | None = None,
    values: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    last_keys: Value | None = None,
    total_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    k_norm_epsilon: float = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: bool = False,
    softcap: float = 0,
    v_quant_type: str = "NONE",
    node: NodeContext,
) -> list[Value]:
    is_quantised = k_scale or v_scale or kv_cache_bit_width or {k_quant_type, v_quant_type} != {"NONE"}
    if is_quantised or (past_keys and past_keys.dtype.itemsize == 1) or sliding_window_cache:
        raise UnsupportedError("its cache is quantised or sliding, but only a whole cache of floats is supported.")
    if qk_output not in (0, 1, 2) or (node.output_count > 3 and not qk_output):
        raise InvalidModelError(f"qk_output is {qk_output}, but for the output of that name it must be 1 or 2.")
    if local_window_size < -1 or (local_window_size != -1 and not causal):
        raise InvalidModelError(f"local_window_size is {local_window_size}, but it must be -1 or, if causal, a size.")
    check_floats(queries, keys, values, past_keys, past_values, attention_bias, head_sink)
    check_paired(past_keys, past_values, "past_key and past_value")
    queries, keys, values = _grouped_heads(queries, keys, values, num_heads, kv_num_heads)
    batch, _, length, _ = queries.shape
    check_paired(q_norm_weight, k_norm_weight, "q_norm_weight and k_norm_weight")
    if q_norm_weight and k_norm_weight:
        queries = _normalized(queries, q_norm_weight, q_norm_epsilon or qk_norm_epsilon, "q_norm_weight")
        keys = _normalized(keys, k_norm_weight, k_norm_epsilon or qk_norm_epsilon, "k_norm_weight")
    past_keys = past_of(keys, past_keys or ops.narrow(keys, 2, 0, 0), "past_key")
    past_values = ops.require_shape(past_values or ops.narrow(values, 2, 0, 0), past_keys.shape, "past_value")

    last_keys = as_indices(required(last_keys, "seqlens_k"), "seqlens_k")
    counts = ops.require_shape(ops.reshape(last_keys, [last_keys.size]), [batch], "seqlens_k") + 1
    total = ops.to_dim(required(total_length, "total_sequence_length"))
    starts = _cached_counts(counts, query_seqlens, length, total, past_keys.shape[2])
    if do_rotary:
        positions = _positions(starts, position_ids, length, 0 if query_seqlens else dims.equal(total, length))
        cos, sin = required(cos, "cos_cache"), required(sin, "sin_cache")
        queries = rotated(queries, positions, cos, sin, rotary_interleaved)
        keys = rotated(keys, ops.narrow(positions, 1, 0, keys.shape[2]), cos, sin, rotary_interleaved)

    # A past that is longer than the sequence is a buffer with room to spare, and keeps its size.
    rows = dims.maximum(total, past_keys.shape[2])
    kept = starts if keys.shape[2] == length else starts + (length - keys.shape[2])
    has_rows = dims.either(dims.equal(keys.shape[2], length), dims.at_most(total, past_keys.shape[2]))
    queries.graph.require(has_rows, "key has no rows, so past_key must have all {}.", total)
    keys, values = (attention.extend_cache(*each, kept, rows) for each in ((past_keys, keys), (past_values, values)))
    before = None if local_window_size == -1 else local_window_size - 1
    used_keys, used_values = (ops.narrow(each, 2, 0, total) for each in (keys, values))
    used = used_keys.shape[2]
    longest = ops.to_dim(ops.maximum(ops.reduce_max(counts), 0))
    message = "seqlens_k counts {} keys, but it may count no more than total_sequence_length, {}."
    queries.graph.require(dims.at_most(longest, total), message, longest, total)
    visible = ops.iota(keys.graph, used) < ops.along_axis(counts, 0, 4)
    if causal:
        visible = attention.window_mask(keys.graph, length, used, ops.along_axis(starts, 0, 4), before, 0) & visible
    masks = [visible]
    if attention_bias is not None:
        check_rank(attention_bias, "attention_bias", 4)
        masks.insert(0, ops.narrow(attention_bias, 3, 0, used))
    stages = attention.attend(queries, used_keys, used_values, masks, scale=scale or None, cap=max(softcap, 0))
    result, weights = stages.result, stages.weights
    if head_sink or smooth_softmax == 1:
        sinks = head_sink or ops.full_like(result, 0, [num_heads])
        sinks = ops.require_shape(sinks, [num_heads], "head_sink")
        result, weights = (
            attention.with_sinks(stages, sinks),
            attention.with_sinks(replace(stages, result=weights), sinks),
        )
    scores = weights if qk_output == 2 else ops.where(visible, stages.masked, 0)
    return [ops.cast(attention.merge_heads(result), queries.dtype), keys, values, ops.cast(scores, queries.dtype)]

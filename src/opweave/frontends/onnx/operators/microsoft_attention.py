"""ONNX Runtime's attention operators and rotary embedding."""

from __future__ import annotations

from collections.abc import Mapping

from opweave import ops
from opweave.errors import InvalidModelError, UnsupportedError
from opweave.frontends.onnx.operators.microsoft_layers import (
    MICROSOFT,
    add_bias,
    check_floats,
    check_rank,
    required,
    rows_at,
)
from opweave.frontends.onnx.signatures import Ints, NodeContext, onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.graph import Value
from opweave.ops import attention
from opweave.ops.checks import as_indices


def _refuse(features: Mapping[str, object]) -> None:
    for name, is_used in features.items():
        if is_used:
            raise UnsupportedError(f"it uses {name}, which is not supported. Export the model without it.")


def _check_heads(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise InvalidModelError(f"{name} is {count}, but it must be at least 1.")


def _split(x: Value, name: str, heads: int) -> Value:
    check_rank(x, name, 3)
    return attention.split_heads(x, heads)


def _past_of(new: Value, past: Value, name: str) -> Value:
    check_rank(past, name, 4)
    return ops.require_shape(past, (*new.shape[:2], past.shape[2], new.shape[3]), name)


def _check_paired(first: Value | None, second: Value | None, names: str) -> None:
    if (first is None) != (second is None):
        raise InvalidModelError(f"only one of {names} is given, but each needs the other.")


def _rotated(heads: Value, positions: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    sin = ops.require_shape(sin, cos.shape, "sin_cache")
    cos, sin = (ops.unsqueeze(rows_at(cache, positions, "a rotary cache"), [1]) for cache in (cos, sin))
    return attention.rotate(heads, cos, sin, interleaved=bool(interleaved))


@onnx_op("RotaryEmbedding", since=1, domain=MICROSOFT)
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    _refuse({"is_packed_batching": is_packed_batching, "a scale other than 1": scale != 1})
    check_floats(x, cos, sin)
    check_rank(x, "the input", 3, 4)
    check_rank(cos, "cos_cache", 2)
    check_rank(positions, "position_ids", 0, 1, 2)
    if rotary_embedding_dim < 0 or rotary_embedding_dim % 2:
        raise InvalidModelError(f"rotary_embedding_dim is {rotary_embedding_dim}, but it must be even and at least 0.")
    if rotary_embedding_dim:
        _check_heads(num_heads=num_heads)
    if x.rank == 4:
        heads = x
    elif rotary_embedding_dim:
        heads = attention.split_heads(x, num_heads)
    else:  # Whole heads are turned, so the cache tells their size.
        size = 2 * cos.shape[1]
        count = num_heads or dims.floor_div(x.shape[2], dims.maximum(size, 1))
        message = "{} features cannot be split into {} heads of {}, which is twice the width of the caches."
        x.graph.require(dims.equal(count * size, x.shape[2]), message, x.shape[2], count, size)
        heads = ops.transpose(ops.reshape(x, (*x.shape[:2], count, size)), (0, 2, 1, 3))
    batch, _, length, features = heads.shape
    positions = as_indices(positions, "position_ids")
    if positions.rank < 2:
        first = ops.require_shape(ops.reshape(positions, [positions.size]), [1], "position_ids")
        positions = first + ops.positions_along(heads, 2)
        positions = ops.reshape(positions, (1, length))
    else:
        positions = ops.require_shape(positions, (batch, length), "position_ids")
    pairs = (rotary_embedding_dim or features) // 2
    # The schema allows such a cache, but ONNX Runtime's results are not those of its leading columns.
    _refuse(
        {
            "a cache wider than half of rotary_embedding_dim": dims.less(pairs, cos.shape[1]) == 1
            and rotary_embedding_dim
        }
    )
    cos = ops.require_shape(cos, (cos.shape[0], pairs), "cos_cache")
    result = _rotated(heads, positions, cos, sin, interleaved)
    return result if x.rank == 4 else ops.reshape(attention.merge_heads(result), x.shape)


def _visible_keys(mask: Value, batch: Dim, queries: Dim, keys: Dim) -> Value:
    """A mask has a flag for each key or each pair, or else lists where keys end and then perhaps where they start."""
    _refuse({"a mask with 4 axes": mask.rank == 4, "a packed mask": mask.shape == (3 * batch + 2,)})
    check_rank(mask, "the mask", 1, 2, 3)
    mask = as_indices(mask, "the mask")
    if mask.rank == 2:
        # ONNX Runtime ignores a mask of one column, which would only shift all of a query's scores alike.
        is_ignored = ops.equal(ops.full_like(mask, mask.shape[1], ()), 1)
        return (ops.unsqueeze(ops.stretch_to(mask, (batch, keys)), [1, 2]) > 0) | is_ignored
    if mask.rank == 3:
        return ops.unsqueeze(ops.require_shape(mask, (batch, queries, keys), "the mask"), [1]) > 0
    fits = dims.either(dims.equal(mask.size, batch), dims.equal(mask.size, 2 * batch))
    message = "the mask has {} elements, but only one or two for each of the {} batch entries are supported."
    mask.graph.require(fits, message, mask.size, batch)
    limits = ops.pad(mask, [0], [batch])
    ends, starts = (ops.along_axis(ops.narrow(limits, 0, first, batch), 0, 4) for first in (0, batch))
    positions = ops.iota(mask.graph, keys)
    return (positions >= starts) & (positions < ends)


def _attend(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None,
    bias: Value | None,
    past_length: Dim,
    *,
    is_causal: bool,
    penalty: float,
    scale: float,
) -> Value:
    batch, _, length, _ = queries.shape
    total = keys.shape[2]
    masks = []
    if bias is not None:
        check_rank(bias, "attention_bias", 4)
        masks.append(bias)
    if mask is not None:
        # The penalty is finite, so a query whose keys are all masked still attends to them.
        hidden = ~_visible_keys(mask, batch, length, total)
        masks.append(ops.where(hidden, ops.full_like(ops.widen(queries), penalty, ()), 0))
    if is_causal:
        # ONNX Runtime lets the last query see every key, even if there are more new keys than queries.
        is_last = ops.equal(ops.positions_along(queries, 2), length - 1)
        masks.append(attention.window_mask(keys.graph, length, total, past_length, None, 0) | is_last)
    stages = attention.attend(queries, keys, values, masks, scale=scale or None, may_mask_rows=False)
    return ops.cast(attention.merge_heads(stages.result), queries.dtype)


@onnx_op("MultiHeadAttention", since=1, domain=MICROSOFT)
def multi_head_attention(
    queries: Value,
    keys: Value | None = None,
    values: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
    node: NodeContext,
) -> list[Value]:
    _refuse(
        {
            "packed inputs": queries.rank == 5 or (keys and keys.rank == 5),
            "past_sequence_length": past_sequence_length,
            "cache_indirection": cache_indirection,
            "the qk output": node.output_count > 3,
        }
    )
    keys, values = required(keys, "key"), required(values, "value")
    check_floats(queries, keys, values, bias, attention_bias, past_keys, past_values)
    _check_heads(num_heads=num_heads)
    _check_paired(past_keys, past_values, "past_key and past_value")
    check_rank(queries, "query", 3)
    check_rank(keys, "key", 3, 4)
    check_rank(values, "value", keys.rank)
    are_split = keys.rank == 4  # Keys and values that come in heads already hold their bias.
    _refuse({"a past for keys with 4 axes": are_split and past_keys})
    if bias is not None:
        width = queries.shape[2]
        widths = (width, width, values.shape[-1] * (num_heads if are_split else 1))
        biases = ops.split(ops.require_shape(bias, [sum(widths)], "the bias"), 0, widths)
        queries = add_bias(queries, biases[0])
        if not are_split:
            keys, values = add_bias(keys, biases[1]), add_bias(values, biases[2])
    queries = attention.split_heads(queries, num_heads)
    if are_split:
        keys = ops.require_shape(keys, (keys.shape[0], num_heads, *keys.shape[2:]), "key")
    else:
        keys, values = attention.split_heads(keys, num_heads), attention.split_heads(values, num_heads)
    past_length: Dim = 0
    if past_keys and past_values:
        keys = ops.concat([_past_of(keys, past_keys, "past_key"), keys], 2)
        values = ops.concat([_past_of(values, past_values, "past_value"), values], 2)
        past_length = past_keys.shape[2]
    result = _attend(
        queries,
        keys,
        values,
        mask,
        attention_bias,
        past_length,
        is_causal=bool(unidirectional),
        penalty=mask_filter_value,
        scale=scale,
    )
    return [result, keys, values]


@onnx_op("Attention", since=1, domain=MICROSOFT)
def projected_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
    node: NodeContext,
) -> list[Value]:
    _refuse(
        {
            "do_rotary": do_rotary,
            "past_present_share_buffer": past_present_share_buffer,
            "past_sequence_length": past_sequence_length,
        }
    )
    check_floats(x, weights, bias, past, attention_bias)
    _check_heads(num_heads=num_heads)
    check_rank(x, "the input", 3)
    check_rank(weights, "weights", 2)
    if len(qkv_hidden_sizes) not in (0, 3):
        raise InvalidModelError(f"qkv_hidden_sizes is {list(qkv_hidden_sizes)}, but it must have 3 entries.")
    widths: Shape = qkv_hidden_sizes or (weights.shape[1] // 3,) * 3
    projected = ops.split(add_bias(ops.matmul(x, weights), bias), 2, widths)
    queries, keys, values = (attention.split_heads(each, num_heads) for each in projected)
    past_length: Dim = 0
    if past is not None:
        check_rank(past, "past", 5)
        past_keys, past_values = (ops.squeeze(half, [0]) for half in ops.split(past, 0, (1, 1)))
        keys = ops.concat([_past_of(keys, past_keys, "the past keys"), keys], 2)
        values = ops.concat([_past_of(values, past_values, "the past values"), values], 2)
        past_length = past.shape[3]
    result = _attend(
        queries,
        keys,
        values,
        mask,
        attention_bias,
        past_length,
        is_causal=bool(unidirectional),
        penalty=mask_filter_value,
        scale=scale,
    )
    return [result, ops.stack([keys, values])] if node.output_count > 1 else [result]


def _grouped_heads(queries: Value, keys: Value | None, values: Value | None, heads: int, shared: int) -> list[Value]:
    _check_heads(num_heads=heads, kv_num_heads=shared)
    _check_paired(keys, values, "key and value")
    if not (keys and values):
        return ops.split(_split(queries, "query", heads + 2 * shared), 1, (heads, shared, shared))
    queries = _split(queries, "query", heads)
    shape = (queries.shape[0], shared, *queries.shape[2:])
    keys, values = _split(keys, "key", shared), _split(values, "value", shared)
    _refuse({"keys without rows": keys.shape[2] == 0 and shape[2] != 0})
    return [queries, ops.require_shape(keys, shape, "key's heads"), ops.require_shape(values, shape, "value's heads")]


def _cached_counts(counts: Value, length: Dim, total: Dim, capacity: Dim) -> Value:
    """How many rows of the past each batch entry keeps. A first prompt keeps none, and may be padded on the right."""
    starts = (counts - length) * (1 - dims.equal(length, total))
    is_wrong = (starts < 0) | (starts > capacity) | (counts < 0)
    message = "seqlens_k is out of range: with 1 added, it must count the {} new rows and up to {} past ones."
    wrong = ops.to_dim(ops.reduce_sum(ops.cast(is_wrong, counts.dtype)))
    counts.graph.require(dims.equal(wrong, 0), message, length, capacity)
    return starts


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
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0,
    qk_norm_epsilon: float = 0,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
    v_quant_type: str = "NONE",
    node: NodeContext,
) -> list[Value]:
    _refuse(
        {
            "a quantised cache": k_scale or v_scale or kv_cache_bit_width or ({k_quant_type, v_quant_type} != {"NONE"}),
            "q_norm_weight": q_norm_weight,
            "k_norm_weight": k_norm_weight,
            "query_seqlens": query_seqlens,
            "sliding_window_cache": sliding_window_cache,
            "qk_output": qk_output or node.output_count > 3,
            "a local_window_size of 0": local_window_size == 0,
            "bidirectional attention": causal == 0,
        }
    )
    if causal != 1:
        raise InvalidModelError(f"causal is {causal}, but it must be 0 or 1.")
    if local_window_size < -1:
        raise InvalidModelError(f"local_window_size is {local_window_size}, but it must be -1 or at least 1.")
    check_floats(queries, keys, values, past_keys, past_values, attention_bias, head_sink)
    _check_paired(past_keys, past_values, "past_key and past_value")
    queries, keys, values = _grouped_heads(queries, keys, values, num_heads, kv_num_heads)
    batch, _, length, _ = queries.shape
    past_keys = _past_of(keys, past_keys or ops.narrow(keys, 2, 0, 0), "past_key")
    past_values = ops.require_shape(past_values or ops.narrow(values, 2, 0, 0), past_keys.shape, "past_value")

    last_keys = as_indices(required(last_keys, "seqlens_k"), "seqlens_k")
    counts = ops.require_shape(ops.reshape(last_keys, [last_keys.size]), [batch], "seqlens_k") + 1
    total = ops.to_dim(required(total_length, "total_sequence_length"))
    starts = _cached_counts(counts, length, total, past_keys.shape[2])
    if do_rotary:
        positions = ops.unsqueeze(starts, [1]) + ops.iota(queries.graph, length)
        if position_ids is not None:
            given = ops.require_shape(as_indices(position_ids, "position_ids"), (batch, length), "position_ids")
            # Of a first prompt's positions, only the very first is read.
            first = ops.narrow(ops.narrow(given, 0, 0, dims.minimum(batch, 1)), 1, 0, dims.minimum(length, 1))
            is_prompt = ops.equal(ops.full_like(given, total, ()), length)
            positions = ops.where(is_prompt, positions + ops.reduce_sum(first), given)
        cos, sin = required(cos, "cos_cache"), required(sin, "sin_cache")
        queries, keys = (_rotated(each, positions, cos, sin, rotary_interleaved) for each in (queries, keys))

    # A past that is longer than the sequence is a buffer with room to spare, and keeps its size.
    rows = dims.maximum(total, past_keys.shape[2])
    keys, values = (attention.extend_cache(*each, starts, rows) for each in ((past_keys, keys), (past_values, values)))
    before = None if local_window_size == -1 else local_window_size - 1
    used_keys, used_values = (ops.narrow(each, 2, 0, total) for each in (keys, values))
    used = used_keys.shape[2]
    longest = ops.to_dim(ops.maximum(ops.reduce_max(counts), 0))
    message = "seqlens_k counts {} keys, but it may count no more than total_sequence_length, {}."
    queries.graph.require(dims.at_most(longest, total), message, longest, total)
    visible = attention.window_mask(keys.graph, length, used, ops.along_axis(starts, 0, 4), before, 0)
    masks = [visible & (ops.iota(keys.graph, used) < ops.along_axis(counts, 0, 4))]
    if attention_bias is not None:
        check_rank(attention_bias, "attention_bias", 4)
        masks.insert(0, ops.narrow(attention_bias, 3, 0, used))
    stages = attention.attend(queries, used_keys, used_values, masks, scale=scale or None, cap=max(softcap, 0))
    result = stages.result
    if head_sink or smooth_softmax == 1:
        sinks = head_sink or ops.full_like(result, 0, [num_heads])
        result = attention.with_sinks(stages, ops.require_shape(sinks, [num_heads], "head_sink"))
    return [ops.cast(attention.merge_heads(result), queries.dtype), keys, values]

"""ONNX Runtime's MultiHeadAttention, whose inputs are already projected."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_paired, check_rank, one_dim, required
from opweave.frontends.onnx.operators.microsoft_heads import attend, check_heads, with_past
from opweave.frontends.onnx.operators.microsoft_layers import add_bias
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.ops import attention, checks
from opweave.ops.checks import as_indices


def _unpacked(packed: Value, count: int, heads: int, name: str) -> list[Value]:
    """From [batch, sequence, heads, count, features] to `count` tensors of [batch, sequence, heads * features]."""
    batch, length, _, _, features = packed.shape
    parts = ops.split(ops.require_shape(packed, (batch, length, heads, count, features), name), 3, [1] * count)
    return [ops.reshape(part, (batch, length, heads * features)) for part in parts]


def _beam_sources(indirection: Value, batch: Dim) -> Value:
    """For each batch entry and row of the past, the batch entry that holds it. The file counts within a search."""
    check_rank(indirection, "cache_indirection", 3)
    beams, width = as_indices(indirection, "cache_indirection"), indirection.shape[1]
    checks.require_within(beams, width - 1, "an entry of cache_indirection")
    return ops.reshape(beams + ops.positions_along(beams, 0) * width, (batch, beams.shape[2]))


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
    unidirectional: bool = False,
) -> list[Value]:
    check_heads(num_heads=num_heads)
    if queries.rank == 5 and not keys and not values:
        queries, keys, values = _unpacked(queries, 3, num_heads, "query")
    elif keys and keys.rank == 5 and not values:
        keys, values = _unpacked(keys, 2, num_heads, "key")
    keys, values = required(keys, "key"), required(values, "value")
    check_floats(queries, keys, values, bias, attention_bias, past_keys, past_values)
    check_paired(past_keys, past_values, "past_key and past_value")
    check_rank(queries, "query", 3)
    check_rank(keys, "key", 3, 4)
    check_rank(values, "value", keys.rank)
    are_split = keys.rank == 4  # Keys and values that come in heads already hold their bias.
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
    new_length, present = keys.shape[2], [keys, values]
    if past_keys and past_values:
        used = None if past_sequence_length is None else one_dim(past_sequence_length, "past_sequence_length")
        if cache_indirection and used is None:
            raise InvalidModelError("it has cache_indirection, which needs past_sequence_length.")
        beams = cache_indirection and _beam_sources(cache_indirection, queries.shape[0])
        keys, present[0] = with_past(keys, past_keys, "past_key", used, beams)
        values, present[1] = with_past(values, past_values, "past_value", used, beams)
    result, scores = attend(
        queries,
        keys,
        values,
        mask,
        attention_bias,
        keys.shape[2] - new_length,
        is_causal=unidirectional,
        penalty=mask_filter_value,
        scale=scale,
    )
    return [result, *present, scores]

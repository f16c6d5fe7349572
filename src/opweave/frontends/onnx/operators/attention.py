"""Attention and rotary embeddings."""

from __future__ import annotations

import functools
import math

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_rank
from opweave.frontends.onnx.operators.casts import float_dtype
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import BOOL, FLOAT64, INT64, INTEGERS
from opweave.ir.graph import Value
from opweave.ops import attention, checks


def _with_heads(x: Value, attribute: str, heads: int) -> Value:
    check_rank(x, "an input", 3, 4)
    if x.rank == 4:
        return x
    if heads < 1:
        raise InvalidModelError(f"an input is {x.type}, and with 3 axes {attribute} must be given and be at least 1.")
    return attention.split_heads(x, heads)


def _covering(mask: Value, keys: Dim) -> Value:
    """A mask that stops short hides the remaining keys."""
    if mask.rank == 0:
        return mask
    missing, none = keys - mask.shape[-1], (0,) * mask.rank
    message = "the mask has shape {}, but its last size may be at most the number of keys, {}."
    mask.graph.require(dims.at_most(0, missing), message, mask.shape, keys)
    mask = ops.cast(mask, FLOAT64) if mask.dtype in INTEGERS else ops.widen(mask)
    after = (*none[1:], dims.maximum(missing, 0))
    padded = ops.pad(mask, none, after, False if mask.dtype == BOOL else -math.inf)
    return ops.require_shape(padded, (*mask.shape[:-1], keys), "the mask")


def _window_size(attribute: str, size: int) -> int | None:
    if size < -1:
        raise InvalidModelError(f"{attribute} is {size}, but it must be -1, for no limit, or at least 0.")
    return None if size == -1 else size


def attention_(
    pads_short_masks: bool,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    key_counts: Value | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    if qk_matmul_output_mode not in range(4):
        raise InvalidModelError(f"qk_matmul_output_mode is {qk_matmul_output_mode}, but it must be from 0 to 3.")
    if (past_keys is None) != (past_values is None) or (past_keys and key_counts):
        raise InvalidModelError("past_key and past_value must be given together, and without nonpad_kv_seqlen.")
    heads = _with_heads(queries, "q_num_heads", q_num_heads)
    keys, values = (_with_heads(each, "kv_num_heads", kv_num_heads) for each in (keys, values))
    offset: Value | Dim = 0
    if past_keys and past_values:
        keys, values = ops.concat([past_keys, keys], 2), ops.concat([past_values, values], 2)
        offset = past_keys.shape[2]

    masks = [] if mask is None else [_covering(mask, keys.shape[2]) if pads_short_masks else mask]
    if key_counts is not None:
        counts = ops.along_axis(
            ops.require_shape(ops.cast(key_counts, INT64), heads.shape[:1], "nonpad_kv_seqlen"), 0, 4
        )
        checks.require_within(counts, keys.shape[2], "nonpad_kv_seqlen")
        masks.append(ops.iota(keys.graph, keys.shape[2]) < counts)
        offset = counts - heads.shape[2]
    before, after = (
        _window_size("left_window_size", left_window_size),
        _window_size("right_window_size", right_window_size),
    )
    may_mask_rows = bool(masks) or before is not None
    after = 0 if is_causal else after
    if (before, after) != (None, None):
        masks.append(attention.window_mask(keys.graph, heads.shape[2], keys.shape[2], offset, before, after))

    # Softmax never runs below float32, so only a request for float64 changes anything.
    is_double = softmax_precision is not None and float_dtype("softmax_precision", softmax_precision) == FLOAT64
    precision = FLOAT64 if is_double else None
    stages = attention.attend(
        heads, keys, values, masks, scale=scale, cap=softcap, softmax_dtype=precision, may_mask_rows=may_mask_rows
    )
    result = attention.merge_heads(stages.result) if queries.rank == 3 else stages.result
    shown = (stages.scores, stages.capped, stages.masked, stages.weights)[qk_matmul_output_mode]
    return [ops.cast(result, queries.dtype), keys, values, ops.cast(shown, queries.dtype)]


onnx_op("Attention", since=23, through=23)(functools.partial(attention_, False))
onnx_op("Attention", since=24)(functools.partial(attention_, True))


@onnx_op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = _with_heads(x, "num_heads", num_heads)
    turned = rotary_embedding_dim or heads.shape[-1]
    x.graph.require(
        dims.equal(turned % 2, 0), "{} features are to be rotated, but that must be an even number.", turned
    )

    if positions is not None and cos.rank:
        checks.require_within(checks.as_indices(positions, "position_ids"), cos.shape[0] - 1, "a position id")

    def for_each_token(cache: Value) -> Value:
        rows = cache if positions is None else ops.take(cache, positions, 0)
        if rows.rank != 3:
            raise InvalidModelError(
                f"a cache is {cache.type}, but it needs 2 axes with a matrix of position_ids, and 3 without."
            )
        return ops.unsqueeze(ops.narrow(rows, -1, 0, turned // 2), [1])

    result = attention.rotate(heads, for_each_token(cos), for_each_token(sin), interleaved=interleaved)
    return ops.reshape(attention.merge_heads(result), x.shape) if x.rank == 3 else result

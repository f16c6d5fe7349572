"""Attention over [batch, heads, sequence, features], and rotary position embeddings."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from opweave import ops
from opweave.ir import dims
from opweave.ir.broadcasting import as_value
from opweave.ir.dims import Dim
from opweave.ir.dtypes import BOOL, FLOAT64, DType
from opweave.ir.graph import Graph, Value
from opweave.ops import nn


@dataclass(frozen=True)
class Stages:
    """Attention's result and the steps on the way, in widened floats. Steps that nobody reads cost nothing."""

    scores: Value
    capped: Value
    masked: Value
    weights: Value
    result: Value


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, sequence, heads * features]."""
    batch, length, width = x.shape
    x.graph.require(dims.equal(width % heads, 0), "{} features cannot be split among {} heads.", width, heads)
    return ops.transpose(ops.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    batch, heads, length, features = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (batch, length, heads * features))


def window_mask(
    graph: Graph, queries: Dim, keys: Dim, offset: Value | Dim, before: int | None, after: int | None
) -> Value:
    """Whether each key is at most `before` behind and `after` ahead of each query. Query i stands at key offset + i."""
    ahead = ops.iota(graph, keys) - (ops.unsqueeze(ops.iota(graph, queries), [1]) + offset)
    limits = [*([] if before is None else [ahead >= -before]), *([] if after is None else [ahead <= after])]
    return functools.reduce(operator.and_, limits)


def attend(
    queries: Value,
    keys: Value,
    values: Value,
    masks: list[Value],
    *,
    scale: float | None = None,
    cap: float = 0,
    softmax_dtype: DType | None = None,
    may_mask_rows: bool = True,
) -> Stages:
    """Each head of keys and values serves a run of query heads. A bool mask selects keys, and a float mask is added.

    A query with every key masked gives zeros; `may_mask_rows=False` promises that there is none.
    """
    batch, heads, _, features = queries.shape
    shared, length = keys.shape[1:3]
    keys = ops.require_shape(keys, (batch, shared, length, features), "the keys")
    values = ops.require_shape(values, (batch, shared, length, values.shape[3]), "the values")
    queries, keys, values = ops.widen(queries), _for_each_head(keys, heads), _for_each_head(values, heads)
    if scale is None:
        factor = ops.cast(1 / ops.sqrt(as_value(features, queries.graph, FLOAT64)), queries.dtype)
    else:
        factor = queries.graph.constant(scale, queries.dtype)
    scores = ops.matmul(queries, ops.matrix_transpose(keys)) * factor
    masked = capped = ops.tanh(scores / cap) * cap if cap else scores
    masks = [
        ops.stretch_to(mask if mask.dtype == BOOL else ops.cast(mask, scores.dtype), scores.shape) for mask in masks
    ]
    for mask in masks:
        masked = ops.where(mask, masked, -math.inf) if mask.dtype == BOOL else masked + mask
    weights = nn.softmax(masked if softmax_dtype is None else ops.cast(masked, softmax_dtype), axes=[-1])
    weights = ops.cast(weights, scores.dtype)
    result = ops.matmul(ops.cast(weights, values.dtype), values)
    if masks and may_mask_rows:
        # Found from the masks, not from NaN among the weights, so that a NaN in the data still shows.
        visible = (mask if mask.dtype == BOOL else ~ops.equal(mask, -math.inf) for mask in masks)
        sees_keys = ops.reduce_max(functools.reduce(operator.and_, visible), [-1], keepdims=True)
        weights, result = ops.where(sees_keys, weights, 0), ops.where(sees_keys, result, 0)
    return Stages(scores, capped, masked, weights, result)


def attend_by(
    weigh: Callable[[Value], Value], queries: Value, keys: Value, values: Value, *, scale: float | None = None
) -> Value:
    """As `attend`, with `weigh` in place of the masks and the softmax."""
    scores = attend(queries, keys, values, [], scale=scale).scores
    return ops.matmul(ops.cast(weigh(scores), scores.dtype), _for_each_head(values, queries.shape[1]))


def _for_each_head(x: Value, heads: Dim) -> Value:
    batch, shared, length, features = x.shape
    copies = 1 if heads == shared else dims.floor_div(heads, shared)
    message = "there are {} query heads, but there must be a multiple of the {} key and value heads."
    x.graph.require(dims.equal(copies * shared, heads), message, heads, shared)
    return ops.require_shape(ops.repeat_each(ops.widen(x), 1, copies), (batch, heads, length, features), "the heads")


@ops.in_wide_floats
def rotate(x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Turn pairs of leading features, one pair for each angle: neighbours if `interleaved`, else from two halves."""
    *outer, features = x.shape
    pairs = cos.shape[-1]
    cos, sin = (ops.stretch_to(ops.cast(each, x.dtype), (*outer, pairs)) for each in (cos, sin))
    pair_axis = -1 if interleaved else -2
    paired = ops.reshape(ops.narrow(x, -1, 0, 2 * pairs), (*outer, *((pairs, 2) if interleaved else (2, pairs))))
    first, second = (ops.squeeze(half, [pair_axis]) for half in ops.split(paired, pair_axis, (1, 1)))
    turned = ops.stack([cos * first - sin * second, sin * first + cos * second], pair_axis)
    rest = ops.narrow(x, -1, 2 * pairs, features - 2 * pairs)
    return ops.require_shape(ops.concat([ops.reshape(turned, (*outer, 2 * pairs)), rest], -1), x.shape, "the result")


def with_sinks(stages: Stages, sinks: Value) -> Value:
    """The result if each head had one more key, whose score is its sink and whose value is zero."""
    total = ops.reduce_log_sum_exp(stages.masked, [-1], keepdims=True)
    return stages.result * nn.sigmoid(total - ops.along_axis(ops.cast(sinks, total.dtype), 1, 4))


def extend_cache(past: Value, new: Value, starts: Value, length: Dim) -> Value:
    """A cache of `length` rows: for each batch entry, `starts` rows of `past`, then those of `new`, then zeros."""
    starts = ops.along_axis(starts, 0, 4)
    grown = ops.pad(past, (0,) * 4, (0, 0, dims.maximum(length - past.shape[2], 0), 0))
    grown = ops.narrow(grown, 2, 0, length)
    kept = ops.where(ops.positions_along(grown, 2) < starts, grown, 0)
    rows = starts + ops.positions_along(new, 2)
    indices = [ops.positions_along(new, 0), ops.positions_along(new, 1), rows]
    return ops.scatter(kept, [ops.squeeze(each, [3]) for each in indices], new)

"""The masks and caches that ONNX Runtime's attention operators share."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.inputs import check_rank
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.graph import Value
from opweave.ops import attention
from opweave.ops.checks import as_indices


def check_heads(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise InvalidModelError(f"{name} is {count}, but it must be at least 1.")


def past_of(new: Value, past: Value, name: str) -> Value:
    check_rank(past, name, 4)
    return ops.require_shape(past, (*new.shape[:2], past.shape[2], new.shape[3]), name)


def with_past(
    new: Value, past: Value, name: str, used: Dim | None = None, beams: Value | None = None
) -> tuple[Value, Value]:
    """The rows to attend to, and the cache to give back. A past of which `used` rows count is a buffer with more room.

    `beams`, [batch, rows], names the batch entry that holds each row of the past.
    """
    past = past_of(new, past, name)
    if used is None:
        joined = ops.concat([past, new], 2)
        return joined, joined
    old = ops.narrow(past, 2, 0, used)
    ops.narrow(past, 2, used, new.shape[2])  # The new rows must fit.
    buffer = ops.scatter(past, [ops.iota(new.graph, new.shape[2]) + used], new, 2)
    if beams is None:
        return ops.narrow(buffer, 2, 0, used + new.shape[2]), buffer
    heads, rows = (ops.along_axis(ops.iota(new.graph, old.shape[axis]), axis, 3) for axis in (1, 2))
    return ops.concat(
        [ops.gather(old, [ops.unsqueeze(ops.narrow(beams, 1, 0, used), [1]), heads, rows]), new], 2
    ), buffer


def _visible_keys(mask: Value, batch: Dim, queries: Dim, keys: Dim) -> Value:
    """A mask has a flag for each key or each pair, or else lists where keys end and then perhaps where they start."""
    check_rank(mask, "the mask", 1, 2, 3, 4)
    mask = as_indices(mask, "the mask")
    if mask.rank == 4:  # A square for the longest sequence.
        square = ops.require_shape(mask, (batch, 1, mask.shape[2], mask.shape[2]), "the mask")
        return ops.narrow(ops.narrow(square, 2, keys - queries, queries), 3, 0, keys) > 0
    if mask.rank == 2:
        # ONNX Runtime ignores a mask of one column, which would only shift all of a query's scores alike.
        is_ignored = ops.equal(ops.full_like(mask, mask.shape[1], ()), 1)
        return (ops.unsqueeze(ops.stretch_to(mask, (batch, keys)), [1, 2]) > 0) | is_ignored
    if mask.rank == 3:
        return ops.unsqueeze(ops.require_shape(mask, (batch, queries, keys), "the mask"), [1]) > 0
    # The longest form goes on to list where each sequence would start in a packed batch, which is not needed.
    has_starts = dims.equal(mask.size, 2 * batch)
    fits = dims.either(has_starts, dims.either(dims.equal(mask.size, batch), dims.equal(mask.size, 3 * batch + 2)))
    message = "the mask has {} elements, but for a batch of {} it must have {}, {} or {}."
    mask.graph.require(fits, message, mask.size, batch, batch, 2 * batch, 3 * batch + 2)
    limits = ops.pad(mask, [0], [batch])
    ends, starts = (ops.along_axis(ops.narrow(limits, 0, first, batch), 0, 4) for first in (0, batch))
    positions = ops.iota(mask.graph, keys)
    return (positions >= starts * has_starts) & (positions < ends)


def attend(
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
) -> tuple[Value, Value]:
    """The result with its heads merged, and the scores that went into the softmax."""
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
    return ops.cast(attention.merge_heads(stages.result), queries.dtype), ops.cast(stages.masked, queries.dtype)

"""ONNX Runtime's rotary position embedding."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.onnx.domains import MICROSOFT
from opweave.frontends.onnx.inputs import check_floats, check_rank
from opweave.frontends.onnx.operators.microsoft_heads import check_heads
from opweave.frontends.onnx.operators.microsoft_layers import rows_at
from opweave.frontends.onnx.signatures import onnx_op
from opweave.ir import dims
from opweave.ir.graph import Value
from opweave.ops import attention
from opweave.ops.checks import as_indices


def rotated(heads: Value, positions: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    sin = ops.require_shape(sin, cos.shape, "sin_cache")
    cos, sin = (ops.unsqueeze(rows_at(cache, positions, "a rotary cache"), [1]) for cache in (cos, sin))
    return attention.rotate(heads, cos, sin, interleaved=interleaved)


@onnx_op("RotaryEmbedding", since=1, domain=MICROSOFT)
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    """ONNX Runtime's results depend on neither `is_packed_batching` nor `scale`."""
    check_floats(x, cos, sin)
    check_rank(x, "the input", 3, 4)
    check_rank(cos, "cos_cache", 2)
    check_rank(positions, "position_ids", 0, 1, 2)
    if rotary_embedding_dim < 0 or rotary_embedding_dim % 2:
        raise InvalidModelError(f"rotary_embedding_dim is {rotary_embedding_dim}, but it must be even and at least 0.")
    if rotary_embedding_dim:
        check_heads(num_heads=num_heads)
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
    fits = dims.either(dims.equal(cos.shape[1], pairs), dims.equal(cos.shape[1], features // 2))
    x.graph.require(fits, "cos_cache has shape {}, but its rows must have {} angles.", cos.shape, pairs)
    # A cache may be as wide as half a head. ONNX Runtime then reads it as if its rows were no wider than is needed.
    cos, sin = (
        ops.reshape(ops.narrow(ops.reshape(cache, [cache.size]), 0, 0, cos.shape[0] * pairs), (cos.shape[0], pairs))
        for cache in (cos, ops.require_shape(sin, cos.shape, "sin_cache"))
    )
    result = rotated(heads, positions, cos, sin, interleaved)
    return result if x.rank == 4 else ops.reshape(attention.merge_heads(result), x.shape)

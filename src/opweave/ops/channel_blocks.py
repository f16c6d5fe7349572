"""Images stored as [batch, channels / block, height, width, block] under the shape [batch, channels, height, width]."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.graph import Value

TO_BLOCKS = (0, 3, 1, 2, 4)


def to_blocks(x: Value, block: int) -> Value:
    """From [batch, height, width, channels]."""
    batch, height, width, channels = x.shape
    _require_whole(x, 3, block)
    split = ops.reshape(x, (batch, height, width, channels // block, block))
    return ops.reshape(ops.transpose(split, TO_BLOCKS), (batch, channels, height, width))


def from_blocks(x: Value, block: int) -> Value:
    """To [batch, height, width, channels]."""
    batch, channels, height, width = x.shape
    _require_whole(x, 1, block)
    split = ops.reshape(x, (batch, channels // block, height, width, block))
    return ops.reshape(ops.transpose(split, (0, 2, 3, 1, 4)), (batch, height, width, channels))


def filters_from_blocks(weights: Value, block: int, *, inputs_too: bool) -> Value:
    """To [filters, channels, height, width], from blocks of filters, which may hold blocks of channels."""
    filters, channels, *window = weights.shape
    inner = block if inputs_too else 1
    _require_whole(weights, 0, block)
    _require_whole(weights, 1, inner)
    split = ops.reshape(weights, (filters // block, channels // inner, *window, inner, block))
    return ops.reshape(ops.transpose(split, (0, 5, 1, 4, 2, 3)), weights.shape)


def _require_whole(x: Value, axis: int, block: int) -> None:
    message = f"axis {axis} of shape {{}} must hold whole blocks of {block}."
    x.graph.require(dims.equal(x.shape[axis] % block, 0), message, x.shape)

"""Moves the step into blocks of channels towards the outputs, where it meets the step out of them and cancels."""

from __future__ import annotations

from opweave import ops
from opweave.ir.graph import Value, apply
from opweave.ir.primitive import Primitive
from opweave.ir.prims.elementwise import POINTWISE
from opweave.ir.prims.movement import Concat, Reshape, Transpose
from opweave.ops.channel_blocks import TO_BLOCKS, to_blocks
from opweave.passes.rewriting import Stage, rewrite


def _block_of(x: Value) -> int | None:
    """The size of the blocks, if `x` is a result of `to_blocks`."""
    if x.rank != 4 or not isinstance(x.op, Reshape) or x.operands[0].op != Transpose(TO_BLOCKS):
        return None
    batch, count, height, width, block = x.operands[0].shape
    return block if isinstance(block, int) and block > 1 and x.shape == (batch, count * block, height, width) else None


def _before_blocks(x: Value) -> Value:
    return ops.reshape(x.operands[0].operands[0], (x.shape[0], *x.shape[2:], x.shape[1]))


@rewrite(*POINTWISE, Concat, stage=Stage.SIMPLIFY)
def sink_channel_blocks(op: Primitive, *operands: Value) -> Value | None:
    if not isinstance(operands[0].op, Reshape) and not isinstance(operands[-1].op, Reshape):
        return None
    is_join = isinstance(op, Concat)
    images = [value for value in operands if is_join or value.size != 1]
    block = _block_of(images[0]) if images else None
    if block is None or any(_block_of(value) != block for value in images):
        return None
    if (op != Concat(1)) if is_join else any(value.shape != images[0].shape for value in images):
        return None
    inner = [_before_blocks(value) if is_join or value.size != 1 else value for value in operands]
    return to_blocks(apply(Concat(3) if is_join else op, *inner), block)

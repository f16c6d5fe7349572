"""Turns a product of dequantised operands back into a product of their integers."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from opweave.ir.graph import Value, apply
from opweave.ir.prims.contraction import Conv, MatMul
from opweave.ir.prims.elementwise import Cast
from opweave.ir.prims.movement import Reshape, Transpose
from opweave.ops import quantization
from opweave.passes.matching import operands_of
from opweave.passes.rewriting import Stage, rewrite

MAX_DEPTH = 2**31 // 255**2  # Of products whose int32 sums cannot overflow.


def _steps_and_scale(x: Value) -> tuple[Value, Value] | None:
    """The int32 steps from the zero point and the scale, of the same rank, if `x` is dequantised bytes."""
    op = x.op
    if isinstance(op, Transpose | Reshape) and (inner := _steps_and_scale(x.operands[0])):
        steps, scale = inner
        if scale.size == 1:
            return apply(op, steps), ops.reshape(scale, (1,) * x.rank)
        if isinstance(op, Reshape) and x.shape[x.rank - steps.rank :] == steps.shape:  # It only adds leading axes.
            return apply(op, steps), ops.reshape(scale, (1,) * (x.rank - steps.rank) + scale.shape)
        return (apply(op, steps), apply(op, scale)) if isinstance(op, Transpose) else None
    if isinstance(op, quantization.DequantizedWeights):
        stored, scale, zero_point = x.operands
        return quantization.centred(stored, zero_point, INT32), scale
    difference, scale = operands_of(x, "multiply") or (x, x)
    parts = operands_of(difference, "subtract")
    levels, zero = (parts[0], parts[1]) if parts else (difference, None)
    if scale.size != 1 or scale is x or levels.op != Cast(FLOAT32) or levels.operands[0].dtype not in (INT8, UINT8):
        return None
    [stored] = levels.operands
    known = zero and ops.cast(zero, stored.dtype)
    if zero and known and (zero.size != 1 or ops.cast(known, FLOAT32) is not zero):
        return None
    return quantization.centred(stored, known, INT32), scale


@rewrite(Conv, MatMul, stage=Stage.WEIGHTS)
def multiply_before_dequantizing(op: Conv | MatMul, a: Value, b: Value) -> Value | None:
    left = _steps_and_scale(a) if a.dtype == FLOAT32 else None
    right = left and _steps_and_scale(b)
    if not left or not right or left[1].size != 1 or right[1].size != right[1].shape[-1]:
        return None
    depth = dims.product(b.shape[:-1]) if isinstance(op, Conv) else b.shape[-2]
    if dims.bounds(depth)[1] > MAX_DEPTH:
        return None
    return ops.cast(apply(op, left[0], right[0]), FLOAT32) * (left[1] * right[1])

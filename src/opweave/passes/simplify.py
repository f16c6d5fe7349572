"""Rules that remove needless steps."""

from __future__ import annotations

from opweave import ops
from opweave.ir import dims
from opweave.ir.dtypes import FLOATS
from opweave.ir.graph import Value, apply
from opweave.ir.prims.elementwise import Elementwise, stretched_shape
from opweave.ir.prims.movement import Broadcast, Reshape, Slice, Transpose, matching_runs
from opweave.passes.matching import scalar
from opweave.passes.rewriting import Stage, rewrite


@rewrite(Transpose, stage=Stage.SIMPLIFY)
def merge_transposes(outer: Transpose, x: Value) -> Value | None:
    inner = x.op
    if not isinstance(inner, Transpose):
        return None
    return ops.transpose(x.operands[0], [inner.perm[axis] for axis in outer.perm])


@rewrite(Reshape, stage=Stage.SIMPLIFY)
def merge_reshapes(outer: Reshape, x: Value) -> Value | None:
    if outer.shape == x.shape:
        return x
    return ops.reshape(x.operands[0], outer.shape) if isinstance(x.op, Reshape) else None


@rewrite(Reshape, stage=Stage.SIMPLIFY)
def transpose_between_reshapes(outer: Reshape, x: Value) -> Value | None:
    """Exporters merge the leading axes, swap the last two and split the leading ones again."""
    swap = x.op
    if not isinstance(swap, Transpose) or not isinstance(x.operands[0].op, Reshape):
        return None
    merged = x.operands[0]
    source = merged.operands[0]
    groups = []
    for run, axes in matching_runs(merged.shape, source.shape):
        if run.stop - run.start > 1:
            return None
        if run.stop > run.start:
            groups.append(range(source.rank)[axes])
    perm = [axis for moved in swap.perm for axis in groups[moved]]
    units = [axis for axis in range(source.rank) if axis not in perm]
    if tuple(source.shape[axis] for axis in units + perm) != outer.shape:
        return None
    return ops.transpose(source, units + perm)


@rewrite(Slice, stage=Stage.SIMPLIFY)
def merge_slices(outer: Slice, x: Value) -> Value | None:
    inner = x.op
    if not isinstance(inner, Slice):
        return None
    starts = tuple(start + offset * step for start, offset, step in zip(inner.starts, outer.starts, inner.steps))
    steps = tuple(map(dims.product, zip(inner.steps, outer.steps)))
    return apply(Slice(starts, steps, outer.shape), x.operands[0])


@rewrite(Elementwise, stage=Stage.SIMPLIFY)
def compute_before_repeating(op: Elementwise, *operands: Value) -> Value | None:
    """Elementwise functions repeat axes of size 1 themselves, so a constant need not be spread out first."""
    if not any(_only_repeats(value) for value in operands):
        return None
    shape = stretched_shape(*(value.shape for value in operands))
    compact = [value.operands[0] if _only_repeats(value) else value for value in operands]
    return ops.broadcast_to(apply(op, *compact), shape)


def _only_repeats(x: Value) -> bool:
    return isinstance(x.op, Broadcast) and all(a in (1, b) for a, b in zip(x.operands[0].shape, x.shape))


@rewrite(Elementwise, stage=Stage.SIMPLIFY)
def small_powers_as_products(op: Elementwise, *operands: Value) -> Value | None:
    if op.function != "power" or operands[0].dtype not in FLOATS or scalar(operands[1]) not in (2, 3):
        return None
    wide = ops.widen(operands[0])
    return ops.cast(wide * wide if scalar(operands[1]) == 2 else wide * wide * wide, operands[0].dtype)


@rewrite(Elementwise, stage=Stage.SIMPLIFY)
def drop_multiplication_by_one(op: Elementwise, *operands: Value) -> Value | None:
    # Adding 0 has to stay: it turns -0 into 0.
    if op.function in ("multiply", "divide") and operands[0].dtype in FLOATS and scalar(operands[1]) == 1:
        return operands[0]
    return None

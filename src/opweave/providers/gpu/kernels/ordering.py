"""Running totals and sorting, with a thread for each short part of a row or for each element."""

from __future__ import annotations

from collections.abc import Callable

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Symbol, Variable
from opweave.ir.dtypes import INT32, INT64, DType, compute_dtype
from opweave.ir.expr import Expr, Load
from opweave.ir.graph import Node, Value
from opweave.ir.prims.ordering import ArgSort, Cumulative
from opweave.ir.types import TensorType
from opweave.loops.fusion import Access
from opweave.loops.nest import Nest
from opweave.providers.gpu.emitter import Emitter, groups_for, loops_of
from opweave.providers.gpu.kernels.registration import gpu_kernel
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.lowering.tape import Buffer, Temporary
from opweave.providers.scalars import arithmetic
from opweave.providers.scalars.registers import Reg

PART, MAX_PARTS = 256, 4096  # Of a row that is accumulated.
STEPS_IN_ORDER = 1 << 14
FIRST_RUN = 64  # Elements that are ranked by comparing each with all.


@gpu_kernel(Cumulative, [Access.OFTEN])
def cumulative(lowering: Lowering, node: Node) -> None:
    """The parts of a long row are totalled, the totals are accumulated, and each part goes on from those before it."""
    assert isinstance(node.op, Cumulative)
    [x], function, wide = node.inputs, node.op.function, compute_dtype(node.output.dtype)
    row, length, operand = Variable(dims.product(x.shape[:-1])), x.shape[-1], lowering.composer().operand(x)
    parts = 1 if dims.bounds(length)[1] <= 4 * PART else dims.clamp(dims.ceil_div(length, PART), 1, MAX_PARTS)
    part, span = Variable(parts), dims.ceil_div(length, parts)

    def item(at: Dim) -> Expr:
        return expr.cast(operand[(*dims.split_index(row.dim, x.shape[:-1]), at)], wide)

    def scan(
        target: Buffer,
        dtype: DType,
        read: Callable[[Dim], Expr],
        size: Dim,
        *,
        by_parts: bool,
        carried: Buffer | None = None,
    ) -> None:
        """With `by_parts` and nothing carried, only the total of each part is stored."""
        emitter = Emitter(lowering.device, target)
        f, only_totals = emitter.f, by_parts and carried is None
        with emitter.each(loops_of(row, part) if by_parts else loops_of(row)):
            start, end = (part.dim * span, dims.minimum(part.dim * span + span, size)) if by_parts else (0, size)
            total, first = emitter.neutral(function, wide), emitter.exact(start)
            if carried is not None:
                with f.when(first > 0):
                    total.set(emitter.value(Load(wide, carried, row.dim * parts + part.dim - 1)))
            with f.loop(first, emitter.exact(end)) as at:
                value = emitter.value(read(column := emitter.at(at, size)))
                # Adding the first to 0 would lose the sign of -0.
                is_first = at.equals(first if only_totals else 0)
                total.set(f.select(is_first, value, arithmetic.compute(function, wide, total.get(), value)))
                if not only_totals:
                    emitter.store(target, row.dim * size + column, expr.cast(emitter.held(total.get(), wide), dtype))
            if only_totals:
                emitter.put(target, row.dim * parts + part.dim, total.get(), wide)
        lowering.launch(emitter, groups_for(row.extent * (parts if by_parts else 1)))

    if parts != 1 and node.op.in_order:
        _accumulate_in_order(lowering, node.output, function, row, item)
        return
    if parts == 1:
        scan(lowering.result(node.output), x.dtype, item, length, by_parts=False)
        return
    totals = lowering.allocate(lowering.size_of(TensorType(wide, (row.extent, parts))))
    scan(totals, wide, item, length, by_parts=True)
    scan(totals, wide, lambda at: Load(wide, totals, row.dim * parts + at), parts, by_parts=False)
    scan(lowering.result(node.output), x.dtype, item, length, by_parts=True, carried=totals)


def _accumulate_in_order(
    lowering: Lowering, output: Value, function: str, row: Variable, item: Callable[[Dim], Expr]
) -> None:
    """One thread takes a whole row, over as many launches as keep its loop short."""
    length, wide, first = output.shape[-1], compute_dtype(output.dtype), Symbol("first")
    target, carried = lowering.result(output), lowering.allocate(lowering.size_of(TensorType(wide, (row.extent,))))
    emitter = Emitter(lowering.device, target, carried)
    with emitter.each(loops_of(row)):
        f, total, start = emitter.f, emitter.neutral(function, wide), emitter.exact(first.dim)
        with f.when(start > 0):
            total.set(emitter.value(Load(wide, carried, row.dim)))
        with f.loop(start, emitter.exact(dims.minimum(first.dim + STEPS_IN_ORDER, length))) as at:
            value = emitter.value(item(column := emitter.at(at, length)))
            total.set(f.select(at.equals(0), value, arithmetic.compute(function, wide, total.get(), value)))
            emitter.store(target, row.dim * length + column, expr.cast(emitter.held(total.get(), wide), output.dtype))
        emitter.put(carried, row.dim, total.get(), wide)
    lowering.assign({first: 0})
    with lowering.block() as steps:
        lowering.launch(emitter, groups_for(row.extent))
        lowering.assign({first: first.dim + STEPS_IN_ORDER})
    lowering.repeat(steps, so_long_as=dims.less(first.dim, length))


def sorted_order(
    lowering: Lowering, keys: Buffer, dtype: DType, rows: Dim, length: Dim, *, descending: bool
) -> Temporary:
    """The int32 indices that sort each row. It is a stable merge sort, in which each element finds its own place."""
    row, column, run = Variable(rows), Variable(length), Symbol("run", 1)
    size = lowering.size_of(TensorType(INT32, (rows, length)))

    def load(buffer: Buffer, kind: DType, at: Reg) -> Reg:
        return emitter.value(Load(kind, buffer, row.dim * length + emitter.at(at, length)))

    def goes_before(other: Reg, key: Reg, wins_ties: Reg) -> Reg:
        is_before, is_after = (
            arithmetic.sorts_before(dtype, *x, descending=descending) for x in ((other, key), (key, other))
        )
        return is_before | (wins_ties & ~is_after)

    emitter = Emitter(lowering.device, order := lowering.allocate(size))
    with emitter.each(loops_of(row, column)):
        f, me = emitter.f, emitter.index(column.dim)
        key, place = load(keys, dtype, me), f.variable(start := me & -FIRST_RUN)
        with f.loop(start, f.minimum(start + FIRST_RUN, emitter.exact(length))) as at:
            place.set(place.get() + goes_before(load(keys, dtype, at), key, at < me).convert("zext", "i32"))
        emitter.put(order, row.dim * length + emitter.at(place.get(), length), me, INT32)
    lowering.launch(emitter, groups_for(rows * length))
    if dims.bounds(length)[1] <= FIRST_RUN:
        return order

    lowering.assign({run: FIRST_RUN})
    with lowering.block() as merge:
        emitter = Emitter(lowering.device, merged := lowering.allocate(size))
        with emitter.each(loops_of(row, column)):
            f, me, span, end = emitter.f, emitter.index(column.dim), emitter.index(run.dim), emitter.exact(length)
            index, start = load(order, INT32, me), me & -span
            key, is_right, sibling = load(keys, dtype, index), (me & span).differs(0), f.minimum(start ^ span, end)
            low, high = f.variable(sibling), f.variable(sibling + f.minimum(span, end - sibling))
            with f.forever() as found:
                with f.when(low.get() >= high.get()):
                    f.jump(found)
                middle = (low.get() + high.get()) >> 1
                is_before = goes_before(load(keys, dtype, load(order, INT32, middle)), key, is_right)
                f.branch(is_before, lambda: low.set(middle + 1), lambda: high.set(middle))
            target = (me & ~span) + low.get() - sibling
            emitter.put(merged, row.dim * length + emitter.at(target, length), index, INT32)
        lowering.launch(emitter, groups_for(rows * length))
        lowering.transfer(merged, size, order)
        lowering.assign({run: 2 * run.dim})
    lowering.repeat(merge, so_long_as=dims.less(run.dim, length))
    return order


@gpu_kernel(ArgSort, [Access.STORED])
def arg_sort(lowering: Lowering, node: Node) -> None:
    op, [x] = node.op, node.inputs
    assert isinstance(op, ArgSort)
    row, place, length = Variable(dims.product(x.shape[:-1])), Variable(op.count), x.shape[-1]
    order = sorted_order(lowering, lowering.stored(x), x.dtype, row.extent, length, descending=op.descending)
    index = expr.cast(Load(INT32, order, row.dim * length + place.dim), INT64)
    lowering.nest(Nest((row, place), lowering.result(node.output), row.dim * op.count + place.dim, index))

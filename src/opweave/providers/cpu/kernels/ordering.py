"""Running totals and sorting. A unit of work is one row."""

from __future__ import annotations

from functools import partial

from opweave.ir import dims, expr
from opweave.ir.dims import Variable
from opweave.ir.dtypes import compute_dtype
from opweave.ir.expr import Load
from opweave.ir.graph import Node
from opweave.ir.prims.ordering import ArgSort, Cumulative
from opweave.loops.fusion import Access
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.kernels.registration import cpu_kernel
from opweave.providers.cpu.kernels.support import Scratch, unless_empty
from opweave.providers.cpu.lowering import Lowering
from opweave.providers.scalars import arithmetic, numbers
from opweave.providers.scalars.registers import I64, Reg

MAX_LEADERS = 128


@cpu_kernel(Cumulative, [Access.ONCE])
def cumulative(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Cumulative)
    [x], dtype, wide = node.inputs, node.output.dtype, compute_dtype(node.output.dtype)
    row, column = Variable(dims.product(x.shape[:-1])), Variable(x.shape[-1])
    item = expr.cast(lowering.composer().element(x, (*dims.split_index(row.dim, x.shape[:-1]), column.dim)), wide)
    buffer = lowering.result(node.output)
    emitter = Emitter(lowering.module)
    f = emitter.f
    total = f.variable(0, numbers.register_type(wide))
    with (
        f.loop(emitter.begin, emitter.end) as this_row,
        f.loop(0, emitter.size(column.extent)) as at,
        emitter.scope({row: this_row, column: at}),
    ):
        value = emitter.value(item)
        total.set(f.select(at.equals(0), value, arithmetic.compute(node.op.function, wide, total.get(), value)))
        address = emitter.pointer(buffer).at(this_row * emitter.size(column.extent) + at, numbers.memory_type(dtype))
        f.store(numbers.to_memory(total.get(), dtype), address)
    lowering.launch(emitter, "cumulative", unless_empty(row.extent, x), 4 * column.extent)


@cpu_kernel(ArgSort, [Access.STORED])
def arg_sort(lowering: Lowering, node: Node) -> None:
    """A few leaders are kept in order by insertion. For more, a merge sort from the bottom up has no bad case."""
    op, [x] = node.op, node.inputs
    assert isinstance(op, ArgSort)
    keys, position = lowering.stored(x), dims.Symbol("position")
    buffer = lowering.result(node.output)
    emitter = Emitter(lowering.module)
    f, length, scratch = emitter.f, emitter.index(x.shape[-1]), Scratch(emitter)
    count, is_many = emitter.index(op.count), dims.less(MAX_LEADERS, op.count)
    halves = [scratch.take(x.shape[-1] * 8 * is_many) for _ in range(2)]

    def key_at(index: Reg) -> Reg:
        with emitter.scope({position: row * length + index}):
            return emitter.value(Load(x.dtype, keys, position.dim))

    goes_before = partial(arithmetic.sorts_before, x.dtype, descending=op.descending)

    def keep_leaders() -> None:
        with f.loop(0, length) as at:
            key, place = key_at(at), f.variable(f.minimum(at, count))
            with f.forever() as settled:
                with f.when(place.get().equals(0)):
                    f.jump(settled)
                ahead = f.load(I64, result.at(place.get() - 1, I64))
                with f.when(~goes_before(key, key_at(ahead))):
                    f.jump(settled)
                with f.when(place.get() < count):
                    f.store(ahead, result.at(place.get(), I64))
                place.set(place.get() - 1)
            with f.when(place.get() < count):
                f.store(at, result.at(place.get(), I64))

    def merge(start: Reg) -> None:
        middle, end = f.minimum(start + run.get(), length), f.minimum(start + 2 * run.get(), length)
        left, right = f.variable(start), f.variable(middle)
        with f.loop(start, end) as at:
            a, b = (f.load(I64, source.get().at(f.minimum(side.get(), end - 1), I64)) for side in (left, right))
            from_right = (left.get() >= middle) | ((right.get() < end) & goes_before(key_at(b), key_at(a)))
            f.store(f.select(from_right, b, a), target.get().at(at, I64))
            right.set(right.get() + from_right.convert("zext", "i64"))
            left.set(left.get() + (~from_right).convert("zext", "i64"))

    def sort_all() -> None:
        with f.loop(0, length) as at:
            f.store(at, source.get().at(at, I64))
        with f.forever() as done:
            with f.when(run.get() >= length):
                f.jump(done)
            with f.loop(0, (length - 1) // (2 * run.get()) + 1) as pair:
                merge(pair * 2 * run.get())
            merged, free = target.get(), source.get()
            source.set(merged)
            target.set(free)
            run.set(2 * run.get())
        with f.loop(0, count) as at:
            f.store(f.load(I64, source.get().at(at, I64)), result.at(at, I64))

    with f.loop(emitter.begin, emitter.end) as row:
        result = emitter.pointer(buffer).at(row * count, I64)
        source, target, run = f.variable(halves[0]), f.variable(halves[1]), f.variable(1)
        emitter.either(is_many, sort_all, keep_leaders)
    lowering.launch(
        emitter, "sort", unless_empty(dims.product(x.shape[:-1]), node.output), 100 * x.shape[-1], scratch.size
    )

"""Scatters whose updates to one place land in order, so that every run gives the same bits as the CPU."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.ir import dims, expr
from opweave.ir.dims import Dim, Symbol, Variable
from opweave.ir.dtypes import INT32
from opweave.ir.expr import Load
from opweave.ir.graph import Node
from opweave.ir.prims.indexing import Scatter
from opweave.ir.types import TensorType
from opweave.loops.nest import Loop, Nest
from opweave.providers.gpu.emitter import Emitter, extent_of, groups_for, loops_of
from opweave.providers.gpu.kernels.ordering import sorted_order
from opweave.providers.gpu.kernels.registration import gpu_kernel
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.lowering.general import SCATTER_READS, scatter_nest
from opweave.providers.scalars.registers import Reg

MAX_IN_TURN = 64  # Indices that one thread takes one after another.
SLAB = 1 << 14  # Sorted updates that one launch combines, which bounds the loop of a thread.


@gpu_kernel(Scatter, SCATTER_READS)
def scatter(lowering: Lowering, node: Node) -> None:
    op, (x, _, *indices) = node.op, node.inputs
    assert isinstance(op, Scatter)
    nest, index, place = scatter_nest(lowering, node)
    picking = {each for at in index[op.axis : op.axis + indices[0].rank] for each in dims.symbols_of(at)}
    picked, others = (loops_of(*(x for x in nest.variables if (x in picking) == wanted)) for wanted in (True, False))
    if dims.bounds(extent_of(picked))[1] > MAX_IN_TURN:
        axes = slice(op.axis, op.axis + len(indices))
        _by_sorting(
            lowering, nest, picked, others, dims.flat_index(place[axes], x.shape[axes]), combines=bool(op.combine)
        )
        return
    emitter = Emitter(lowering.device, nest.buffer)
    with emitter.each(others), emitter.in_turn(picked):
        emitter.store(nest.buffer, nest.offset, nest.value)
    lowering.launch(emitter, groups_for(extent_of(others)))


def _by_sorting(
    lowering: Lowering, nest: Nest, picked: Sequence[Loop], others: Sequence[Loop], place: Dim, *, combines: bool
) -> None:
    """Updates to one place become neighbours. The last of them is stored, or the first one's thread combines them."""
    count, variables = extent_of(picked), tuple(loop.variable for loop in picked)
    places = lowering.allocate(lowering.size_of(TensorType(INT32, (count,))))
    flat = dims.flat_index([each.dim for each in variables], [each.extent for each in variables])
    lowering.nest(Nest(variables, places, flat, expr.position(place, INT32)))
    order = sorted_order(lowering, places, INT32, 1, count, descending=False)
    first = Symbol("first")
    rank = Variable(dims.clamp(count - first.dim, 0, SLAB) if combines else count)
    emitter = Emitter(lowering.device, nest.buffer)
    f = emitter.f

    def update_at(at: Reg) -> Reg:
        return emitter.value(Load(INT32, order, emitter.at(at, count)))

    def place_at(at: Reg) -> Reg:
        return emitter.value(Load(INT32, places, emitter.at(update_at(at), count)))

    def store(at: Reg) -> None:
        with emitter.scope(emitter.split(picked, update_at(at))):
            emitter.store(nest.buffer, nest.offset, nest.value)

    with emitter.each(threads := [*loops_of(rank), *others]):
        start = emitter.index(first.dim if combines else 0)
        me, end = start + emitter.index(rank.dim), start + emitter.index(rank.extent)
        mine = place_at(me)
        if combines:
            with f.when(me.equals(start) | place_at(f.maximum(me - 1, start)).differs(mine)):
                at = f.variable(me)
                with f.forever() as done:
                    store(at.get())
                    at.set(at.get() + 1)
                    with f.when(at.get().equals(end) | place_at(f.minimum(at.get(), end - 1)).differs(mine)):
                        f.jump(done)
        else:
            with f.when(me.equals(end - 1) | place_at(f.minimum(me + 1, end - 1)).differs(mine)):
                store(me)
    lowering.assign({first: 0})
    with lowering.block() as steps:
        lowering.launch(emitter, groups_for(extent_of(threads)))
        lowering.assign({first: first.dim + rank.extent})
    lowering.repeat(steps, so_long_as=dims.less(first.dim, count))

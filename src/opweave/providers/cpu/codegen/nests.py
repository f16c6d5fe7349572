"""Kernels for loop nests: whatever fusion composed from loop bodies."""

from __future__ import annotations

from contextlib import ExitStack

from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.expr import Fold, stride_along, walk
from opweave.loops.nest import Nest, find_turn, find_weave, is_costly, offsets_in, operation_count, schedule
from opweave.providers.cpu.codegen.emitter import Emitter, zeros
from opweave.providers.cpu.codegen.transposes import write_turn, write_weave
from opweave.providers.cpu.codegen.units import each_unit

CHUNK = 2048  # Elements of a long row that make one unit of work.


def write_nest(emitter: Emitter, nest: Nest, *, is_whole: bool = False) -> tuple[Dim, Dim]:
    """Gives the number of units of work, and the cost of one. If `is_whole`, the code does them all."""
    if nest.value.dtype.itemsize == 4 and (turn := find_turn(nest, emitter.target.lanes)):
        return write_turn(emitter, nest, turn, is_whole=is_whole)
    if nest.value.dtype.itemsize <= 4 and (weave := find_weave(nest, emitter.target.lanes)):
        return write_weave(emitter, nest, weave, is_whole=is_whole)
    plan = schedule(nest, emitter.target.lanes)
    row = plan.inner[-1] if plan.inner else None
    is_short = row is None or (isinstance(row.extent, int) and row.extent <= 2 * CHUNK)
    chunks = None if row is None or is_short or plan.shares_reduction else dims.ceil_div(row.extent, CHUNK)
    extents = [loop.extent for loop in plan.outer] + ([] if chunks is None else [chunks])
    units = dims.product(extents)
    is_empty = dims.equal(dims.product(loop.extent for loop in plan.outer + plan.inner), 0)
    if is_empty == 1:
        return 0, 0
    span = (0, emitter.size(units)) if is_whole else (emitter.begin, emitter.end)

    def store() -> None:
        emitter.store(nest.buffer, nest.offset, nest.value)

    with each_unit(emitter, extents, *span) as digits, ExitStack() as scopes:
        bindings = dict(zip((loop.variable for loop in plan.outer), digits))
        scopes.enter_context(emitter.scope(bindings | zeros(*plan.outer, *plan.inner)))
        if row is None:
            store()
        else:
            emitter.hoist(nest.value, without={loop.variable for loop in plan.inner})
            for loop in plan.inner[:-1]:
                scopes.enter_context(emitter.loop(loop))
            start, count = 0, emitter.size(row.extent)
            if chunks is not None:
                start = digits[-1] * CHUNK  # type: ignore[assignment]
                count = emitter.f.minimum(count - start, CHUNK)
            width = emitter.width_for(row.extent, _most_vectors(nest, row.variable))
            is_exact = isinstance(row.extent, int) and row.extent % width == 0
            emitter.vector_loop(row.variable, start, count, width, store, is_exact)

    elements = dims.product(loop.extent for loop in plan.inner)
    elements = elements if chunks is None else dims.minimum(elements, CHUNK)
    work = operation_count(nest.value)
    cost = (elements * 16 + work if plan.shares_reduction else elements * work) // emitter.target.lanes + 4
    return units * (1 - is_empty), cost


def _most_vectors(nest: Nest, variable: dims.Symbol) -> int:
    parts = list(walk(nest.value))
    is_scattered = any(stride_along(each, variable) not in (0, 1) for each in (nest.offset, *offsets_in(nest.value)))
    if is_scattered or any(part.dtype.itemsize != 4 for part in parts):
        return 1
    if folds := [part for part in parts if isinstance(part, Fold) and variable in part.variables]:
        # A vector times a matrix needs eight sums under way to keep both multipliers busy.
        return 8 if all(sum(1 for _ in walk(fold.body)) == 3 for fold in folds) else 4
    return 1 if sum(map(is_costly, parts)) > 2 else 2

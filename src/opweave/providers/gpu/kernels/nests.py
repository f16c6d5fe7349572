"""Chooses how a loop nest is spread over threads: an element each, a team for each reduction, or tiles."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from opweave.ir import dims
from opweave.ir.dims import Dim, Variable
from opweave.ir.expr import Apply, Expr, Fold, Guard, Load
from opweave.ir.types import TensorType
from opweave.loops.nest import Nest, indices_in, merged_loops
from opweave.providers.gpu.emitter import Emitter, extent_of, groups_for
from opweave.providers.gpu.indices import likely
from opweave.providers.gpu.kernels.teams import plan_teams, write_teams
from opweave.providers.gpu.kernels.tiles import Contraction, find_contraction, write_tiles
from opweave.providers.gpu.lowering import Lowering

BUSY_THREADS = 1 << 16  # With fewer, most of a GPU is idle.
STEPS_PER_CHUNK = 64
MAX_STEPS = 4096  # Of one thread in a sum, which bounds its error too.
MAX_CHUNKS = 1024

WriteTiles = Callable[[Lowering, Contraction], None]


def write_nest(lowering: Lowering, nest: Nest, tiles: WriteTiles = write_tiles, *, may_split: bool = True) -> None:
    folds = _outer_folds(nest.value, nest.variables)
    if not folds:
        emitter = Emitter(lowering.device, nest.buffer)
        with emitter.each(loops := merged_loops(nest.variables, [nest.offset, *indices_in(nest.value)])):
            emitter.store(nest.buffer, nest.offset, nest.value)
        lowering.launch(emitter, groups_for(extent_of(loops)))
        return
    plan = (len(folds) == 1 and find_contraction(lowering.device, nest, folds[0])) or plan_teams(nest, folds)
    chunks = _chunks(plan.threads, plan.steps) if may_split and plan.can_split else 1
    if chunks != 1:
        [fold], chunk = folds, Variable(chunks)
        # Each chunk of the reduction goes to memory, and a second kernel reduces those.
        kept = tuple(variable for variable in nest.variables if variable in fold.variables)
        shape = (chunks, *(variable.extent for variable in kept))
        parts = lowering.allocate(lowering.size_of(TensorType(fold.dtype, shape)))
        offset = dims.flat_index([variable.dim for variable in (chunk, *kept)], shape)
        first = Nest(kept, parts, offset, fold)
        plan = replace(find_contraction(lowering.device, first, fold) or plan_teams(first, folds), chunk=chunk)
        total = Fold(fold.dtype, fold.function, (chunk,), Load(fold.dtype, parts, offset))
    if isinstance(plan, Contraction):
        tiles(lowering, plan)
    else:
        write_teams(lowering, plan)
    if chunks != 1:
        write_nest(lowering, replace(nest, value=_replaced(nest.value, {fold: total})), tiles, may_split=False)


def _chunks(threads: Dim, steps: Dim) -> Dim:
    """Into how many parts to cut a reduction in which each of so many threads would take so many steps."""
    if isinstance(steps, int):
        filling = min(steps // STEPS_PER_CHUNK, BUSY_THREADS // max(likely(threads), 1))
        wanted = max(filling if filling >= 4 else 1, -(-steps // MAX_STEPS))
        return min(wanted, MAX_CHUNKS)
    room = dims.floor_div(BUSY_THREADS, dims.maximum(threads, 1))
    return dims.clamp(dims.maximum(dims.minimum(steps // STEPS_PER_CHUNK, room), steps // MAX_STEPS), 1, MAX_CHUNKS)


def _outer_folds(value: Expr, variables: Collection[Variable]) -> list[Fold]:
    """Those that every thread needs and that depend on no other's loops, each after those that it uses."""
    found: list[Fold] = []
    seen: set[Expr] = set()

    def visit(part: Expr) -> None:
        if part not in seen and not isinstance(part, Guard):
            seen.add(part)
            for child in part.children:
                visit(child)
            if isinstance(part, Fold) and part.variables.issubset(variables):
                found.append(part)

    visit(value)
    return found


def _replaced(value: Expr, known: dict[Expr, Expr]) -> Expr:
    if value not in known and isinstance(value, Apply):
        known[value] = replace(value, operands=tuple(_replaced(each, known) for each in value.operands))
    return known.get(value, value)

"""Reductions within a workgroup. A team of threads shares the terms of a row, and then what is computed from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave.ir import dims
from opweave.ir.dims import Dim, Variable
from opweave.ir.expr import Fold
from opweave.loops.nest import Loop, Nest, fold_loops, indices_in, merged_loops, offsets_in, vector_cost
from opweave.providers.gpu.dialect import THREADS
from opweave.providers.gpu.emitter import Emitter, extent_of
from opweave.providers.gpu.indices import likely, power_of_two_within
from opweave.providers.gpu.lowering import Lowering
from opweave.providers.scalars import arithmetic, numbers
from opweave.providers.scalars.registers import Reg

WARP = 32  # Neighbouring threads whose reads are served together if their addresses are adjacent.
TERMS_PER_THREAD = 8
MAX_LONE_TERMS = 1024
ENOUGH_ROWS = 1 << 15


@dataclass(frozen=True)
class Teams:
    nest: Nest
    folds: Sequence[Fold]
    rows: Sequence[Loop]
    sharing: Sequence[Loop]  # Their elements all use the reductions of one row.
    size: int
    are_neighbours: bool  # Else neighbouring threads have neighbouring rows.
    chunk: Variable | None = None  # With it, a team reduces only that part of its row.

    @property
    def threads(self) -> Dim:
        return extent_of(self.rows) * self.size

    @property
    def steps(self) -> Dim:
        return _terms(self.folds[0]) // self.size

    @property
    def can_split(self) -> bool:
        return len(self.folds) == 1 and not self.sharing


def _terms(fold: Fold) -> Dim:
    return dims.product(variable.extent for variable in fold.over)


def plan_teams(nest: Nest, folds: Sequence[Fold]) -> Teams:
    loops = merged_loops(nest.variables, [nest.offset, *indices_in(nest.value)])
    longest = max(folds, key=lambda fold: likely(_terms(fold)))
    terms, reduced_for = likely(_terms(longest)), frozenset().union(*(fold.variables for fold in folds))
    sharing = [loop for loop in loops if loop.variable not in reduced_for]
    sharing = sharing if likely(extent_of(sharing)) <= TERMS_PER_THREAD * terms else []
    rows = [loop for loop in loops if loop not in sharing]
    offsets, count = offsets_in(longest.body), max(likely(extent_of(rows)), 1)
    along_row = vector_cost(fold_loops(longest, WARP)[-1], offsets, WARP)
    are_neighbours = not rows or along_row < vector_cost(rows[-1], offsets, WARP)
    if are_neighbours:
        wanted = WARP if count >= ENOUGH_ROWS and terms <= WARP * MAX_LONE_TERMS else THREADS
    else:
        wanted = min(max(ENOUGH_ROWS // count, terms // MAX_LONE_TERMS), THREADS // min(count, WARP // 2))
    size = power_of_two_within(min(wanted, terms // TERMS_PER_THREAD)) if terms >= WARP else 1
    return Teams(nest, folds, rows, sharing, size, are_neighbours)


def write_teams(lowering: Lowering, teams: Teams) -> None:
    nest, size, per_group = teams.nest, teams.size, THREADS // teams.size
    emitter = Emitter(lowering.device, nest.buffer)
    rows = [*([Loop(teams.chunk, teams.chunk.extent)] if teams.chunk else []), *teams.rows]
    f, count = emitter.f, emitter.exact(extent_of(rows))
    team, member = (
        (f.thread // size, f.thread % size) if teams.are_neighbours else (f.thread % per_group, f.thread // per_group)
    )
    row = f.group * per_group + team
    # Threads beyond the last row repeat it, because all must reach the barriers.
    with emitter.scope(emitter.split(rows, f.intrinsic("umin", row, count - 1))):
        for fold in teams.folds:
            f.known[fold] = _reduce(emitter, teams, fold, member)
        with (
            f.when(f.compare("ult", row, count)),
            f.loop(member, emitter.exact(extent_of(teams.sharing)), size) as at,
            emitter.scope(emitter.split(teams.sharing, at)),
        ):
            emitter.store(nest.buffer, nest.offset, nest.value)
    lowering.launch(emitter, dims.ceil_div(extent_of(rows), per_group))


def _reduce(emitter: Emitter, teams: Teams, fold: Fold, member: Reg) -> Reg:
    if teams.size == 1 and not teams.chunk:
        return emitter.value(fold)
    f, loops = emitter.f, merged_loops(fold.over, indices_in(fold.body))
    part, parts = (emitter.index(teams.chunk.dim), teams.chunk.extent) if teams.chunk else (0, 1)
    total = emitter.neutral(fold.function, fold.dtype)
    with (
        f.loop(member + part * teams.size, emitter.exact(extent_of(loops)), emitter.index(parts * teams.size)) as at,
        emitter.scope(emitter.split(loops, at)),
    ):
        emitter.add_term(total, fold)
    if teams.size == 1:
        return total.get()
    totals, gap = (
        f.shared(numbers.memory_type(fold.dtype), THREADS),
        1 if teams.are_neighbours else THREADS // teams.size,
    )
    # Two rounds take fewer barriers than a tree, and each thread has at most 16 totals to combine.
    for spacing, count in (1, first := min(teams.size, 16)), (first, teams.size // first):
        if count > 1:
            totals(f.thread).set(numbers.to_memory(total.get(), fold.dtype))
            f.barrier()
            start = f.thread - (member % (spacing * count)) * gap
            total = emitter.neutral(fold.function, fold.dtype)
            with f.loop(0, count) as at:
                other = numbers.from_memory(totals(start + at * (spacing * gap)).get(), fold.dtype)
                total.set(arithmetic.compute(fold.function, fold.dtype, total.get(), other))
            if teams.size > spacing * count:
                f.barrier()
    return total.get()

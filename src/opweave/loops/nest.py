"""Loop nests, and the choice of which loops to merge and which to vectorise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Variable
from opweave.ir.expr import Apply, Expr, Fold, Load, stride_along, walk
from opweave.ir.prims.elementwise import FUNCTIONS

TYPICAL_OPEN_DIM = 64  # Stands in for an open size when two plans are compared.
MAX_WOVEN = 4  # Elements that lie this close are loaded or stored as whole vectors, and shuffled.

_typical_terms: WeakKeyDictionary[Atom, int] = WeakKeyDictionary()  # Else each layer would go through all before it.


@dataclass(frozen=True)
class Nest:
    """For every value of the variables, store `value` at `offset` in `buffer`."""

    variables: tuple[Variable, ...]
    buffer: object
    offset: Dim
    value: Expr
    is_ordered: bool = False  # Offsets may repeat, so the stores must happen in row-major order.


@dataclass(frozen=True)
class Loop:
    """`variable` runs to `extent`. It also covers the `absorbed` variables, which stay 0."""

    variable: Variable
    extent: Dim
    absorbed: tuple[Variable, ...] = ()


def typical(dim: Dim) -> int:
    return abs(dims.evaluate(dim, dict.fromkeys(dims.symbols_of(dim), TYPICAL_OPEN_DIM), _typical_terms))


def indices_in(value: Expr) -> list[Dim]:
    return [index for part in walk(value) for index in part.indices]


def merged_loops(variables: Sequence[Variable], indices: Sequence[Dim]) -> list[Loop]:
    """Neighbouring loops become one where every index treats them as one."""
    loops: list[Loop] = []
    for variable in variables:
        if loops and all(_continues(index, loops[-1].variable, variable) for index in indices):
            outer = loops.pop()
            loops.append(Loop(variable, outer.extent * variable.extent, (*outer.absorbed, outer.variable)))
        else:
            loops.append(Loop(variable, variable.extent))
    return loops


def _continues(index: Dim, outer: Variable, inner: Variable) -> bool:
    outer_stride, inner_stride = stride_along(index, outer), stride_along(index, inner)
    return outer_stride is not None and inner_stride is not None and outer_stride == inner_stride * inner.extent


def offsets_in(value: Expr) -> list[Dim]:
    return [part.offset for part in walk(value) if isinstance(part, Load)]


def vector_cost(loop: Loop, offsets: Sequence[Dim], lanes: int) -> float:
    """Roughly, memory operations for each element if this loop is the vectorised one."""
    cost = 1.0
    for offset in offsets:
        stride = stride_along(offset, loop.variable)
        cost += lanes if stride is None or not set(dims.bounds(stride)) <= {0, 1} else 1
    return cost / max(min(typical(loop.extent), lanes), 1)


def fold_loops(fold: Fold, lanes: int) -> list[Loop]:
    """The loops of a reduction, with the best one to vectorise last."""
    loops, offsets = merged_loops(fold.over, indices_in(fold.body)), offsets_in(fold.body)
    best = min(reversed(loops), key=lambda loop: vector_cost(loop, offsets, lanes))
    return [*(loop for loop in loops if loop is not best), best]


@dataclass(frozen=True)
class Schedule:
    outer: list[Loop]  # Their iterations are independent units of work.
    inner: list[Loop]  # Run within a unit, after what depends on the outer loops alone. The last is vectorised.
    shares_reduction: bool  # A unit begins with a reduction, so it should not be cut into smaller ones.


def _loops_of(nest: Nest) -> list[Loop]:
    return merged_loops(nest.variables, [nest.offset, *indices_in(nest.value)])


def schedule(nest: Nest, lanes: int) -> Schedule:
    loops = _loops_of(nest)
    if nest.is_ordered:
        is_row = bool(loops) and stride_along(nest.offset, loops[-1].variable) == 1
        return Schedule(loops[:-1], loops[-1:], False) if is_row else Schedule(loops, [], False)
    folds = [part for part in walk(nest.value) if isinstance(part, Fold)]
    reduced_for = frozenset().union(*(fold.variables for fold in folds))
    sharing = [loop for loop in loops if loop.variable not in reduced_for] if folds else []
    offsets = offsets_in(nest.value)
    costs = {loop: vector_cost(loop, [nest.offset, *offsets], lanes) for loop in reversed(sharing or loops)}
    best = min(costs, key=costs.__getitem__, default=None)
    inside_fold = min((vector_cost(fold_loops(fold, lanes)[-1], offsets, lanes) for fold in folds), default=None)
    if best is None or (inside_fold is not None and not sharing and inside_fold + 1 / lanes < costs[best]):
        return Schedule(loops, [], False)
    inner = [*(loop for loop in sharing if loop is not best), best]
    return Schedule([loop for loop in loops if loop not in inner], inner, bool(sharing))


@dataclass(frozen=True)
class Turn:
    """The loops of a transpose: what it reads is adjacent along one, and what it writes along another."""

    outer: list[Loop]
    read: Loop
    written: Loop


def _loops_of_map(nest: Nest) -> list[Loop]:
    """There are none for a nest that reduces, or whose order matters."""
    return [] if nest.is_ordered or any(isinstance(part, Fold) for part in walk(nest.value)) else _loops_of(nest)


def find_turn(nest: Nest, lanes: int) -> Turn | None:
    loops, offsets = _loops_of_map(nest), offsets_in(nest.value)
    long = [loop for loop in loops if typical(loop.extent) >= min(lanes, 8)]
    written = next((loop for loop in long if stride_along(nest.offset, loop.variable) == 1), None)
    read = min(long, key=lambda loop: vector_cost(loop, offsets, lanes), default=None)
    if written is None or read is None or vector_cost(read, offsets, lanes) > vector_cost(written, offsets, lanes) / 2:
        return None
    return Turn([loop for loop in loops if loop not in (read, written)], read, written)


@dataclass(frozen=True)
class Weave:
    """The loops of a nest that writes a few numbers for each place along a long loop, as for an image's colours."""

    outer: list[Loop]
    long: Loop
    short: Loop


def find_weave(nest: Nest, lanes: int) -> Weave | None:
    loops = _loops_of_map(nest)
    if len(loops) < 2 or loops[-1].extent not in range(2, MAX_WOVEN + 1) or typical(loops[-2].extent) < lanes:
        return None
    *outer, long, short = loops
    strides = [stride_along(nest.offset, loop.variable) for loop in (long, short)]
    reads = (stride_along(offset, long.variable) for offset in offsets_in(nest.value))
    is_near = all(isinstance(stride, int) and 0 <= stride <= MAX_WOVEN for stride in reads)
    return Weave(outer, long, short) if is_near and strides == [short.extent, 1] else None


def operation_count(value: Expr) -> Dim:
    """Roughly, instructions for one element."""
    total: Dim = 0
    for part in walk(value):
        if isinstance(part, Fold):
            total += dims.product(variable.extent for variable in part.over) * sum(1 for _ in walk(part.body))
        else:
            total += 16 if is_costly(part) else 1
    return total


def arithmetic_count(value: Expr) -> Dim:
    """How often a function is applied in all, if each is computed once for the loops that it depends on."""

    def times(part: Expr) -> Dim:
        loops = part.variables.union(part.over if isinstance(part, Fold) else ())
        return dims.product(each.extent for each in loops if isinstance(each, Variable))

    return sum(times(part) for part in walk(value) if isinstance(part, Apply | Fold))


def is_costly(value: Expr) -> bool:
    return isinstance(value, Apply) and value.function in FUNCTIONS and FUNCTIONS[value.function].is_costly

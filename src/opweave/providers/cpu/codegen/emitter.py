"""Writes one kernel: evaluates indices and expressions, as vectors along one loop variable."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Symbol, Term, Variable
from opweave.ir.dtypes import FLOAT32, INEXACT, DType
from opweave.ir.expr import (
    Apply,
    DataIndex,
    Expr,
    Fold,
    Guard,
    Literal,
    Load,
    Position,
    is_of_sizes,
    stride_along,
    variables_of,
)
from opweave.ir.prims.reduction import identity
from opweave.loops.nest import MAX_WOVEN, Loop, fold_loops
from opweave.providers.cpu.codegen.builder import Function, Local, Module
from opweave.providers.cpu.codegen.words import exchanged, set_word
from opweave.providers.cpu.machine.program import FAULT_WORDS
from opweave.providers.lowering.faults import Fault
from opweave.providers.scalars import arithmetic, numbers
from opweave.providers.scalars.evaluation import Evaluator
from opweave.providers.scalars.registers import I64, PTR, Number, Reg, Type

TERMS_PER_BLOCK, TERMS_PER_POLL = 512, 1 << 14
MAX_TERM_DEPTH = 2  # Each layer of a network deepens its sizes. The machine has computed those already.
MAX_SUMMANDS = 16  # LLVM would take exponential time to regroup a longer index, so it is not shown the parts.
TO_OPERAND = "to_operand"  # A function of this provider's own: see `Function.to_operands`.


@dataclass(frozen=True)
class _Lanes:
    """Lane n has `variable` n beyond its bound value. Lanes outside `mask` must touch no memory."""

    variable: Symbol | None = None
    width: int = 1
    mask: Reg | None = None


class Emitter(Evaluator):
    """A kernel is `void(arguments, begin, end, scratch)`, and does the units of work from `begin` to `end`.

    Buffers and open dims become arguments when first used. A value is a scalar if it is the same in every lane.
    """

    def __init__(self, module: Module) -> None:
        self.f: Function = Function(module, [PTR, I64, I64, PTR])
        self._block, self.begin, self.end, self.scratch = self.f.parameters
        self.target = module.target
        self.arguments: dict[Any, Reg] = {}
        self.faults: list[Fault] = []
        self._lanes = _Lanes()

    @property
    def _known(self) -> ChainMap[Any, Reg]:
        return self.f.known

    @property
    def mask(self) -> Reg | None:
        return self._lanes.mask

    @contextmanager
    def scope(self, bindings: dict[Any, Any]) -> Iterator[None]:
        """Bind variables and stand-in buffers. What is computed inside is forgotten afterwards."""
        with self.f.scope():
            self._known.update({key: self.f.coerce(item, I64) for key, item in bindings.items()})
            yield

    @contextmanager
    def lanes(self, variable: Symbol, first: Number, width: int, mask: Reg | None = None) -> Iterator[None]:
        outer, self._lanes = self._lanes, _Lanes(variable if width > 1 else None, width, mask)
        with self.scope({variable: first}):
            yield
        self._lanes = outer

    @contextmanager
    def loop(self, loop: Loop) -> Iterator[None]:
        with self.f.loop(0, self.size(loop.extent)) as at, self.scope({loop.variable: at, **zeros(loop)}):
            yield

    def either(self, condition: Dim, if_true: Callable[[], object], if_false: Callable[[], object]) -> None:
        """Only one side is written if the condition is known."""
        if isinstance(condition, int):
            (if_true if condition else if_false)()
        else:
            self.f.branch(self.index(condition).differs(0), if_true, if_false)

    def vector_loop(
        self,
        variable: Symbol,
        start: Number,
        count: Number,
        width: int,
        body: Callable[[], object],
        exact: bool = False,
    ) -> None:
        """`body` is written twice: for whole vectors and, unless `count` is a multiple of `width`, for the rest."""
        f = self.f
        is_exact = exact or width == 1 or (isinstance(count, int) and count % width == 0)
        whole = count if is_exact else count // width * width
        if not isinstance(whole, int) or whole:
            with f.loop(0, whole, width) as at, self.lanes(variable, at + start, width):
                body()
        if not is_exact:
            rest = f.coerce(count - whole, I64)
            with f.when(rest > 0):
                mask = f.first_lanes(rest, width)
                with self.lanes(variable, f.binary("add", start, whole), width, mask):
                    body()

    def width_for(self, extent: Dim, most_vectors: int) -> int:
        """Lanes for a loop. Several vectors at once hide latency, but make a partial one dearer."""
        lanes = self.target.lanes
        if not isinstance(extent, int):
            return lanes * min(most_vectors, 2)
        widths = [lanes * vectors for vectors in (8, 4, 2) if vectors <= most_vectors]
        fitting = [width for width in widths if extent % width == 0 or extent >= 8 * width]
        return fitting[0] if fitting and extent else min(lanes, 1 << max(extent - 1, 0).bit_length())

    def pointer(self, buffer: Any) -> Reg:
        return self._known.get(buffer) or self._argument(buffer, PTR)

    def _argument(self, key: Any, value_type: Type) -> Reg:
        if key not in self.arguments:
            with self.f.at_entry():
                self.arguments[key] = self.f.load(value_type, self._block.at(FAULT_WORDS + len(self.arguments), I64))
        return self.arguments[key]

    def fail_if(self, is_wrong: Reg, fault: Fault, found: Number = 0, limit: Number = 0) -> None:
        """Record the fault and leave the kernel."""
        f = self.f
        is_wrong = is_wrong if self.mask is None or is_wrong.type.lanes == 1 else is_wrong & self.mask
        self.faults.append(fault)
        with f.when(f.any_lane(is_wrong)):
            witness = f.across_lanes(f.select(is_wrong, found, -(2**63)), f.maximum)
            with f.when(exchanged(self._block, 0, len(self.faults))):  # Of several threads, the first reports.
                set_word(self._block, 1, witness)
                set_word(self._block, 2, limit)
            f.leave()

    def leave_if_cancelled(self) -> None:
        with self.f.when(self.f.emit(I64, f"load atomic i64, {self._block} monotonic, align 8").differs(0)):
            self.f.leave()

    def size(self, dim: Dim) -> Any:
        """Like `index`, but a constant stays a Python int."""
        return dim if isinstance(dim, int) else self.index(dim)

    def index(self, dim: Dim, *, first_lane: bool = False) -> Reg:
        """With `first_lane`, `dim` must be affine in the vector variable."""
        if isinstance(dim, int):
            return self.f.constant(dim, I64)
        key = (dim, first_lane and self._varies(dim))
        if key not in self._known:
            parts = []
            # The newest atoms are the innermost loops'. Adding them last lets the rest be hoisted.
            for monomial, coefficient in sorted(dim.terms.items(), key=lambda term: [a.serial for a in term[0][::-1]]):
                part = self.f.constant(coefficient, I64)
                for atom in monomial:
                    part = self._atom(atom, first_lane) * part
                parts.append(part)
            total = parts[0]
            for part in parts[1:]:
                total = (self.f.emit(total.type, f"freeze {total}") if len(parts) > MAX_SUMMANDS else total) + part
            self._known[key] = total
        return self._known[key]

    def _varies(self, dim: Dim) -> bool:
        return self._lanes.variable in variables_of(dim)

    def _atom(self, atom: Atom, first_lane: bool) -> Reg:
        if atom is self._lanes.variable and not first_lane:
            return self._known[atom] + self.f.lane_numbers(Type("i64", self._lanes.width))
        if atom not in self._known:
            if isinstance(atom, Term):
                if (
                    atom.depth > MAX_TERM_DEPTH
                    and is_of_sizes(atom)
                    and not any(x in self._known for x in atom.symbols)
                ):
                    return self._argument(atom, I64)
                self._known[atom] = self._term(atom)
            elif isinstance(atom, DataIndex):
                self._known[atom] = self._checked_index(atom)
            else:
                assert not isinstance(atom, Variable), "a loop variable is used outside its loop"
                return self._argument(atom, I64)
        return self._known[atom]

    def _term(self, term: Term) -> Reg:
        a, b = self.index(term.left), self.index(term.right)
        if term.function == "floor_div" and dims.never_negative(term.left) and dims.never_negative(term.right):
            return a // (b if dims.never_negative(term.right - 1) else self.f.maximum(b, 1))
        return arithmetic.combine_dims(term.function, a, b)

    def _checked_index(self, index: DataIndex) -> Reg:
        raw, size = self.value(index.source), self.index(index.size)
        wrapped = self.f.select(raw < 0, raw + size, raw)
        self.fail_if(self.f.compare("uge", wrapped, size), Fault("index", index.origins), raw, size)
        return wrapped

    def within(self, margins: Sequence[Dim]) -> Reg:
        """Whether no margin is negative."""
        combined = self.f.constant(0, I64)
        for margin in margins:
            combined = combined if dims.never_negative(margin) else combined | self.index(margin)
        return combined >= 0

    def hoist(self, value: Expr, without: set[Variable]) -> None:
        """Compute now all that does not depend on the loops still to be opened."""
        seen, pending = set(), [value]
        while pending:
            part = pending.pop()
            if part in seen:
                continue
            seen.add(part)
            if without.isdisjoint(part.variables):
                self.value(part)
            elif not isinstance(part, Guard | Fold):  # Their insides may be unsafe to compute out here.
                pending += part.children

    def vector(self, expr: Expr) -> Reg:
        return self.f.coerce(self.value(expr), Type("", self._lanes.width))

    def in_memory(self, expr: Expr) -> Reg:
        if isinstance(expr, Apply) and expr.function == TO_OPERAND:
            return self.f.to_operands(self.value(expr.operands[0]))
        return super().in_memory(expr)

    def _apply(self, expr: Apply) -> Reg:
        if expr.function == TO_OPERAND:
            return numbers.from_memory(self.in_memory(expr), expr.dtype)
        if expr.function == "divide" and expr.dtype == FLOAT32 and isinstance(divisor := expr.operands[1], Literal):
            fraction, exponent = math.frexp(divisor.value)
            if fraction == 0.5 and abs(exponent) < 100:  # The reciprocal of a power of two is exact.
                return self.value(expr.operands[0]) * (1 / divisor.value)
        return super()._apply(expr)

    def _position(self, position: Position) -> Reg:
        return self.index(position.index)

    def _stride(self, offset: Dim) -> Dim | None:
        return 0 if self._lanes.variable is None else stride_along(offset, self._lanes.variable)

    def _address(self, buffer: Any, offset: Dim, dtype: DType) -> Reg:
        """One address if the lanes are together or adjacent in memory, else one for each lane."""
        return self.pointer(buffer).at(
            self.index(offset, first_lane=self._stride(offset) == 1), numbers.memory_type(dtype)
        )

    def _load(self, load: Load) -> Reg:
        f, stride = self.f, self._stride(load.offset)
        scalar, vector = numbers.memory_type(load.dtype), numbers.memory_type(load.dtype, self._lanes.width)
        if stride == 0:
            return f.load(scalar, self._address(load.buffer, load.offset, load.dtype))
        if isinstance(stride, int) and 1 < stride <= min(MAX_WOVEN, vector.lanes // 2):
            first = self.pointer(load.buffer).at(self.index(load.offset, first_lane=True), scalar)
            return f.load_spaced(vector, first, stride, self.mask)
        if not isinstance(stride, dims.SymDim) or dims.bounds(stride) != (0, 1):
            return f.load(vector, self._address(load.buffer, load.offset, load.dtype), self.mask)
        # Whether an open dim broadcasts is known only now.
        address, result = (
            self.pointer(load.buffer).at(self.index(load.offset, first_lane=True), scalar),
            f.variable(0, vector),
        )
        f.branch(
            self.index(stride).equals(1),
            lambda: result.set(f.load(vector, address, self.mask)),
            lambda: result.set(f.load(scalar, address)),
        )
        return result.get()

    def store(self, buffer: Any, offset: Dim, value: Expr) -> None:
        stored = self.f.coerce(self.in_memory(value), Type("", self._lanes.width))
        self.f.store(stored, self._address(buffer, offset, value.dtype), self.mask)

    def _guard(self, guard: Guard) -> Reg:
        f, outer = self.f, self._lanes
        width = outer.width if outer.variable in guard.variables else 1
        outside = f.coerce(self.value(guard.outside), Type("", width))
        result = f.variable(outside)
        varying = [margin for margin in guard.margins if self._varies(margin)]
        with f.when(self.within([margin for margin in guard.margins if margin not in varying])):
            if not varying:
                result.set(self.value(guard.inside))
            else:
                mask = self.within(varying) if outer.mask is None else self.within(varying) & outer.mask
                with f.when(f.any_lane(mask)):
                    self._lanes = replace(outer, mask=mask)
                    result.set(f.select(mask, self.value(guard.inside), outside))
                    self._lanes = outer
        return result.get()

    def _fold(self, fold: Fold) -> Reg:
        """Across the lanes of the enclosing loop if it depends on that, else across lanes of its own."""
        self._hoist_folds(fold)
        is_varying = self._lanes.variable in fold.variables
        first, *inner = fold_loops(fold, self.target.lanes)
        has_terms = dims.product(dims.less(0, each.extent) for each in inner)  # Else the first may have any length.
        loops = [replace(first, extent=first.extent * has_terms), *inner]
        width = self._lanes.width if is_varying else self.width_for(loops[-1].extent, 4)
        total = _FoldWriter(self, fold, width, has_own_lanes=not is_varying).over(loops)
        return (
            total if is_varying else self.f.across_lanes(total, partial(arithmetic.compute, fold.function, fold.dtype))
        )

    def _hoist_folds(self, outer: Fold) -> None:
        """A variance needs the mean, which must not be computed again for each element."""
        seen, pending = set(), [outer.body]
        while pending:
            if (part := pending.pop()) not in seen and not isinstance(part, Guard):
                seen.add(part)
                if not isinstance(part, Fold):
                    pending += part.children
                elif part.variables.isdisjoint(outer.over):
                    self.value(part)


@dataclass(frozen=True)
class _FoldWriter:
    """Each loop, and each block of a long one, has a total of its own, so that a sum's error grows slowly."""

    emitter: Emitter
    fold: Fold
    width: int
    has_own_lanes: bool

    def over(self, loops: Sequence[Loop]) -> Reg:
        emitter, loop, total = self.emitter, loops[0], self._start()
        f, extent = emitter.f, emitter.size(loop.extent)
        step = self.width if self.has_own_lanes and len(loops) == 1 else 1

        def run(start: Number, count: Number, into: Local) -> None:
            if dims.bounds(dims.product(each.extent for each in loops))[1] > TERMS_PER_POLL:
                emitter.leave_if_cancelled()
            if len(loops) == 1 and self.has_own_lanes:
                is_exact = isinstance(extent, int) and extent % step == 0
                emitter.vector_loop(loop.variable, start, count, step, lambda: self._add_term(into), is_exact)
                return
            with f.loop(0, count) as at, emitter.scope({loop.variable: at + start}):
                if len(loops) == 1:
                    self._add_term(into)
                else:
                    into.set(self._combined(into.get(), self.over(loops[1:])))

        with emitter.scope(zeros(loop)):
            rounds = self.fold.function == "add" and self.fold.dtype in INEXACT
            if dims.bounds(loop.extent)[1] <= (block := (TERMS_PER_BLOCK if rounds else TERMS_PER_POLL) * step):
                run(0, extent, total)
            else:
                with f.loop(0, extent, block) as start:
                    run(start, f.minimum(extent - start, block), part := self._start())
                    total.set(self._combined(total.get(), part.get()))
        return total.get()

    def _start(self) -> Local:
        f, dtype = self.emitter.f, self.fold.dtype
        return f.variable(numbers.constant(f, identity(self.fold.function, dtype), dtype, self.width))

    def _combined(self, a: Reg, b: Reg) -> Reg:
        return arithmetic.compute(self.fold.function, self.fold.dtype, a, b)

    def _add_term(self, total: Local) -> None:
        emitter, body, before = self.emitter, self.fold.body, total.get()
        is_product = isinstance(body, Apply) and body.function == "multiply"
        if self.fold.function == "add" and is_product and before.type.is_float:
            after = emitter.f.fma(emitter.value(body.children[0]), emitter.value(body.children[1]), before)
        else:
            after = self._combined(before, emitter.vector(body))
        total.set(emitter.f.select(emitter.mask, after, before) if self.has_own_lanes and emitter.mask else after)


def zeros(*loops: Loop) -> dict[Any, int]:
    return {variable: 0 for loop in loops for variable in loop.absorbed}

"""Evaluates indices and expressions for one thread of a GPU kernel."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Term, Variable
from opweave.ir.dtypes import COMPLEX, INT32, Array, DType
from opweave.ir.expr import Apply, DataIndex, Expr, Fold, Guard, Load, Position, data_indices
from opweave.ir.prims.reduction import identity
from opweave.loops.nest import Loop, indices_in, merged_loops
from opweave.providers.gpu.device import Device
from opweave.providers.gpu.dialect import FAULT_WORD, HEADER_WORDS, THREADS, ZERO_WORD, Outline
from opweave.providers.gpu.indices import by_thread, is_narrow
from opweave.providers.gpu.writer import Place
from opweave.providers.lowering.faults import Fault
from opweave.providers.lowering.tape import Buffer, Temporary
from opweave.providers.scalars import arithmetic, numbers
from opweave.providers.scalars.evaluation import Evaluator
from opweave.providers.scalars.registers import I32, I64, Number, Reg

_SPILL_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Constants(Buffer):
    held: list[Array]
    is_packed: bool  # Its narrow elements are not widened.

    def take(self) -> Array:
        """Once, so that the tape does not keep the host's copy."""
        return self.held.pop()


def loops_of(*variables: Variable) -> list[Loop]:
    return [Loop(variable, variable.extent) for variable in variables]


def extent_of(loops: Sequence[Loop]) -> Dim:
    return dims.product(loop.extent for loop in loops)


class Emitter(Evaluator):
    """Buffers and open dims become arguments when first used. A thread that finds a fault notes it and carries on."""

    def __init__(self, device: Device, *written: Any) -> None:
        self.device, self.f = device, device.writer()
        self.buffers = list(written)
        self.spill, self.spilled = Temporary(0), dict[Buffer, Dim]()  # Those for which no binding was left.
        self.spill_bytes: Dim = 0
        self.numbers: dict[Dim, int] = {}
        self.faults: list[Fault] = []
        self.must_be_narrow: dict[Dim, None] = {}
        self._written = len(written)

    def outline(self) -> Outline:
        f = self.f
        if self.device.cuts_loops_short and f.has_loops:
            # Once such a driver has ended one loop early, it runs every later one just once.
            turns = f.variable(0)
            with f.loop(0, f.uniform(I32, f.dialect.word(ZERO_WORD)) + 2):
                turns.set(turns.get() + 1)
            self.fail_if(turns.get().differs(2), Fault("loop", ()))
        words = HEADER_WORDS + len(self.numbers)
        return Outline(f.statements, len(self.buffers), self._written, words, f.shared_arrays, bool(self.faults))

    def number(self, dim: Dim) -> Reg:
        """The low 32 bits of a dim that is the same in every thread."""
        if isinstance(dim, int):
            return self.f.constant(dim, I32)
        return self.f.uniform(I32, self.f.dialect.word(HEADER_WORDS + self.numbers.setdefault(dim, len(self.numbers))))

    def index(self, dim: Dim) -> Reg:
        """Its low 32 bits, which are enough for an offset."""
        if dim not in self.f.known:
            terms = (self._product(self.number(factor), atoms) for atoms, factor in by_thread(dim).items())
            self.f.known[dim] = functools.reduce(operator.add, terms)
        return self.f.known[dim]

    def exact(self, dim: Dim) -> Reg:
        """For what is compared or divided. A run in which it needs more than 32 bits is refused."""
        if not is_narrow(dim):
            self.must_be_narrow[dim] = None
        return self.index(dim)

    def _product(self, total: Reg, atoms: Sequence[Atom]) -> Reg:
        for atom in atoms:
            total = self._atom(atom).convert("sext", total.type.element) * total
        return total

    def _atom(self, atom: Atom) -> Reg:
        if atom not in self.f.known:
            assert isinstance(atom, Term | DataIndex), "a loop variable is used outside its loop"
            self.f.known[atom] = self._term(atom) if isinstance(atom, Term) else self._checked_index(atom)
        return self.f.known[atom]

    def _term(self, term: Term) -> Reg:
        a, b = self.exact(term.left), self.exact(term.right)
        if term.function == "floor_div" and dims.never_negative(term.left) and dims.never_negative(term.right):
            return a // (b if dims.never_negative(term.right - 1) else self.f.maximum(b, 1))
        return arithmetic.combine_dims(term.function, a, b)

    def _checked_index(self, index: DataIndex) -> Reg:
        f, source, size = self.f, index.source, self.exact(index.size)
        is_widened = isinstance(source, Apply) and source.function == "cast" and source.operands[0].dtype == INT32
        raw = self.value(source.children[0] if is_widened else source)
        wrapped = f.select(raw < 0, raw + size.convert("zext", raw.type.element), raw)
        f.known["is_valid", index] = is_valid = f.compare("ult", wrapped, size.convert("zext", raw.type.element))
        self.fail_if(~is_valid, Fault("index", index.origins), raw, size)
        return f.select(is_valid, wrapped.convert("trunc", "i32"), 0)

    def fail_if(self, is_wrong: Reg, fault: Fault, found: Number = 0, limit: Number = 0) -> None:
        f = self.f
        self.faults.append(fault)
        with f.when(is_wrong):
            words = (
                f.uniform(I32, f.dialect.word(FAULT_WORD)) + len(self.faults),
                f.coerce(limit, I32),
                *f.halves(found),
            )
            f.write(f"fail({', '.join(word.name for word in words)});")

    def split(self, loops: Sequence[Loop], flat: Reg) -> dict[Any, Reg]:
        """The value of each loop's variable at the flat position."""
        values = {variable: self.number(0) for loop in loops for variable in loop.absorbed}
        for loop in reversed(loops[1:]):
            outer = flat // self.exact(dims.maximum(loop.extent, 1))
            values[loop.variable], flat = flat - outer * self.index(loop.extent), outer
        return values | {loop.variable: flat for loop in loops[:1]}

    def place(self, loops: Sequence[Loop], flat: Reg) -> tuple[Reg, dict[Any, Reg]]:
        """Whether the loops reach so far, and their variables there."""
        return self.f.compare("ult", flat, self.exact(extent_of(loops))), self.split(loops, flat)

    @contextmanager
    def scope(self, values: dict[Any, Reg]) -> Iterator[None]:
        """Bind variables, or stand in for expressions. What is computed inside is forgotten afterwards."""
        with self.f.scope():
            self.f.known.update(values)
            yield

    @contextmanager
    def each(self, loops: Sequence[Loop]) -> Iterator[None]:
        """Give each iteration of the loops a thread. The launch needs `groups_for` their extent."""
        flat = self.f.group * THREADS + self.f.thread
        with (
            self.f.when(self.f.compare("ult", flat, self.exact(extent_of(loops)))),
            self.scope(self.split(loops, flat)),
        ):
            yield

    @contextmanager
    def in_turn(self, loops: Sequence[Loop]) -> Iterator[None]:
        if not loops:
            yield
            return
        count = self.exact(loops[0].extent * dims.less(0, extent_of(loops[1:])))  # Empty steps take time too.
        with self.f.loop(0, count) as at, self.scope(self.split(loops[:1], at)), self.in_turn(loops[1:]):
            yield

    def within(self, margins: Sequence[Dim]) -> Reg:
        """Whether no margin is negative."""
        doubtful = (self.exact(margin) for margin in margins if not dims.never_negative(margin))
        return functools.reduce(operator.or_, doubtful, self.number(0)) >= 0

    def _position(self, position: Position) -> Reg:
        if is_narrow(position.index):
            return self.index(position.index).convert("sext", "i64")
        total = self.f.constant(0, I64)
        for atoms, factor in by_thread(position.index).items():
            low, high = (self.number(part).convert("zext", "i64") for part in (factor, factor // 2**32))
            total += self._product(self.f.constant(factor, I64) if isinstance(factor, int) else low | high << 32, atoms)
        return total

    def address(self, buffer: Any, offset: Dim, item_bytes: int) -> tuple[str, str]:
        if buffer not in self.buffers and len(self.buffers) >= self.device.max_buffers - 1:
            if buffer not in self.spilled:
                self.spilled[buffer] = self.spill_bytes
                self.spill_bytes += dims.ceil_div(buffer.size, _SPILL_ALIGNMENT) * _SPILL_ALIGNMENT
            buffer, offset = self.spill, offset + self.spilled[buffer] // item_bytes
        if buffer not in self.buffers:
            self.buffers.append(buffer)
        at = self.index(offset)
        # A negative offset is never reached, but WGSL refuses it.
        is_negative = at.number is not None and at.number * item_bytes >= self.device.max_bytes
        return f"b{self.buffers.index(buffer)}", (self.number(0) if is_negative else at).name

    @contextmanager
    def _if_valid(self, offset: Dim) -> Iterator[None]:
        """A wrong index is made 0, but an empty axis lacks even that."""
        doubtful = [each for each in data_indices(offset) if not dims.never_negative(each.size - 1)]
        if not doubtful:
            yield
            return
        with self.f.when(functools.reduce(operator.and_, (self.f.known["is_valid", each] for each in doubtful))):
            yield

    def _load(self, load: Load) -> Reg:
        f, stored = self.f, numbers.memory_type(load.dtype)
        is_packed = isinstance(load.buffer, Constants) and load.buffer.is_packed
        item_bytes = load.dtype.itemsize if is_packed else f.dialect.item_bytes(load.dtype)
        text = f.dialect.load(*self.address(load.buffer, load.offset, item_bytes), stored.element, is_packed=is_packed)
        if not data_indices(load.offset):
            return f.emit(stored, text)
        result = f.variable(0, stored)
        with self._if_valid(load.offset):
            result.set(f.emit(stored, text))
        return result.get()

    def store(self, buffer: Any, offset: Dim, value: Expr) -> None:
        stored = self.in_memory(value)
        address = self.address(buffer, offset, self.f.dialect.item_bytes(value.dtype))
        with self._if_valid(offset):
            self.f.write(self.f.dialect.store(*address, stored.type.element, stored.name))

    def put(self, buffer: Any, offset: Dim, value: Reg, dtype: DType) -> None:
        """Store a register."""
        self.store(buffer, offset, self.held(value, dtype))

    def held(self, value: Reg, dtype: DType) -> Expr:
        """A register as an expression."""
        self.f.known[expr := Expr(dtype)] = value
        return expr

    def at(self, value: Reg, extent: Dim) -> Dim:
        """A register, which must be below `extent`, as an index."""
        self.f.known[variable := Variable(extent)] = value
        return variable.dim

    def _guard(self, guard: Guard) -> Reg:
        result = self.f.variable(self.value(guard.outside))
        with self.f.when(self.within(guard.margins)):
            result.set(self.value(guard.inside))
        return result.get()

    def _fold(self, fold: Fold) -> Reg:
        total = self.neutral(fold.function, fold.dtype)
        with self.in_turn(merged_loops(fold.over, indices_in(fold.body))):
            self.add_term(total, fold)
        return total.get()

    def neutral(self, function: str, dtype: DType) -> Place:
        return self.f.variable(numbers.constant(self.f, identity(function, dtype), dtype))

    def add_term(self, total: Place, fold: Fold) -> None:
        if factors := factors_of(fold):
            self.f.accumulate(total, *map(self.value, factors))
        else:
            total.set(arithmetic.compute(fold.function, fold.dtype, total.get(), self.value(fold.body)))


def factors_of(fold: Fold) -> tuple[Expr, ...]:
    """Both of them, if it sums products of reals."""
    body = fold.body
    is_product = fold.function == "add" and isinstance(body, Apply) and body.function == "multiply"
    return body.children if is_product and fold.dtype not in COMPLEX else ()


def groups_for(threads: Dim) -> Dim:
    return dims.ceil_div(threads, THREADS)

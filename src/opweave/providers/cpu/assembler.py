"""From a tape to a program for the machine."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.errors import OutOfMemoryError
from opweave.ir import dims
from opweave.ir.dims import Atom, Dim, Symbol, SymDim, Term
from opweave.ir.dtypes import INT64, Array
from opweave.ir.origins import Origins, located
from opweave.ir.primitive import mentioned_symbols
from opweave.ir.types import TensorType
from opweave.limits import excess, memory_excess
from opweave.providers.cpu import jit
from opweave.providers.cpu.codegen.builder import Module
from opweave.providers.cpu.machine.instructions import machine_image
from opweave.providers.cpu.machine.program import FAULT_WORDS, Header, LaunchNote, Op, Program, Result
from opweave.providers.lowering import tape
from opweave.providers.lowering.arena_plan import plan_arena
from opweave.providers.lowering.faults import Fault
from opweave.providers.lowering.tape import Buffer, Fed, Step, Temporary, Weights
from opweave.providers.memory import aligned, allocate_lasting

_DATA_POINTER_OFFSET = object.__basicsize__  # In NumPy's C interface, an array's address follows the object header.


def assemble(
    module: Module,
    steps: Sequence[Step],
    inputs: Sequence[Fed],
    results: Sequence[tuple[Temporary, TensorType]],
    exports: Sequence[Symbol],
) -> Program:
    plan = plan_arena(steps, [buffer for buffer, _ in results])
    out = _Assembler(plan.moves)
    slots = [out.new_registers(2) for _ in range(plan.count)]
    out.addresses.update((buffer, slots[slot]) for buffer, slot in plan.slots.items())
    identities = [out.new_registers() for _ in inputs]
    for buffer, identity in zip(inputs, identities):
        out.addresses[buffer] = out.compute(Op.LOAD_WORD, identity, _DATA_POINTER_OFFSET)
    out.block(steps, is_scope=False)
    finished = [Result(each.dtype, out.addresses[buffer], tuple(map(out.dim, each.shape))) for buffer, each in results]
    end = out.write(Op.END)
    for position, listed in out.launches:
        out.code[position + 2] = len(out.code)
        out.code += listed
    argument_block = out.new_registers(FAULT_WORDS + max((len(listed) for _, listed in out.launches), default=0))
    constants, offsets = _packed([buffer for buffer in out.addresses if isinstance(buffer, Weights)])
    return Program(
        machine=machine_image(),
        images=jit.compile_objects(module.text(), module.target) if out.kernels else (),
        code=np.array(out.code, INT64),
        end=end,
        registers=np.array(out.registers, INT64),
        constants=constants,
        kernel_addresses=tuple((register, name) for name, register in out.kernels.items()),
        constant_addresses=tuple((out.addresses[buffer], offset) for buffer, offset in offsets.items()),
        inputs=tuple(identities),
        argument_block=argument_block,
        symbols=tuple(out.symbols.items()),
        imports=tuple((symbol, register) for symbol, register in out.symbols.items() if symbol not in out.assigned),
        exports=tuple((symbol, out.symbols[symbol]) for symbol in exports),
        slots=tuple(slots),
        results=tuple(finished),
        faults=tuple(out.faults.items()),
        launches=tuple(out.notes.items()),
    )


def _packed(buffers: Sequence[Weights]) -> tuple[Array, dict[Weights, int]]:
    """In order of first use, so that prefetching past the end of one reaches the next."""
    sizes = [dims.evaluate(buffer.size, {}) for buffer in buffers]
    offsets = [0, *np.cumsum([aligned(size) for size in sizes]).tolist()]
    if cause := excess(max(sizes, default=0)) or memory_excess(offsets[-1]):
        raise OutOfMemoryError(cause)
    try:
        constants = allocate_lasting(offsets[-1])
        for buffer, offset, size in zip(buffers, offsets, sizes):
            buffer.fill(constants[offset : offset + size])
    except MemoryError:
        raise OutOfMemoryError(f"the weights need {offsets[-1]:,} bytes, which could not be had.") from None
    return constants, dict(zip(buffers, offsets))


class _Assembler:
    def __init__(self, moves: set[tape.Transfer]) -> None:
        self.code: list[int] = []
        self.registers = [0] * len(Header)
        self.addresses: dict[Buffer, int] = {}
        self.symbols: dict[Symbol, int] = {tape.THREADS: int(Header.THREADS)}
        self.assigned: set[Symbol] = {tape.THREADS}
        self.kernels: dict[str, int] = {}
        self.launches: list[tuple[int, list[int]]] = []
        self.faults: dict[int, tuple[Fault, ...]] = {}
        self.notes: dict[int, LaunchNote] = {}
        self._moves = moves
        self._numbers: dict[int, int] = {}
        self._computed: ChainMap[Any, int] = ChainMap()
        self._dependents: dict[Symbol, list[tuple[Any, Any]]] = defaultdict(list)
        self._origins: Origins = ()

    def new_registers(self, count: int = 1, value: int = 0) -> int:
        self.registers += [value] * count
        return len(self.registers) - count

    def write(self, op: Op, a: int = 0, b: int = 0, c: int = 0, faults: tuple[Fault, ...] = ()) -> int:
        position = len(self.code)
        if faults or op in (Op.ADD, Op.MULTIPLY, Op.RESERVE, Op.EXTEND):
            self.faults[position] = faults or (Fault("memory", self._origins),)
        self.code += [int(op), a, b, c]
        return position

    def compute(self, op: Op, b: int, c: int) -> int:
        self.write(op, result := self.new_registers(), b, c)
        return result

    def dim(self, dim: Dim) -> int:
        """A register that holds the dim from here on."""
        if isinstance(dim, int):
            if abs(dim) >= 2**63:
                raise OutOfMemoryError(located(self._origins, "a tensor would have more than 2**63 bytes."))
            if dim not in self._numbers:
                self._numbers[dim] = self.new_registers(value=dim)
            return self._numbers[dim]
        if dim not in self._computed:
            total = None
            for monomial, coefficient in dims.ordered_terms(dim):
                factors = [*map(self._atom, monomial), *([self.dim(coefficient)] * (coefficient != 1 or not monomial))]
                term = factors[0]
                for factor in factors[1:]:
                    term = self.compute(Op.MULTIPLY, term, factor)
                total = term if total is None else self.compute(Op.ADD, total, term)
            assert total is not None
            self._remember(dim, total)
        return self._computed[dim]

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Symbol):
            if atom not in self.symbols:
                self.symbols[atom] = self.new_registers()
            return self.symbols[atom]
        assert isinstance(atom, Term)
        for term in dims.missing_terms(atom, self._computed):
            self._remember(term, self.compute(Op[term.function.upper()], self.dim(term.left), self.dim(term.right)))
        return self._computed[atom]

    def _address(self, buffer: Buffer) -> int:
        if buffer not in self.addresses:
            assert isinstance(buffer, Weights)
            self.addresses[buffer] = self.new_registers()
        return self.addresses[buffer]

    def _assign(self, symbol: Symbol, op: Op, b: int, c: int) -> None:
        self.assigned.add(symbol)
        self._forget(symbol)
        self.write(op, self._atom(symbol), b, c)

    def _remember(self, key: SymDim | Term, register: int) -> None:
        self._computed[key] = register
        for symbol in key.symbols:
            self._dependents[symbol].append((self._computed.maps[0], key))

    def _forget(self, symbol: Symbol) -> None:
        """What was computed from it is out of date."""
        for scope, key in self._dependents.pop(symbol, ()):
            scope.pop(key, None)

    def block(self, steps: Sequence[Step], *, is_scope: bool = True) -> None:
        self._computed = self._computed.new_child() if is_scope else self._computed
        for step in steps:
            self._origins = getattr(step, "origins", self._origins)
            self._step(step)
        self._computed = self._computed.parents if is_scope else self._computed

    def _step(self, step: Step) -> None:
        match step:
            case tape.Allocate(buffer):
                self.write(Op.RESERVE, self._address(buffer), self.dim(buffer.size))
            case tape.Launch():
                self._launch(step)
            case tape.Transfer(source, target) if step in self._moves:
                self.write(Op.SWAP, self._address(source), self._address(target))
            case tape.Transfer(source, target, size):
                self.write(Op.RESERVE, self._address(target), self.dim(size))
                self.write(Op.COPY, self._address(target), self._address(source), self.dim(size))
            case tape.Extend(target, size):
                self.write(Op.EXTEND, self._address(target), self.dim(size))
            case tape.AppendRow(source, target, row, size):
                self.write(Op.EXTEND, self._address(target), self.dim((row + 1) * size))
                end = self.compute(Op.ADD, self._address(target), self.dim(row * size))
                self.write(Op.COPY, end, self._address(source), self.dim(size))
            case tape.Assign(symbols, values):
                copies = [self.compute(Op.ADD, self.dim(value), self.dim(0)) for value in values]
                for symbol, copy in zip(symbols, copies):
                    self._assign(symbol, Op.ADD, copy, self.dim(0))
            case tape.ReadDims(source, symbols):
                for at, symbol in enumerate(symbols):
                    word = self.compute(Op.LOAD_WORD, self._address(source), 8 * at)
                    capped = self.compute(Op.MIN, word, self.dim(dims.MAX_MAGNITUDE))
                    self._assign(symbol, Op.MAX, capped, self.dim(-dims.MAX_MAGNITUDE))
            case tape.WriteDim(target, value):
                self.write(Op.STORE_WORD, self._address(target), self.dim(value))
            case tape.Require(requirement, origins):
                for symbol in mentioned_symbols(requirement):
                    self._atom(symbol)  # The message needs it.
                fault = Fault("requirement", origins, requirement)
                self.write(Op.CHECK, self.dim(requirement.condition), faults=(fault,))
            case tape.Branch(condition, if_true, if_false):
                skip_true = self.write(Op.JUMP_IF_ZERO, self.compute(Op.LOAD_BYTE, self._address(condition), 0))
                self.block(if_true)
                skip_false = self.write(Op.JUMP_IF_ZERO, self.dim(0))
                self.code[skip_true + 2] = len(self.code)
                self.block(if_false)
                self.code[skip_false + 2] = len(self.code)
            case tape.Repeat(condition, may_continue, body):
                for inner in tape.nested(body):  # The next iteration sees what this one assigns.
                    for symbol in inner.symbols if isinstance(inner, tape.Assign | tape.ReadDims) else ():
                        self._forget(symbol)
                top = len(self.code)
                exits = [self.write(Op.JUMP_IF_ZERO, self.compute(Op.LOAD_BYTE, self._address(condition), 0))]
                self._computed = self._computed.new_child()
                exits.append(self.write(Op.JUMP_IF_ZERO, self.dim(may_continue)))
                self.block(body, is_scope=False)
                self._computed = self._computed.parents
                self.write(Op.JUMP_BACK, 0, top)
                for position in exits:
                    self.code[position + 2] = len(self.code)

    def _launch(self, launch: tape.Launch) -> None:
        if launch.kernel not in self.kernels:
            self.kernels[launch.kernel] = self.new_registers()
        scratch = self.dim(0) if launch.scratch is None else self._address(launch.scratch)
        threads = self.dim(1 if launch.is_ordered else tape.THREADS.dim)
        listed = [threads, self.dim(launch.units), self.dim(launch.unit_cost), scratch, self.dim(launch.scratch_bytes)]
        listed += [self._address(each) if isinstance(each, Buffer) else self._atom(each) for each in launch.arguments]
        position = self.write(Op.LAUNCH, self.kernels[launch.kernel], 0, len(listed), launch.faults)
        self.launches.append((position, listed))
        touched = sum(each.size for each in launch.arguments if isinstance(each, Buffer))
        known = (each if dims.symbols_of(each) <= self.symbols.keys() else 0 for each in (launch.operations, touched))
        self.notes[position] = LaunchNote(launch.kernel.rstrip("0123456789"), launch.origins, *known)

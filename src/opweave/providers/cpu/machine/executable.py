"""Links a program into this process and runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from opweave.errors import InvalidInputError, OpweaveError, OutOfMemoryError
from opweave.ir.dims import Bindings
from opweave.ir.dtypes import Array
from opweave.ir.origins import located
from opweave.limits import check_time, excess
from opweave.providers.cpu.machine.arena import Arena
from opweave.providers.cpu.machine.linking import link
from opweave.providers.cpu.machine.native import native_machine
from opweave.providers.cpu.machine.pool import Pool, shared_pool
from opweave.providers.cpu.machine.program import CYCLES_PER_PAUSE, Header, LaunchWord, Op, Program
from opweave.providers.watching import watched

# Plain ints are quicker to look up.
_POSITION, _THREADS, _FLUSHES = map(int, (Header.POSITION, Header.THREADS, Header.FLUSHES_DENORMALS))
_copy = np.ndarray.copy


class Linked(NamedTuple):
    execute: Any  # The machine's entry point.
    registers: Array  # Their first values.
    idle: list[Arena]
    pool: Pool
    library: Any  # The kernels' code.


@dataclass(frozen=True)
class NativeRegion:
    program: Program

    def __post_init__(self) -> None:
        self._linked  # noqa: B018  Link now, so that threads never race to.

    @cached_property
    def _linked(self) -> Linked:
        program, pool = self.program, shared_pool()
        library = link(program.images, {name for _, name in program.kernel_addresses}) if program.images else None
        registers = program.registers.copy()
        registers[Header.CODE], registers[Header.POOL] = program.code.ctypes.data, pool.address
        registers[Header.ARGUMENT_BLOCK] = program.argument_block
        registers[Header.CYCLES_PER_PAUSE] = CYCLES_PER_PAUSE
        for register, name in program.kernel_addresses:
            registers[register] = library[name]  # type: ignore[index]
        for register, offset in program.constant_addresses:
            registers[register] = program.constants.ctypes.data + offset
        return Linked(native_machine(program.machine).execute, registers, [], pool, library)

    def run(self, inputs: Sequence[Array], bindings: Bindings, threads: int, flush_denormals: bool) -> list[Array]:
        if idle := self._linked.idle:
            try:
                return self._run_in(self._arena_for(bindings, threads, flush_denormals), inputs, bindings)
            except OutOfMemoryError:  # What earlier runs left in the arena counted too.
                idle.clear()
        return self._run_in(self._arena_for(bindings, threads, flush_denormals), inputs, bindings)

    def _run_in(self, arena: Arena, inputs: Sequence[Array], bindings: Bindings) -> list[Array]:
        for register, array in zip(self.program.inputs, inputs):
            arena.registers[register] = id(array)
        return self._finish(arena, self._linked.execute(arena.address), bindings)

    def repeater(
        self, bindings: Bindings, threads: int, flush_denormals: bool
    ) -> Callable[[Sequence[Array]], list[Array]]:
        """`run` for many calls with the same settings. An arena that last served it needs only its inputs."""
        execute, idle, token = self._linked.execute, self._linked.idle, object()
        places, end = tuple(enumerate(self.program.inputs)), self.program.end

        def run(inputs: Sequence[Array]) -> list[Array]:
            try:
                arena = idle.pop()
            except IndexError:
                return self.run(inputs, dict(bindings), threads, flush_denormals)
            if arena.set_for is not token:
                idle.append(arena)
                arena = self._arena_for(bindings, threads, flush_denormals)
                arena.set_for = None if arena.given else token
            registers = arena.registers
            for at, register in places:
                registers[register] = id(inputs[at])
            if (position := execute(arena.address)) != end or (views := arena.known_views()) is None:
                return self._finish(arena, position, {})
            results = list(map(_copy, views))
            idle.append(arena)
            return results

        return run

    def _arena_for(self, bindings: Bindings, threads: int, flush_denormals: bool) -> Arena:
        program = self.program
        try:
            arena = self._linked.idle.pop()
        except IndexError:
            arena = Arena(self._linked.registers, program.slots, program.results)
        if arena.given:
            arena.take_back()
        registers = arena.registers
        registers[_POSITION], registers[_THREADS], registers[_FLUSHES] = 0, threads, flush_denormals
        for symbol, register in program.imports:
            registers[register] = bindings[symbol]
        arena.set_for = None
        return arena

    def _finish(self, arena: Arena, position: int, bindings: Bindings) -> list[Array]:
        """From where the machine first stopped. An arena that sees an error is not used again."""
        program, registers = self.program, arena.registers
        while position != program.end:
            registers[_POSITION] = self._attend(position, arena)
            position = self._resume(arena)
        for symbol, register in program.exports:
            bindings[symbol] = registers[register]
        try:
            results = arena.take_results()
            if arena.has_grown:
                arena.consolidate()
        except (MemoryError, ValueError):  # NumPy refuses a vast shape even if it is empty.
            raise OutOfMemoryError("the model ran, but there is no memory left for its results.") from None
        arena.set_for = None
        self._linked.idle.append(arena)
        return results

    def _resume(self, arena: Arena) -> int:
        """The machine stops before a kernel whose least unit is long, such as the sum of a vast row."""
        code, registers, execute = self.program.code, arena.registers, partial(self._linked.execute, arena.address)
        op, _, listed = code[registers[_POSITION] :][:3].tolist()
        if op == Op.LAUNCH and registers[code[listed + LaunchWord.UNIT_COST]] > CYCLES_PER_PAUSE:
            return watched([execute], cancel=partial(registers.__setitem__, self.program.argument_block, -1))[0]
        return execute()

    def _attend(self, position: int, arena: Arena) -> int:
        """Do what the machine stopped for, and give the word to go on from."""
        op, a, b = self.program.code[position : position + 3].tolist()
        registers = arena.registers
        check_time()
        if op == Op.JUMP_BACK:
            return b
        if op in (Op.RESERVE, Op.EXTEND):
            if cause := excess(registers[b], lambda: self.program.constants.size + arena.size - registers[a + 1]):
                raise self._error(position, arena, cause)
            try:
                arena.grow(a, registers[b], keep=op == Op.EXTEND)
            except (MemoryError, ValueError, OverflowError):
                raise self._error(
                    position, arena, f"a tensor needs {registers[b]:,} bytes, which could not be had."
                ) from None
        elif op == Op.LAUNCH and not registers[self.program.argument_block]:
            if registers[Header.WANTS_WORKERS]:
                registers[_THREADS] = self._linked.pool.wake(registers[_THREADS])
        else:
            raise self._error(position, arena, "a tensor would have more than 2**63 bytes.")
        return position

    def _error(self, position: int, arena: Arena, too_large: str) -> OpweaveError:
        program, registers = self.program, arena.registers
        number, found, limit = registers[program.argument_block : program.argument_block + 3]
        fault = dict(program.faults)[position][number - 1 if program.code[position] == Op.LAUNCH else 0]
        if fault.kind == "memory":
            return OutOfMemoryError(located(fault.origins, too_large))
        if fault.requirement is None:
            return fault.of_data(found, limit)
        message = fault.requirement.explain({symbol: registers[register] for symbol, register in program.symbols})
        return InvalidInputError(located(fault.origins, message))

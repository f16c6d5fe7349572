"""Times each launch of a region, by making the machine stop before every one."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opweave.ir import dims
from opweave.ir.origins import Origins
from opweave.providers.cpu.machine.executable import Linked, NativeRegion
from opweave.providers.cpu.machine.program import INSTRUCTION_WORDS, Header, Op


class TimedLaunch(NamedTuple):
    position: int  # In the program. A launch in a loop is timed in each iteration.
    kernel: str
    origins: Origins
    start: float  # By `time.perf_counter`.
    seconds: float
    operations: int
    bytes: int


@dataclass(frozen=True)
class TimedRegion(NativeRegion):
    """For one thread at a time. A stop takes a few tenths of a microsecond, which the times include."""

    report: Callable[[TimedLaunch], object]

    @cached_property
    def _linked(self) -> Linked:
        execute, registers, idle, pool, library = NativeRegion(self.program)._linked
        program, notes = self.program, dict(self.program.launches)
        code = program.code.copy()
        opcodes = enumerate(program.code[: program.end : INSTRUCTION_WORDS].tolist())
        stops = {at * INSTRUCTION_WORDS: op for at, op in opcodes if op in (Op.LAUNCH, Op.JUMP_BACK)}
        code[list(stops)] = Op.END
        registers[Header.CODE], registers[Header.CYCLES_PER_PAUSE] = code.ctypes.data, 1 << 50

        def step_by_step(address: int) -> int:
            words = np.ctypeslib.as_array(
                (np.ctypeslib.as_ctypes_type(code.dtype) * len(registers)).from_address(address)
            )
            position = int(words[Header.POSITION])
            while True:
                here = words[Header.POSITION] = position
                if stops.get(here) == Op.JUMP_BACK:
                    return here
                code[here] = program.code[here]
                start = time.perf_counter()
                position = execute(address)
                seconds = time.perf_counter() - start
                code[here] = Op.END if here in stops else code[here]
                if position != here and (note := notes.get(here)):
                    sizes = {symbol: int(words[register]) for symbol, register in program.symbols}
                    work = (dims.evaluate(each, sizes) for each in (note.operations, note.bytes))
                    self.report(TimedLaunch(here, note.kernel, note.origins, start, seconds, *work))
                if position == here or position not in stops:
                    words[Header.POSITION] = 0  # As the machine would have left it.
                    return position

        return Linked(step_by_step, registers, idle, pool, (library, code))

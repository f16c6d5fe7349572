"""A compiled region as data: kernels as an object file, and a program for the machine that calls them.

The machine has a file of 64-bit registers, which hold dims and addresses. Nothing here holds an address: those
are put into registers when the program is linked.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from opweave.ir.dims import Dim, Symbol
from opweave.ir.dtypes import Array, DType
from opweave.ir.origins import Origins
from opweave.providers.lowering.faults import Fault

INSTRUCTION_WORDS = 4  # The opcode, then a, b and c, which name registers unless said otherwise.
# A kernel's arguments begin with the number of its fault or 0, the value found and the limit. Fault -1 cancels it.
FAULT_WORDS = 3
# Python gets a turn this often, in which it notices Ctrl-C and a timeout.
BACKWARD_JUMPS_PER_PAUSE, CYCLES_PER_PAUSE = 256, 1 << 28


class Op(enum.IntEnum):
    """The machine stops at an instruction that it cannot finish, and Python deals with it."""

    END = 0
    ADD = enum.auto()  # a = b + c. This and the next stop on overflow.
    MULTIPLY = enum.auto()
    FLOOR_DIV = enum.auto()  # a = f(b, c), for the functions of `dims.FUNCTIONS`.
    MIN = enum.auto()
    MAX = enum.auto()
    LESS = enum.auto()
    EQUAL = enum.auto()
    BROADCAST = enum.auto()
    LOAD_WORD = enum.auto()  # a = the int64 at byte c (a number) of address b.
    LOAD_BYTE = enum.auto()
    STORE_WORD = enum.auto()  # The int64 at address a = b.
    CHECK = enum.auto()  # Stop if a is 0.
    JUMP_IF_ZERO = enum.auto()  # To word b (a number), if a is 0.
    JUMP_BACK = enum.auto()  # To word b (a number).
    RESERVE = enum.auto()  # Stop unless the slot whose address is a, and whose capacity is a + 1, holds b bytes.
    EXTEND = enum.auto()  # The same, but the slot keeps its contents when it grows.
    SWAP = enum.auto()  # The slots a and b.
    COPY = enum.auto()  # c bytes from address b to address a.
    LAUNCH = enum.auto()  # The kernel at address a, with the c (a number) registers that are listed at word b.


class Header(enum.IntEnum):
    """The first registers."""

    POSITION = 0  # The word of the code to start from.
    CODE = enum.auto()
    POOL = enum.auto()
    THREADS = enum.auto()
    ARGUMENT_BLOCK = enum.auto()
    FLUSHES_DENORMALS = enum.auto()
    CYCLES_PER_PAUSE = enum.auto()
    UNITS_DONE = enum.auto()  # Of the launch at which it has paused.
    WANTS_WORKERS = enum.auto()


class LaunchWord(enum.IntEnum):
    """The registers that a launch lists. The kernel's own arguments follow."""

    THREADS = 0
    UNITS = enum.auto()
    UNIT_COST = enum.auto()
    SCRATCH = enum.auto()
    SCRATCH_BYTES = enum.auto()  # For each thread.


@dataclass(frozen=True)
class Result:
    dtype: DType
    slot: int
    shape: tuple[int, ...]  # Registers.


@dataclass(frozen=True)
class LaunchNote:
    """What a profile says of a launch."""

    kernel: str
    origins: Origins
    operations: Dim  # Two for each multiply-add that the graph states, or one for each function of an element.
    bytes: Dim  # Of the buffers that it is given.


@dataclass(frozen=True)
class MachineImage:
    code: bytes  # An object file.
    execute: str  # The names of the instruction loop,
    work: str  # and of a worker's.


@dataclass(frozen=True)
class Program:
    machine: MachineImage
    images: tuple[bytes, ...]  # Object files.
    code: Array
    end: int  # The word of the END instruction.
    registers: Array  # Their first values.
    constants: Array  # Bytes.
    kernel_addresses: tuple[tuple[int, str], ...]  # Each is a register, and the kernel whose address it holds.
    constant_addresses: tuple[tuple[int, int], ...]  # Each is a register, and an offset into `constants`.
    inputs: tuple[int, ...]  # Registers that are given the identity of each input array.
    argument_block: int  # The first of the registers in which a kernel's arguments are gathered.
    symbols: tuple[tuple[Symbol, int], ...]
    imports: tuple[tuple[Symbol, int], ...]
    exports: tuple[tuple[Symbol, int], ...]
    slots: tuple[int, ...]
    results: tuple[Result, ...]
    faults: tuple[tuple[int, tuple[Fault, ...]], ...]  # By the word at which the machine stops.
    launches: tuple[tuple[int, LaunchNote], ...]  # Likewise.

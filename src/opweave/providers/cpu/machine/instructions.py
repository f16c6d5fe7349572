"""The machine's instruction loop, which is compiled once in a process."""

from __future__ import annotations

import functools

from opweave.providers.cpu import jit
from opweave.providers.cpu.codegen.builder import Function, Module
from opweave.providers.cpu.codegen.words import as_pointer, get_word, set_word
from opweave.providers.cpu.machine.float_mode import flushing_bits, get_mode, set_mode
from opweave.providers.cpu.machine.program import (
    BACKWARD_JUMPS_PER_PAUSE,
    FAULT_WORDS,
    INSTRUCTION_WORDS,
    Header,
    LaunchWord,
    MachineImage,
    Op,
)
from opweave.providers.cpu.machine.sharing import add_pool_functions
from opweave.providers.cpu.target import Target, host_targets
from opweave.providers.scalars.arithmetic import combine_dims
from opweave.providers.scalars.registers import I8, I64, PTR, Reg, Type


def _execute(module: Module, launch: str) -> str:
    """Runs until it needs Python, and gives the word at which it stopped."""
    f = Function(module, [PTR], I64)
    [registers] = f.parameters
    header = {word: get_word(registers, int(word)) for word in Header}
    position, jumps = f.variable(header[Header.POSITION]), f.variable(0)
    code, pool, pause = (
        as_pointer(header[Header.CODE]),
        as_pointer(header[Header.POOL]),
        header[Header.CYCLES_PER_PAUSE],
    )
    spent, allowance = f.variable(0), pause * header[Header.THREADS]
    block = registers.at(header[Header.ARGUMENT_BLOCK], I64)

    def get(register: Reg) -> Reg:
        return get_word(registers, register)

    def stop_if(condition: Reg) -> None:
        with f.when(condition):
            f.leave(here)

    def perform(op: Op) -> None:
        match op:
            case Op.END:
                f.leave(here)
            case Op.ADD | Op.MULTIPLY:
                name = f"llvm.{'sadd' if op == Op.ADD else 'smul'}.with.overflow.i64"
                pair = f.external(name, Type("{i64, i1}"), get(b), get(c))
                stop_if(f.emit(Type("i1"), f"extractvalue {pair}, 1"))
                set_word(registers, a, f.emit(I64, f"extractvalue {pair}, 0"))
            case Op.LOAD_WORD:
                set_word(registers, a, get_word(as_pointer(get(b) + c), 0))
            case Op.LOAD_BYTE:
                set_word(registers, a, f.load(I8, as_pointer(get(b))).convert("zext", "i64"))
            case Op.STORE_WORD:
                set_word(as_pointer(get(a)), 0, get(b))
            case Op.CHECK:
                stop_if(get(a).equals(0))
            case Op.JUMP_IF_ZERO:
                position.set(f.select(get(a).equals(0), b, position.get()))
            case Op.JUMP_BACK:
                jumps.set(jumps.get() + 1)
                stop_if(jumps.get() > BACKWARD_JUMPS_PER_PAUSE)
                position.set(b)
            case Op.RESERVE | Op.EXTEND:
                stop_if(get(a + 1) < get(b))
            case Op.SWAP:
                for first, second in ((a, b), (a + 1, b + 1)):
                    values = get(first), get(second)
                    set_word(registers, second, values[0])
                    set_word(registers, first, values[1])
            case Op.COPY:
                f.external("memcpy", PTR, as_pointer(get(a)), as_pointer(get(b)), get(c))
            case Op.LAUNCH:
                set_word(block, 0, 0)
                with f.loop(len(LaunchWord), c) as at:
                    set_word(block, at + (FAULT_WORDS - len(LaunchWord)), get(get_word(code, b + at)))
                threads, units, unit_cost, *scratch = (get(get_word(code, b + word)) for word in map(int, LaunchWord))
                stop_if((spent.get() >= allowance) | ((unit_cost > pause) & here.differs(header[Header.POSITION])))
                first, cost = get_word(registers, int(Header.UNITS_DONE)), f.minimum(unit_cost, 1 << 30)
                count = f.variable(units - first)
                with f.when(f.minimum(count.get(), 1 << 30) * cost > allowance):  # A long launch is done in portions.
                    count.set(f.minimum(count.get(), f.maximum(allowance // cost, threads)))
                wants_workers = f.call(launch, I64, pool, threads, get(a), block, first, count.get(), cost, *scratch)
                set_word(registers, int(Header.WANTS_WORKERS), wants_workers)
                stop_if((wants_workers | get_word(block, 0)).differs(0))
                spent.set(spent.get() + f.minimum(count.get(), 1 << 30) * cost)
                is_done = (first + count.get()).equals(units)
                set_word(registers, int(Header.UNITS_DONE), f.select(is_done, 0, first + count.get()))
                stop_if(~is_done)
            case _:
                set_word(registers, a, combine_dims(op.name.lower(), get(b), get(c)))

    with f.forever():
        here = position.get()
        opcode, a, b, c = (get_word(code, here + at) for at in range(INSTRUCTION_WORDS))
        position.set(here + INSTRUCTION_WORDS)
        labels, following = {op: f.label() for op in Op}, f.label()
        cases = " ".join(f"i64 {int(op)}, label %{label}" for op, label in labels.items())
        f.terminate(f"switch {opcode}, label %{labels[Op.END]} [{cases}]")
        for op, label in labels.items():
            f.begin(label)
            perform(op)
            f.jump(following)
        f.begin(following)
    return module.add(f, "execute")


def _in_float_mode(module: Module, execute: str) -> str:
    """The caller's own mode is put back whenever the machine stops."""
    f = Function(module, [PTR], I64)
    [registers] = f.parameters
    with f.when(get_word(registers, int(Header.FLUSHES_DENORMALS)).equals(0)):
        f.leave(f.call(execute, I64, registers))
    set_mode((before := get_mode(f)) | flushing_bits(f))
    position = f.call(execute, I64, registers)
    set_mode(before)
    f.leave(position)
    return module.add(f, "enter")


def machine_module(target: Target) -> tuple[Module, str, str]:
    """The module, and the names of the instruction loop and the worker loop."""
    module = Module(target)
    launch, work = add_pool_functions(module)
    return module, _in_float_mode(module, _execute(module, launch)), work


@functools.cache
def machine_image() -> MachineImage:
    target = next(iter(host_targets().values()))
    module, execute, work = machine_module(target)
    return MachineImage(jit.compile_object(module.text(), target), execute, work)

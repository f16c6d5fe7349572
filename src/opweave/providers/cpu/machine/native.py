"""The native half of the machine: its instruction loop, and the loop of a worker thread. Compiled once a process."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

from opweave.providers.cpu import jit
from opweave.providers.cpu.codegen.arithmetic import combine_dims
from opweave.providers.cpu.codegen.builder import I8, I32, I64, PTR, Function, Module, Number, Reg, Type
from opweave.providers.cpu.machine.program import (
    BACKWARD_JUMPS_PER_PAUSE,
    FAULT_WORDS,
    INSTRUCTION_WORDS,
    LaunchWord,
    Op,
)
from opweave.providers.cpu.target import Target, host_targets

# The words of the pool. Those that different threads write lie in different cache lines.
BUSY, YIELD_FUNCTION = 0, 8
KERNEL, ARGUMENTS, SCRATCH, SCRATCH_BYTES, UNITS, TASKS = range(16, 22)
FINISHED = 32
# Each thread has a queue: one word holds the job's threads (high half) and the tasks left (low half).
QUEUES, QUEUE_WORDS = 48, 16
LEFT, QUEUE_END, AWAKE = 0, 1, 8

TASKS_PER_THREAD = 8
MIN_SHARED_COST = 12_000  # Cycles of work below which sharing it costs more than it saves.
MIN_WAKING_COST = 200_000  # The same, when the workers have first to be woken.
IDLE_SPINS = 30_000  # About a millisecond; then a worker parks.
SPINS_PER_YIELD = 256


def _word(base: Reg, at: Number) -> Reg:
    return base.function.load(I64, base.at(at, I64))


def _set_word(base: Reg, at: Number, value: Number) -> None:
    base.function.store(base.function.coerce(value, I64), base.at(at, I64))


def _acquire(address: Reg) -> Reg:
    return address.function.emit(I64, f"load atomic i64, {address} acquire, align 8")


def _release(address: Reg, value: Number) -> None:
    address.function.write(f"store atomic {address.function.coerce(value, I64)}, {address} release, align 8")


def _exchanged(address: Reg, expected: Number, new: Number) -> Reg:
    f = address.function
    pair = f.emit(
        Type("{i64, i1}"), f"cmpxchg {address}, {f.coerce(expected, I64)}, {f.coerce(new, I64)} acq_rel acquire"
    )
    return f.emit(Type("i1"), f"extractvalue {pair}, 1")


def _pointer(word: Reg) -> Reg:
    return word.convert("inttoptr", "ptr")


def _queue(pool: Reg, thread: Reg) -> Reg:
    return pool.at(thread * QUEUE_WORDS + QUEUES, I64)


def _spin(pool: Reg, count: Reg) -> None:
    """Wait a moment. Now and then give the core away, in case the awaited thread needs it."""
    f = pool.function
    if f.module.target.is_x86:
        f.external("llvm.x86.sse2.pause", None)
    else:
        f.external("llvm.aarch64.isb", None, f.constant(15, I32))
    give_way = _word(pool, YIELD_FUNCTION)
    with f.when((count % SPINS_PER_YIELD).equals(SPINS_PER_YIELD - 1) & give_way.differs(0)):
        f.call(_pointer(give_way), None)


def _drain(module: Module) -> str:
    """Do the tasks of this thread's queue, then those of the others. Gives how many it did."""
    f = Function(module, [PTR, I64], I64)
    pool, me = f.parameters
    done, threads = f.variable(0), _acquire(_queue(pool, me)) >> 32
    with f.loop(0, threads) as step:
        queue = _queue(pool, (me + step) % threads)
        with f.forever() as empty:
            ticket = _acquire(queue)
            left = ticket & 0xFFFFFFFF
            with f.when(left.equals(0) | (me >= ticket >> 32)):
                f.jump(empty)
            # The job is read only after a task is won. It cannot end before that task is counted as finished.
            with f.when(_exchanged(queue, ticket, ticket - 1)):
                task, units, tasks = _word(queue, QUEUE_END) - left, _word(pool, UNITS), _word(pool, TASKS)
                scratch = _pointer(_word(pool, SCRATCH) + me * _word(pool, SCRATCH_BYTES))
                span = task * units // tasks, (task + 1) * units // tasks
                f.call(_pointer(_word(pool, KERNEL)), None, _pointer(_word(pool, ARGUMENTS)), *span, scratch)
                done.set(done.get() + 1)
    with f.when(done.get() > 0):
        f.emit(I64, f"atomicrmw add {pool.at(FINISHED, I64)}, {done.get()} acq_rel")
    f.leave(done.get())
    return module.add(f, "drain")


def _work(module: Module, drain: str) -> str:
    f = Function(module, [PTR, I64])
    pool, me = f.parameters
    idle = f.variable(0)
    with f.forever():
        has_task = (_acquire(_queue(pool, me)) & 0xFFFFFFFF).differs(0)
        with f.when(has_task):
            f.call(drain, I64, pool, me)
            idle.set(0)
        idle.set(idle.get() + 1)
        with f.when(idle.get() > IDLE_SPINS):
            f.leave()
        _spin(pool, idle.get())
    return module.add(f, "work")


def _launch(module: Module, drain: str) -> str:
    """Run a kernel, shared out if it is large and the pool is free. Gives 1, having run nothing, to wake workers."""
    f = Function(module, [PTR, I64, I64, PTR, I64, I64, I64, I64], I64)
    pool, most_threads, kernel, arguments, units, unit_cost, scratch, scratch_bytes = f.parameters
    threads = f.minimum(most_threads, units)
    with f.when(scratch_bytes > 0), f.loop(0, threads) as thread:
        _set_word(_pointer(scratch + thread * scratch_bytes), 0, -1)  # Nothing is prepared there yet.
    cost = f.minimum(units, 1 << 30) * f.minimum(unit_cost, 1 << 30)
    alone = f.label()
    with f.when((threads > 1) & (cost >= MIN_SHARED_COST)):
        with f.loop(1, threads) as thread, f.when(_acquire(_queue(pool, thread).at(AWAKE, I64)).equals(0)):
            with f.when(cost >= MIN_WAKING_COST):
                f.leave(1)
            f.jump(alone)
        with f.when(_exchanged(pool, 0, 1)):
            tasks = f.minimum(f.minimum(units, threads * TASKS_PER_THREAD), f.maximum(cost // MIN_SHARED_COST, threads))
            job = (kernel, arguments.convert("ptrtoint", "i64"), scratch, scratch_bytes, units, tasks)
            for word, value in enumerate(job, KERNEL):
                _set_word(pool, word, value)
            _release(pool.at(FINISHED, I64), 0)
            with f.loop(0, threads) as thread:
                first, last = thread * tasks // threads, (thread + 1) * tasks // threads
                _set_word(_queue(pool, thread), QUEUE_END, last)
                _release(_queue(pool, thread), threads << 32 | last - first)
            f.call(drain, I64, pool, f.constant(0, I64))
            waited = f.variable(0)
            with f.forever():
                with f.when(_acquire(pool.at(FINISHED, I64)).equals(tasks)):
                    _release(pool, 0)
                    f.leave(0)
                _spin(pool, waited.get())
                waited.set(waited.get() + 1)
    f.begin(alone)
    with f.when(units > 0):
        f.call(_pointer(kernel), None, arguments, f.constant(0, I64), units, _pointer(scratch))
    f.leave(0)
    return module.add(f, "launch")


def _execute(module: Module, launch: str) -> str:
    """Run from the word that the first register names. Gives the word at which it stopped.

    The registers begin with that word, the code's address, the pool's address, the threads and the argument block.
    """
    f = Function(module, [PTR], I64)
    [registers] = f.parameters
    position, jumps = f.variable(_word(registers, 0)), f.variable(0)
    code, pool, threads = _pointer(_word(registers, 1)), _pointer(_word(registers, 2)), _word(registers, 3)
    block = registers.at(_word(registers, 4), I64)

    def get(register: Reg) -> Reg:
        return _word(registers, register)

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
                _set_word(registers, a, f.emit(I64, f"extractvalue {pair}, 0"))
            case Op.LOAD_WORD:
                _set_word(registers, a, _word(_pointer(get(b) + c), 0))
            case Op.LOAD_BYTE:
                _set_word(registers, a, f.load(I8, _pointer(get(b))).convert("zext", "i64"))
            case Op.STORE_WORD:
                _set_word(_pointer(get(a)), 0, get(b))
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
                    _set_word(registers, second, values[0])
                    _set_word(registers, first, values[1])
            case Op.COPY:
                f.external("memcpy", PTR, _pointer(get(a)), _pointer(get(b)), get(c))
            case Op.LAUNCH:
                _set_word(block, 0, 0)
                with f.loop(len(LaunchWord), c) as at:
                    _set_word(block, at + (FAULT_WORDS - len(LaunchWord)), get(_word(code, b + at)))
                settings = [get(_word(code, b + word)) for word in map(int, LaunchWord)]
                stop_if(f.call(launch, I64, pool, threads, get(a), block, *settings).differs(0))
                stop_if(_word(block, 0).differs(0))
            case _:
                _set_word(registers, a, combine_dims(op.name.lower(), get(b), get(c)))

    with f.forever():
        here = position.get()
        opcode, a, b, c = (_word(code, here + at) for at in range(INSTRUCTION_WORDS))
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


def machine_module(target: Target) -> tuple[Module, str, str]:
    """The module, and the names of the instruction loop and the worker loop."""
    module = Module(target)
    drain = _drain(module)
    return module, _execute(module, _launch(module, drain)), _work(module, drain)


@dataclass(frozen=True)
class NativeMachine:
    execute: Any
    work: Any
    library: Any


@functools.cache
def native_machine() -> NativeMachine:
    target = next(iter(host_targets().values()))
    module, execute, work = machine_module(target)
    library = jit.link(jit.compile_object(module.text(), target), [execute, work])
    library.detach()  # Workers may still be in it while Python shuts down.
    return NativeMachine(
        ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library[execute]),
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[work]),
        library,
    )

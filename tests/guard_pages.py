"""Gives every buffer of the cpu provider pages of its own between two forbidden ones, so that a stray access faults.

A buffer can touch only one of them, so each region runs twice, and must give the same bits both times. The parts of a
kernel's scratch memory are one buffer.
"""

import ctypes
import dataclasses
import mmap
import threading

import numpy as np

from opweave.ir import dims
from opweave.providers.cpu import assembler
from opweave.providers.cpu.machine import arena, executable
from opweave.providers.lowering.arena_plan import ArenaPlan

PAGE = mmap.PAGESIZE
_touching = threading.local()  # Which end of its buffers the current run has against a guard.


def guarded(sizes, ends):
    """Zeroed bytes, and where in them each buffer starts. `ends` says of each whether its end touches a guard."""
    spans = [-(-size // PAGE) * PAGE for size in sizes]
    guards = np.cumsum([0, *(span + PAGE for span in spans)]).tolist()
    memory = np.frombuffer(mmap.mmap(-1, guards[-1] + PAGE, flags=mmap.MAP_PRIVATE), np.uint8)
    for guard in guards:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), PAGE, 0) == 0
    return memory, [guard + PAGE + (span - size) * end for guard, span, size, end in zip(guards, spans, sizes, ends)]


def _allocate(size):
    try:
        memory, [start] = guarded([size], [_touching.end])
    except OSError as error:
        raise MemoryError from error
    # What is read before it is written then gives NaN in one run, and another number in the other.
    memory[start : start + min(size, 1 << 24)] = 0xFF if _touching.end else 0x5A
    return memory[start : start + size]


def _packed_twice(buffers):
    """Each offset is a pair: of a copy whose start touches a guard, and of one whose end does."""
    sizes = [dims.evaluate(buffer.size, {}) for buffer in buffers]
    memory, starts = guarded(sizes * 2, [False] * len(sizes) + [True] * len(sizes))
    for buffer, start, size in zip(buffers * 2, starts, sizes * 2):
        buffer.fill(memory[start : start + size])
    return memory, dict(zip(buffers, zip(starts, starts[len(sizes) :])))


def install(replace=setattr):
    plan_arena, link, run = assembler.plan_arena, executable.NativeRegion.__post_init__, executable.NativeRegion.run

    def unshared(steps, results):
        plan = plan_arena(steps, results)
        return ArenaPlan({buffer: slot for slot, buffer in enumerate(plan.slots)}, len(plan.slots), plan.moves)

    def run_on_copies(region, end, inputs, bindings, *settings):
        offsets = tuple((register, pair[end]) for register, pair in region.program.constant_addresses)
        link(one_sided := executable.NativeRegion(dataclasses.replace(region.program, constant_addresses=offsets)))
        _touching.end = end
        copies = [_allocate(x.nbytes).view(x.dtype).reshape(x.shape) for x in inputs]
        for copy, x in zip(copies, inputs):
            copy[...] = x
        return run(one_sided, copies, bindings, *settings), copies

    def run_twice(region, inputs, bindings, *settings):
        first, _ = run_on_copies(region, False, inputs, dict(bindings), *settings)
        results, copies = run_on_copies(region, True, inputs, bindings, *settings)
        assert [x.tobytes() for x in first] == [x.tobytes() for x in results], "the two runs differ"
        for copy, x in zip(copies, inputs):
            if copy.tobytes() != x.tobytes():  # A carried tensor that grows in place.
                x[...] = copy
        return results

    replace(assembler, "plan_arena", unshared)
    replace(assembler, "_packed", _packed_twice)
    replace(arena, "allocate", _allocate)
    replace(arena, "aligned", int)
    replace(arena.Arena, "consolidate", lambda _: None)
    replace(executable.NativeRegion, "__post_init__", lambda _: None)
    replace(executable.NativeRegion, "run", run_twice)
    replace(executable.NativeRegion, "repeater", None)

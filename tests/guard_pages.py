"""Gives every buffer of the cpu provider pages of its own between two forbidden ones, so that a stray access faults.

A buffer can touch only one of them, so each side takes a run. The parts of a kernel's scratch memory are one buffer.
"""

import ctypes
import mmap

import numpy as np

from opweave.ir import dims
from opweave.providers.cpu import assembler
from opweave.providers.cpu.machine import arena, executable
from opweave.providers.lowering.arena_plan import ArenaPlan

SIDES = ("start", "end")
PAGE = mmap.PAGESIZE


def guarded(sizes, side):
    """Zeroed bytes, and where in them each buffer starts."""
    spans = [-(-size // PAGE) * PAGE for size in sizes]
    guards = np.cumsum([0, *(span + PAGE for span in spans)]).tolist()
    memory = np.frombuffer(mmap.mmap(-1, guards[-1] + PAGE, flags=mmap.MAP_PRIVATE), np.uint8)
    for guard in guards:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), PAGE, 0) == 0
    return memory, [guard + PAGE + (span - size) * (side == "end") for guard, span, size in zip(guards, spans, sizes)]


def install(side, replace=setattr):
    plan_arena, run = assembler.plan_arena, executable.NativeRegion.run

    def allocate(size):
        try:
            memory, [start] = guarded([size], side)
        except OSError as error:
            raise MemoryError from error
        memory[start : start + min(size, 1 << 24)] = 0xFF  # What is read before it is written then gives NaN.
        return memory[start : start + size]

    def packed(buffers):
        sizes = [dims.evaluate(buffer.size, {}) for buffer in buffers]
        memory, starts = guarded(sizes, side)
        for buffer, start, size in zip(buffers, starts, sizes):
            buffer.fill(memory[start : start + size])
        return memory, dict(zip(buffers, starts))

    def unshared(steps, results):
        plan = plan_arena(steps, results)
        return ArenaPlan({buffer: slot for slot, buffer in enumerate(plan.slots)}, len(plan.slots), plan.moves)

    def run_on_copies(region, inputs, *settings):
        region._linked.idle.clear()  # An arena of an earlier call may be larger than this one needs.
        copies = [allocate(x.nbytes).view(x.dtype).reshape(x.shape) for x in inputs]
        for copy, x in zip(copies, inputs):
            copy[...] = x
        results = run(region, copies, *settings)
        for copy, x in zip(copies, inputs):
            if copy.tobytes() != x.tobytes():  # A carried tensor that grows in place.
                x[...] = copy
        return results

    replace(assembler, "plan_arena", unshared)
    replace(assembler, "_packed", packed)
    replace(arena, "allocate", allocate)
    replace(arena, "aligned", int)
    replace(arena.Arena, "consolidate", lambda _: None)
    replace(executable.NativeRegion, "run", run_on_copies)
    replace(executable.NativeRegion, "repeater", None)

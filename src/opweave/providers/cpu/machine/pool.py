"""The process's one thread pool: Python threads that spin in native code while there is work, and park when idle."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from queue import SimpleQueue

from opweave.ir.dtypes import Array
from opweave.locks import Lock
from opweave.providers.cpu.machine import native
from opweave.providers.memory import allocate
from opweave.providers.registry import MAX_THREADS

# The words of the pool. Those that different threads write lie in different cache lines.
BUSY, YIELD_FUNCTION = 0, 8
KERNEL, ARGUMENTS, SCRATCH, SCRATCH_BYTES, UNITS, TASKS, FLOAT_MODE, FIRST_UNIT = range(16, 24)
FINISHED = 32
# Each thread has a queue, whose first word holds the job's threads (high half) and the tasks left (low half).
QUEUES, QUEUE_WORDS = 48, 24
QUEUE_END, AWAKE, TASKS_DONE = 1, 8, 16


class Pool:
    """Each compiled region holds it. When the last one is dropped, its threads end."""

    def __init__(self) -> None:
        self._words = allocate(8 * (QUEUES + MAX_THREADS * QUEUE_WORDS)).view("int64")
        self.address: int = self._words.ctypes.data
        self._gates: dict[int, SimpleQueue[bool]] = {}
        weakref.finalize(self, _dismiss, self._gates)
        self.reset()

    def reset(self) -> None:
        """Also for a child of `fork`, which has none of its parent's threads."""
        self._words[:] = 0
        self._gates.clear()
        if os.name == "posix":
            self._words[YIELD_FUNCTION] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value

    def wake(self, threads: int) -> int:
        """Gives how many threads there are to work with, which is fewer if the system will start no more."""
        with _CHANGING:
            for thread in range(1, threads):
                if thread not in self._gates:
                    # Noted before it starts: after a Ctrl-C, two threads with one number would share their scratch.
                    self._gates[thread] = gate = SimpleQueue[bool]()
                    worker = threading.Thread(
                        None, _serve, f"opweave-{thread}", (self._words, thread, gate), daemon=True
                    )
                    try:
                        worker.start()
                    except RuntimeError:
                        del self._gates[thread]
                        return thread
                if not self._words[_word(thread, AWAKE)]:
                    self._words[_word(thread, AWAKE)] = 1
                    self._gates[thread].put(True)
        return threads

    def tasks_done(self, thread: int) -> int:
        return int(self._words[_word(thread, TASKS_DONE)])


def _serve(words: Array, thread: int, gate: SimpleQueue[bool]) -> None:
    work = native.native_machine().work
    while gate.get():
        work(words.ctypes.data, thread)
        words[_word(thread, AWAKE)] = 0


def _dismiss(gates: dict[int, SimpleQueue[bool]]) -> None:
    for gate in gates.values():
        gate.put(False)


def _word(thread: int, word: int) -> int:
    return QUEUES + thread * QUEUE_WORDS + word


def shared_pool() -> Pool:
    with _CHANGING:
        _in_use.add(pool := next(iter(_in_use), None) or Pool())
    return pool


def _forget_workers() -> None:
    for pool in _in_use:
        pool.reset()


_CHANGING = Lock()
_in_use: weakref.WeakSet[Pool] = weakref.WeakSet()  # At most one.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)

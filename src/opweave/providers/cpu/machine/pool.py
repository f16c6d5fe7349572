"""The process's one thread pool: Python threads that spin in native code while there is work, and park when idle."""

from __future__ import annotations

import ctypes
import os
import threading

from opweave.providers.cpu.machine import native
from opweave.providers.memory import allocate
from opweave.providers.registry import MAX_THREADS


class Pool:
    def __init__(self) -> None:
        self._words = allocate(8 * (native.QUEUES + MAX_THREADS * native.QUEUE_WORDS)).view("int64")
        self.address: int = self._words.ctypes.data
        self.reset()

    def reset(self) -> None:
        """Also for a child of `fork`, which has none of its parent's threads."""
        self._words[:] = 0
        self._lock = threading.Lock()
        self._gates: dict[int, threading.Semaphore] = {}
        if os.name == "posix":
            self._words[native.YIELD_FUNCTION] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value

    def wake(self, threads: int) -> None:
        with self._lock:
            for thread in range(1, threads):
                if not self._words[_awake(thread)]:
                    self._words[_awake(thread)] = 1
                    self._gate(thread).release()

    def _gate(self, thread: int) -> threading.Semaphore:
        if thread not in self._gates:
            self._gates[thread] = gate = threading.Semaphore(0)
            threading.Thread(target=self._serve, args=(thread, gate), name=f"opweave-{thread}", daemon=True).start()
        return self._gates[thread]

    def _serve(self, thread: int, gate: threading.Semaphore) -> None:
        work = native.native_machine().work
        while gate.acquire():
            work(self.address, thread)
            self._words[_awake(thread)] = 0


def _awake(thread: int) -> int:
    return native.QUEUES + thread * native.QUEUE_WORDS + native.AWAKE


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)

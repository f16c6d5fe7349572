"""Locks that neither outlast a run's timeout, nor stay held after Ctrl-C or in a child of `fork`."""

from __future__ import annotations

import _thread
import logging  # noqa: F401  A fork takes its lock too. Hooks run last first, and one who compiles may need to log.
import os
import weakref

from opweave.limits import SECONDS_BETWEEN_CHECKS, check_time


class Lock(_thread.RLock):  # type: ignore[misc]
    """A thread may hold it more than once. It is released in C, where Ctrl-C cannot come between."""

    def __init__(self) -> None:
        _ALL.add(self)

    def __enter__(self) -> None:  # type: ignore[override]
        taken = [False]
        try:
            while True:
                taken[:] = map(self.acquire, [True], [SECONDS_BETWEEN_CHECKS])  # One step takes it and notes that.
                if taken[0]:
                    return
                check_time()
        except BaseException:
            if taken[0]:
                self.release()
            raise


def _free_all() -> None:
    """Their holders were threads of the parent."""
    for each in _ALL:
        each._at_fork_reinit()  # type: ignore[attr-defined]


_ALL: weakref.WeakSet[Lock] = weakref.WeakSet()
COMPILING = Lock()  # All compilation happens under it. A fork waits for it, as LLVM has locks of its own.
_ALL.remove(COMPILING)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)
    os.register_at_fork(after_in_child=_free_all)

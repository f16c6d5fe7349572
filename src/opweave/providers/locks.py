"""Locks that neither outlast a run's timeout nor stay held in a child of `fork`."""

from __future__ import annotations

import os
import threading
import weakref

from opweave.limits import SECONDS_BETWEEN_CHECKS, check_time


class Lock:
    """A thread may hold it more than once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _ALL.add(self)

    def __enter__(self) -> None:
        while not self._lock.acquire(True, SECONDS_BETWEEN_CHECKS):
            check_time()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def _free_all() -> None:
    """Their holders were threads of the parent."""
    for each in _ALL:
        each._lock = threading.RLock()


_ALL: weakref.WeakSet[Lock] = weakref.WeakSet()
COMPILING = Lock()  # All compilation happens under it. A fork waits for it, as LLVM has locks of its own.
_ALL.remove(COMPILING)

if hasattr(os, "register_at_fork"):
    _compiling = COMPILING._lock
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )
    os.register_at_fork(after_in_child=_free_all)

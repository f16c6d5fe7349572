"""Native work on other threads, while this one stays awake to Ctrl-C and the timeout."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from opweave.limits import SECONDS_BETWEEN_CHECKS, check_time


class _Job:
    """Unlike a future, it has no lock that Ctrl-C could leave held."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work, self._fate, self._bell = work, dict[str, bool](), SimpleQueue[None]()
        self.is_over = False
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        if self._fate.setdefault("runs", True):
            try:
                self.result = self._work()
            except BaseException as error:
                self.error = error
            self.is_over = True
            self._bell.put(None)

    def has_begun(self) -> bool:
        """If it has not, it never will."""
        return self._fate.setdefault("runs", False)

    def wait(self) -> None:
        with contextlib.suppress(Empty):
            self._bell.get(timeout=SECONDS_BETWEEN_CHECKS)


def watched(works: Sequence[Callable[[], Any]], cancel: Callable[[], object] = int) -> list[Any]:
    """Their results. Whatever happens, they are over when this is, so the memory that they use may be freed."""
    jobs = list(map(_Job, works))
    try:
        for job in jobs:
            try:
                threading.Thread(target=job.run, name="opweave-watched", daemon=True).start()
            except RuntimeError:  # No thread can be started, as while Python shuts down.
                job.run()
        for job in jobs:
            while not job.is_over:
                job.wait()
                check_time()
            if job.error:
                raise job.error
    finally:
        _outlast(jobs, cancel)
    return [job.result for job in jobs]


def _outlast(jobs: Sequence[_Job], cancel: Callable[[], object]) -> None:
    try:
        for job in jobs:
            while job.has_begun() and not job.is_over:
                cancel()
                job.wait()
    except BaseException:  # Another Ctrl-C.
        _outlast(jobs, cancel)
        raise

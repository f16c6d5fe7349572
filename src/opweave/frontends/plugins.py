"""Operators from other packages. They are looked for only when a model has one that opweave lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable

from opweave.errors import printable
from opweave.locks import COMPILING

ENTRY_POINTS = "opweave.operators"
FAILURES: list[str] = []  # A line for each plug-in that could not be loaded.
LOADED: list[str] = []
UNDOING: list[Callable[[], object]] = []  # How to take back each registration of the plug-in that is being imported.


def load_plugins() -> None:
    with COMPILING:
        _load()


@functools.cache
def _load() -> None:
    from importlib.metadata import entry_points  # It reads every package's metadata, which takes a while.

    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda each: (each.name, each.value)):
        UNDOING.clear()
        try:
            entry.load()
            LOADED.append(entry.name)
        except (Exception, SystemExit) as error:
            for undo in UNDOING:  # What half a module defines cannot be relied on.
                undo()
            package = entry.dist.name if entry.dist else entry.module
            cause = f"{type(error).__name__}: {error}"
            FAILURES.append(printable(f'The plug-in "{entry.name}" of the package {package} failed to load: {cause}'))

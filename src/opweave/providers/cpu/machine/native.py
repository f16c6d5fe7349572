"""The machine as code in this process."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from opweave.locks import COMPILING
from opweave.providers.cpu.machine.linking import link
from opweave.providers.cpu.machine.program import MachineImage


class NativeMachine(NamedTuple):
    execute: Any
    work: Any


_linked: list[NativeMachine] = []


def native_machine(image: MachineImage | None = None) -> NativeMachine:
    """Every program brings the same machine, and the first one's is used."""
    if not _linked:
        with COMPILING:
            assert image is not None
            library = link([image.code], [image.execute, image.work])
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # Workers may still be in it while Python shuts down.
            execute = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library[image.execute])
            work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[image.work])
            _linked.append(NativeMachine(execute, work))
    return _linked[0]

"""Aligned memory for weights and arenas."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os

import numpy as np

from opweave.ir.dtypes import Array

ALIGNMENT = 64
HUGE_PAGE = 2 << 20


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _starting_at_multiple(block: Array, alignment: int, size: int) -> Array:
    skip = -block.ctypes.data % alignment
    return block[skip : skip + size]


def allocate(size: int) -> Array:
    """Uninitialised bytes."""
    return _starting_at_multiple(np.empty(size + ALIGNMENT, np.uint8), ALIGNMENT, size)


def allocate_lasting(size: int) -> Array:
    """Zeros, on huge pages where the system has them, and given back to it when dropped."""
    if size < HUGE_PAGE // 2 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return _starting_at_multiple(np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT, size)
    try:
        mapping = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError from error
    with contextlib.suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return _starting_at_multiple(np.frombuffer(mapping, np.uint8), HUGE_PAGE, size)


def give_back_garbage() -> None:
    """Old graphs are cycles that hold copies of weights, and glibc keeps what is freed unless it is told."""
    gc.collect()
    if os.name == "posix" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)

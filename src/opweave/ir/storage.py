"""Constants may be views of a mapped model file. Nothing that runs may keep such a view."""

from __future__ import annotations

import mmap
from typing import Any

from opweave.ir.dtypes import Array


def _mapping(array: Array) -> mmap.mmap | None:
    owner: Any = array
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owner


def release_pages(array: Array) -> None:
    """Stop counting the file behind a copied constant as this process's memory. It can still be read."""
    if (mapping := _mapping(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def detached(array: Array) -> Array:
    if _mapping(array) is None:
        return array
    copy = array.copy()
    release_pages(array)
    return copy

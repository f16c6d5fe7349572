"""Locks for what host primitives share between threads."""

from __future__ import annotations

import os
import threading


def fork_safe_lock() -> threading.Lock:
    """With a plain one, a child of `fork` would wait for ever if a thread of its parent held it."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock

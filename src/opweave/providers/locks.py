"""The lock under which all compilation happens."""

from __future__ import annotations

import os
import threading

COMPILING = threading.RLock()

# A child of `fork` would wait for ever on a lock that a thread of its parent held.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)

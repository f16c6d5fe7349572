"""What a model may ask for, and how long a run may take. They hold in every layer, so they go with the thread."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opweave.errors import InvalidInputError, OpweaveError, OutOfMemoryError, TimedOutError, UnsupportedError, printable

MIN_COUNTED_BYTES = 1 << 16  # For a smaller tensor, adding up the others would take longer than making it.
SECONDS_BETWEEN_CHECKS = 0.05
# What a fault of opweave's own would raise. A caller's signal handler or warning filter raises other kinds.
UNFORESEEN: tuple[type[Exception], ...] = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, NotImplementedError),
    *(StopIteration, SystemError, TypeError, ValueError),
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """For `load`. Sizes are checked before anything is allocated for them."""

    tensor_bytes: int = 1 << 40
    memory_bytes: int | None = None  # For the weights and tensors of one run. None for the machine's or container's.
    nodes: int = 2_000_000  # With every call of a function counted.
    nesting: int = 64  # Of subgraphs and functions.
    load_seconds: float = 3600  # A model's initialiser may be an endless loop.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kinds, wanted = ((int, float), "number") if name == "load_seconds" else ((int,), "int")
            if not (type(value) in kinds and value > 0) and not (value is None and name == "memory_bytes"):
                raise InvalidInputError(f"the limit {name} is {value!r:.60}, but it must be a positive {wanted}.")


class _InForce(NamedTuple):
    limits: Limits
    deadline: float = math.inf


DEFAULT_LIMITS = Limits()
_in_force = ContextVar("limits", default=_InForce(DEFAULT_LIMITS))  # noqa: B039  It is immutable.


def current_limits() -> Limits:
    return _in_force.get().limits


@contextlib.contextmanager
def enforcing(file: str, limits: Limits, timeout: float | None = None, *, is_load: bool = False) -> Iterator[None]:
    """Around all that is done for a caller. Whatever the file and the feeds hold, it fails with an `OpweaveError`."""
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
        raise InvalidInputError(f"timeout is {timeout!r:.60}, but it must be None or a positive number of seconds.")
    seconds = limits.load_seconds if is_load else timeout
    token = _in_force.set(_InForce(limits, math.inf if seconds is None else time.monotonic() + float(seconds)))
    try:
        yield
    except _Late as late:
        if is_load:
            raise TimedOutError(f"{file}: loading took {beyond('load_seconds')}.") from None
        advice = " It was still compiling, so give the first run of this kind more time." if late.was_compiling else ""
        raise TimedOutError(f"{file}: the run passed its timeout of {timeout:g} s.{advice}") from None
    except RecursionError:
        raise UnsupportedError(f"{file} is nested more deeply than Python's stack allows.") from None
    except OpweaveError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{file} needs more memory than could be had. {error}".strip()) from None
    except UNFORESEEN as error:
        cause = printable(f"{type(error).__name__}: {error}")
        raise OpweaveError(f"{file}: opweave has no check for what is wrong here, and met {cause:.300}") from error
    finally:
        _in_force.reset(token)


class _Late(BaseException):
    """Like Ctrl-C, it passes every handler that would blame a node."""

    was_compiling = False


@contextlib.contextmanager
def compiling_for_a_run() -> Iterator[None]:
    """A timeout loses that work, so that another try would fail as well, and the caller must be told."""
    try:
        yield
    except _Late as late:
        late.was_compiling = True
        raise


def check_time() -> None:
    if (deadline := _in_force.get().deadline) != math.inf and time.monotonic() > deadline:
        raise _Late


def excess(tensor_bytes: int, other_bytes: Callable[[], int] = int) -> str | None:
    """Why a tensor may not be allocated beside others, if it may not."""
    limits = current_limits()
    if tensor_bytes > limits.tensor_bytes:
        return f"a tensor needs {tensor_bytes:,} bytes, which is {beyond('tensor_bytes')}."
    return memory_excess(tensor_bytes + (other_bytes() if tensor_bytes >= MIN_COUNTED_BYTES else 0))


def memory_excess(total: int) -> str | None:
    if (most := current_limits().memory_bytes) is not None:
        return f"the model needs {total:,} bytes, which is {beyond('memory_bytes')}." if total > most else None
    return f"the model needs {total:,} bytes, but there are only {_memory():,}." if total > _memory() else None


def beyond(name: str) -> str:
    return f"more than the limit of {getattr(current_limits(), name):,}; see Limits({name}=...)"


@functools.cache
def _memory() -> float:
    """A system that promises more than it has would kill the process instead of refusing."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)

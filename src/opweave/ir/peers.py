"""Messages between the processes that `mpiexec` started.

MPI's own collectives must be called in one order everywhere. Here each process sends its part to all the others
without waiting, and parts are matched by a key, so the order does not matter.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opweave.errors import InvalidInputError, UnsupportedError
from opweave.ir.dtypes import UINT8, Array
from opweave.limits import check_time

Key = tuple[int, int, int]  # The group, the instance, and how often this process has begun that instance.

_TAG = 28535  # The program may use MPI for itself, under other tags.
_MAX_MESSAGE = 2**31 - 1  # Bytes.
_EAGER_POLLS = 2000
_NAP_SECONDS = 2e-4
_LOCK = threading.RLock()


class Part(NamedTuple):
    purpose: str  # What its sender takes the exchange to be. All must agree.
    content: Array | None  # Bytes.


class Peers:
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world, self._process = mpi, mpi.COMM_WORLD, os.getpid()
        self.rank: int = self._world.Get_rank()
        self.size: int = self._world.Get_size()
        self._others = set(range(self.size)) - {self.rank}
        self._begun: Counter[tuple[int, int]] = Counter()
        self._parts: dict[Key, dict[int, Part]] = {}
        self._sending: dict[Key | None, list[Any]] = {}
        self._heard: set[int] = set()
        self._gone: set[int] = set()
        atexit.register(self._leave)

    def offer(self, group: int, instance: int, part: Part) -> Key:
        with _LOCK:
            self._begun[group, instance] += 1
            key = group, instance, self._begun[group, instance]
            self._parts.setdefault(key, {})[self.rank] = self._send(key, part)
        return key

    def collect(self, key: Key, timeout: float) -> list[Part]:
        """Everybody's part, by rank."""
        parts = self._parts[key]

        def is_complete() -> bool:
            if gone := self._gone.difference(parts):
                raise InvalidInputError(f"process {min(gone)} has ended without taking part in instance {key[1]}.")
            return len(parts) == self.size and self._mpi.Request.Testall(self._sending[key])

        if not self._poll(is_complete, timeout):
            late = sorted(self._others.difference(parts) or self._others)
            raise InvalidInputError(f"processes {late} did not take part in instance {key[1]} within {timeout:g} s.")
        with _LOCK:
            del self._parts[key], self._sending[key]
        return [parts[rank] for rank in range(self.size)]

    def _send(self, key: Key | None, part: Part) -> Part:
        header = json.dumps([key, part.purpose, part.content is not None]).encode()
        pieces = [np.frombuffer(len(header).to_bytes(4, "little") + header, UINT8)]
        message = np.concatenate(pieces if part.content is None else [*pieces, part.content])
        if message.size > _MAX_MESSAGE:
            raise InvalidInputError(f"it would send {message.size:,} bytes, but the most is {_MAX_MESSAGE:,}.")
        self._sending[key] = [self._world.Isend([message, self._mpi.BYTE], rank, _TAG) for rank in self._others]
        return _unpacked(message)[1]

    def _receive(self) -> None:
        status = self._mpi.Status()
        while arrived := self._world.Improbe(self._mpi.ANY_SOURCE, _TAG, status):
            message, sender = np.empty(status.Get_count(self._mpi.BYTE), UINT8), status.Get_source()
            arrived.Recv([message, self._mpi.BYTE])
            key, part = _unpacked(message)
            self._heard.add(sender)
            if key is None:
                self._gone.add(sender)
            else:
                self._parts.setdefault(key, {})[sender] = part

    def _poll(self, is_done: Callable[[], bool], timeout: float) -> bool:
        """A blocking call could be neither timed out nor interrupted."""
        deadline, polls = time.monotonic() + timeout, itertools.count()
        while True:
            with _LOCK:
                self._receive()
                if is_done():
                    return True
            check_time()
            if time.monotonic() > deadline:
                return False
            time.sleep(_NAP_SECONDS if next(polls) > _EAGER_POLLS else 0)

    def _leave(self) -> None:
        """Tell the others, who might wait for ever, and leave no message of theirs unread."""
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            with _LOCK:
                self._send(None, Part("", None))
            self._poll(lambda: self._heard <= self._gone and self._mpi.Request.Testall(self._sending[None]), 60)


def _unpacked(message: Array) -> tuple[Key | None, Part]:
    end = 4 + int.from_bytes(message[:4].tobytes(), "little")
    key, purpose, has_content = json.loads(message[4:end].tobytes())
    return key and tuple(key), Part(purpose, message[end:] if has_content else None)


@functools.cache
def _connected() -> Peers:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"a group of several processes needs mpi4py and an MPI library ({str(error).splitlines()[0]}). "
            'Install the `mpi` extra, with pip install "opweave[mpi]", and an MPI such as MPICH.'
        ) from None
    return Peers(MPI)


def group_of(size: int) -> Peers:
    with _LOCK:
        peers = _connected()
    if size != peers.size:
        running = "only this process is" if peers.size == 1 else f"{peers.size} processes are"
        raise InvalidInputError(
            f"its group has {size} members, but {running} running. A group is one process or all of them, "
            f"so start the program with `mpiexec -n {size}`."
        )
    return peers

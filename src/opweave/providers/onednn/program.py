"""A region at fixed sizes: oneDNN's primitives in order, and the memory that they work on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opweave.ir.dtypes import Array
from opweave.limits import check_time
from opweave.providers.memory import aligned
from opweave.providers.onednn.descriptors import Layout, Sizes
from opweave.providers.onednn.library import Argument, Handle, check, create, engine, library

MAX_BYTES = 2**31 - 1  # Of a tensor. Some of oneDNN's kernels count them in 32 bits.
_IN_ORDER = 1


@dataclass(eq=False)
class Buffer:
    """A constant, one of a run's inputs and results, or else a part of its scratch memory."""

    size: int
    constant: Array | None = None
    port: int | None = None  # Its place among the inputs and results.

    @property
    def is_scratch(self) -> bool:
        return self.constant is None and self.port is None


@dataclass(frozen=True, eq=False)
class Tensor:
    buffer: Buffer
    layout: Layout

    @property
    def shape(self) -> Sizes:
        return self.layout.shape

    def transposed(self, perm: Sequence[int]) -> Tensor:
        return Tensor(self.buffer, self.layout.transposed(perm))


@dataclass(frozen=True)
class Step:
    action: Handle | Callable[..., None]  # A primitive, or a function of each tensor's memory as a flat array.
    tensors: Mapping[int, Tensor]  # By role.
    is_copy: bool = False  # From the first tensor to the second, which has the same layout.


def _last_uses(steps: Sequence[Step]) -> dict[Buffer, int]:
    return {tensor.buffer: at for at, step in enumerate(steps) for tensor in step.tensors.values()}


def _without_copies(steps: Sequence[Step]) -> list[Step]:
    """What is copied at its last use is made in the right place to begin with."""
    last_uses, kept = _last_uses(steps), []
    moved: dict[Buffer, Buffer] = {}
    for at, step in reversed(list(enumerate(steps))):
        source, *targets = (tensor.buffer for tensor in step.tensors.values())
        if step.is_copy and source.is_scratch and last_uses[source] == at and source.size == targets[0].size:
            moved[source] = moved.get(targets[0], targets[0])
        else:
            tensors = {role: Tensor(moved.get(x.buffer, x.buffer), x.layout) for role, x in step.tensors.items()}
            kept.append(replace(step, tensors=tensors))
    return kept[::-1]


def _scratch_offsets(steps: Sequence[Step]) -> dict[Buffer, int]:
    """Each buffer takes the first gap that is large enough among those alive."""
    last_uses = _last_uses(steps)
    offsets: dict[Buffer, int] = {}
    alive: list[Buffer] = []
    for at, step in enumerate(steps):
        for buffer in (tensor.buffer for tensor in step.tensors.values()):
            if buffer.is_scratch and buffer not in offsets:
                offset = 0
                for other in sorted(alive, key=offsets.__getitem__):
                    if offset + buffer.size <= offsets[other]:
                        break
                    offset = aligned(offsets[other] + other.size)
                offsets[buffer] = offset
                alive.append(buffer)
        alive = [buffer for buffer in alive if last_uses[buffer] > at]
    return offsets


class Program:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = _without_copies(steps)
        self.offsets = _scratch_offsets(self.steps)
        self.scratch_size = max((offset + buffer.size for buffer, offset in self.offsets.items()), default=0)
        self._idle: list[_Frame] = []

    def run(self, ports: Sequence[Array], scratch: Array) -> None:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self)
        try:
            frame.run(ports, scratch)
        finally:
            self._idle.append(frame)


class _Frame:
    """The library's objects that hold addresses, and so serve one run at a time."""

    def __init__(self, program: Program) -> None:
        self._offsets, self._stream = program.offsets, create("stream", engine(), _IN_ORDER)
        self._memories: list[tuple[Buffer, Handle]] = []
        self._calls = [(step.action, self._arguments(step)) for step in program.steps]
        self._ports = [(buffer.port, memory) for buffer, memory in self._memories if buffer.port is not None]
        self._scratch_address = 0

    def _arguments(self, step: Step) -> Any:
        if not isinstance(step.action, Handle):
            return [tensor.buffer for tensor in step.tensors.values()]
        arguments = []
        for role, tensor in step.tensors.items():
            constant = tensor.buffer.constant
            memory = create(
                "memory", tensor.layout, engine(), c_void_p(None if constant is None else constant.ctypes.data)
            )
            self._memories.append((tensor.buffer, memory))
            arguments.append(Argument(role, memory.address))
        return (Argument * len(arguments))(*arguments)

    def _array(self, buffer: Buffer, ports: Sequence[Array], scratch: Array) -> Array:
        if buffer.port is not None:
            return ports[buffer.port].reshape(-1)
        memory = scratch[self._offsets[buffer] :] if buffer.constant is None else buffer.constant
        return memory[: buffer.size].view(np.float32)

    def run(self, ports: Sequence[Array], scratch: Array) -> None:
        point, execute = library().dnnl_memory_set_data_handle, library().dnnl_primitive_execute
        if (address := scratch.ctypes.data) != self._scratch_address:
            self._scratch_address = 0  # In case this is interrupted.
            for buffer, memory in self._memories:
                if buffer.is_scratch:
                    point(memory, address + self._offsets[buffer])
            self._scratch_address = address
        for port, memory in self._ports:
            point(memory, ports[port].ctypes.data)
        # On OpenMP a primitive has finished when the call returns.
        for action, arguments in self._calls:
            check_time()
            if isinstance(action, Handle):
                check("primitive_execute", execute(action, self._stream, len(arguments), arguments))
            else:
                action(*(self._array(buffer, ports, scratch) for buffer in arguments))

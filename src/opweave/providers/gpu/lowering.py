"""A region's tape, with a GPU kernel for each launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Dim, Variable
from opweave.ir.dtypes import UINT32, Array
from opweave.ir.expr import Load
from opweave.ir.graph import Node, Value
from opweave.ir.types import TensorType
from opweave.loops.composition import Composer
from opweave.loops.nest import Nest
from opweave.providers.gpu.device import Device
from opweave.providers.gpu.dialect import Outline
from opweave.providers.gpu.emitter import Constants, Emitter
from opweave.providers.lowering import tape
from opweave.providers.lowering.base import BaseLowering, Lowerer
from opweave.providers.lowering.faults import Fault

_TRUE = np.array(True)


@dataclass(frozen=True, kw_only=True)
class Launch(tape.Launch):
    """`kernel` is its source, `arguments` are its buffers and `units` are its workgroups."""

    written: int
    numbers: tuple[Dim, ...]
    must_be_narrow: tuple[Dim, ...]
    first_fault: int  # Among the region's.


class Lowering(BaseLowering):
    def __init__(
        self, device: Device, lowerer: Callable[[Node], Lowerer | None], write_nest: Callable[[Lowering, Nest], None]
    ) -> None:
        super().__init__()
        self.device, self._lowerer, self._write_nest = device, lowerer, write_nest
        self.kernels: dict[str, Outline] = {}
        self.faults: list[Fault] = []
        self._constants: dict[Hashable, Constants] = {}

    def lowerer(self, node: Node) -> Lowerer | None:
        return self._lowerer(node)

    def nest(self, nest: Nest) -> None:
        if all(variable.extent != 0 for variable in nest.variables):
            self._write_nest(self, nest)

    def size_of(self, tensor: TensorType) -> Dim:
        return tensor.size * self.device.dialect.item_bytes(tensor.dtype)

    def constant(self, array: Array, *, is_packed: bool = False) -> Constants:
        least = self.device.dialect.least_item_bytes
        is_packed &= array.itemsize < least
        size = array.nbytes + -array.nbytes % least if is_packed else array.size * max(array.itemsize, least)
        key = (array.ctypes.data, array.shape, array.strides, array.dtype, is_packed)
        return self._constants.setdefault(key, Constants(size, [array], is_packed))

    def take_constants(self) -> list[Constants]:
        return list(self._constants.values())

    def composer(self) -> Composer:
        def buffer_of(value: Value) -> tape.Buffer | None:
            return self.buffers.get(value) if value.constant is None else self.constant(value.constant, is_packed=True)

        return Composer(buffer_of)

    def repeat(self, steps: list[tape.Step], *, so_long_as: Dim) -> None:
        self.steps.append(tape.Repeat(self.constant(_TRUE), so_long_as, steps, self.origins))

    def launch(self, emitter: Emitter, groups: Dim) -> None:
        if emitter.spilled:
            emitter.buffers[emitter.buffers.index(emitter.spill)] = spill = self.allocate(emitter.spill_bytes)
            for buffer, start in emitter.spilled.items():
                word = Variable(dims.ceil_div(buffer.size, 4))
                self.nest(Nest((word,), spill, start // 4 + word.dim, Load(UINT32, buffer, word.dim)))
        outline = emitter.outline()
        self.kernels[source := self.device.dialect.source(outline)] = outline
        faults = tuple(replace(each, origins=each.origins or self.origins) for each in emitter.faults)
        step = Launch(
            kernel=source,
            arguments=tuple(emitter.buffers),
            units=dims.maximum(groups, 0),
            unit_cost=0,
            scratch=None,
            scratch_bytes=0,
            faults=faults,
            origins=self.origins,
            operations=0,
            written=outline.written,
            numbers=tuple(emitter.numbers),
            must_be_narrow=tuple(emitter.must_be_narrow),
            first_fault=len(self.faults),
        )
        self.steps.append(step)
        self.faults += faults

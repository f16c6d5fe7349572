"""A region's tape, with a function of LLVM IR for each launch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import Array
from opweave.ir.expr import Index, Load, loop_over, stride_along
from opweave.ir.graph import Node, Value
from opweave.ir.prims.contraction import MatMul
from opweave.ir.storage import release_pages
from opweave.loops.nest import Nest, arithmetic_count, typical
from opweave.providers.cpu.bands import Bands
from opweave.providers.cpu.codegen.builder import Module
from opweave.providers.cpu.codegen.emitter import Emitter
from opweave.providers.cpu.codegen.likeness import Likeness
from opweave.providers.cpu.codegen.nests import write_nest
from opweave.providers.lowering import tape
from opweave.providers.lowering.base import BaseLowering, Lowerer
from opweave.providers.lowering.tape import Buffer, Step, Weights
from opweave.providers.registry import Kernel, select_kernel

MAX_SMALL_PRODUCT, MAX_THIN_PRODUCT = 1 << 10, 1 << 14  # Multiplications.
R = TypeVar("R")


def _is_small_product(node: Node) -> bool:
    """In a loop, such a product is done before a tiled kernel would have found its rows."""
    if not isinstance(node.op, MatMul) or not all(value.tensor.is_static for value in node.inputs):
        return False
    work = typical(node.output.size * (depth := node.inputs[0].shape[-1]))
    is_thin = depth == 1 or node.output.size == node.output.shape[-1]
    return work <= (MAX_THIN_PRODUCT if is_thin else MAX_SMALL_PRODUCT)


class Lowering(BaseLowering):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module, self.target = module, module.target
        self._weights: dict[Hashable, Weights] = {}
        self._written: dict[Hashable, tuple[Any, list[Buffer]]] = {}  # A launch, and the buffers of its record.
        self.bands: dict[tape.Launch, Bands] = {}
        self._loops = 0

    def lowerer(self, node: Node) -> Lowerer | None:
        if self._loops and _is_small_product(node):
            return None
        found = select_kernel("cpu", node)
        assert isinstance(found, Kernel), found
        return found.implementation

    @contextmanager
    def loop_body(self) -> Iterator[list[Step]]:
        """A block whose nests are not written yet. `finished` writes them."""
        self._loops += 1
        with self.block() as steps:
            yield steps
        self._loops -= 1

    def add(self, steps: Sequence[Step]) -> None:
        """Append steps that were taken out of a loop's body."""
        self.steps += steps if self._loops else self.finished(steps)

    def finished(self, steps: Sequence[Step]) -> list[Step]:
        outer_origins = self.origins
        with self.block() as written:
            for step in steps:
                if isinstance(step, tape.Fill):
                    self.origins = step.origins
                    self._launch_nest(step.nest)
                elif isinstance(step, tape.Branch):
                    written.append(tape.Branch(step.condition, *map(self.finished, (step.if_true, step.if_false))))
                else:
                    written.append(step)
        self.origins = outer_origins
        return written

    def constant(self, array: Array) -> Weights:
        return self.weights(array, "plain", array.shape, lambda packed: np.copyto(packed, array))

    def rows(self, value: Value) -> Callable[[Index], Load]:
        """Where the value's elements lie, given that those along its last axis must be adjacent."""
        variables, index = loop_over(value.shape)
        probe = self.composer().element(value, index)
        is_direct = isinstance(probe, Load) and all(stride_along(probe.offset, each) is not None for each in variables)
        if is_direct and (value.shape[-1] == 1 or stride_along(probe.offset, variables[-1]) == 1):  # type: ignore[attr-defined]
            return lambda at: self.composer().element(value, at)  # type: ignore[return-value]
        buffer = self.stored(value)
        return lambda at: Load(value.dtype, buffer, dims.flat_index(at, value.shape))

    def weights(self, array: Array, layout: Hashable, shape: Sequence[int], pack: Callable[[Array], None]) -> Weights:
        """A constant in some layout. `pack` writes it over zeros of `shape`, once for all that ask for the same."""
        key = (array.ctypes.data, array.shape, array.strides, array.dtype, layout)

        def fill(memory: Array) -> None:
            pack(memory.view(array.dtype).reshape(shape))
            release_pages(array)

        return self._weights.setdefault(key, Weights(dims.product(shape) * array.itemsize, fill))

    def nest(self, nest: Nest) -> None:
        if self._loops:
            self.steps.append(tape.Fill(nest, self.origins))
        else:
            self._launch_nest(nest)

    def note_bands(self, bands: Bands | None) -> None:
        """For the last launch."""
        if bands and isinstance(launch := self.steps[-1], tape.Launch):
            self.bands[launch] = bands

    def _launch_nest(self, nest: Nest) -> None:
        self.launch_alike("loop", write_nest, nest, arithmetic_count(nest.value))
        if isinstance(launch := self.steps[-1], tape.Launch):
            self.steps[-1] = dataclasses.replace(launch, is_ordered=nest.is_ordered)

    def launch_alike(
        self, kind: str, write: Callable[[Emitter, R], tuple[Dim, ...]], record: R, operations: Dim
    ) -> None:
        """`write` must depend on nothing but the record. It gives what `launch` takes."""
        likeness = Likeness(record)
        if (known := self._written.get((write, likeness.key))) is None:
            emitter = Emitter(self.module)
            self.launch(emitter, kind, *write(emitter, record), operations=operations)
            if not emitter.faults:  # They name their source nodes.
                self._written[write, likeness.key] = self.steps[-1], likeness.buffers
            return
        launch, others = known[0], dict(zip(known[1], likeness.buffers))
        arguments = tuple(others[each] if isinstance(each, Buffer) else each for each in launch.arguments)
        scratch = launch.scratch and self.allocate(launch.scratch.size)
        self.steps.append(dataclasses.replace(launch, arguments=arguments, scratch=scratch, origins=self.origins))

    def launch(
        self, emitter: Emitter, kind: str, units: Dim, unit_cost: Dim, scratch_bytes: Dim = 0, *, operations: Dim = 0
    ) -> None:
        """`scratch_bytes` is a `Scratch`'s size. Each thread's begins with a word that is -1 until a kernel sets it."""
        scratch = None if scratch_bytes == 0 else self.allocate(scratch_bytes * dims.minimum(tape.THREADS.dim, units))
        name, arguments = self.module.add(emitter.f, kind), tuple(emitter.arguments)
        faults = tuple(dataclasses.replace(each, origins=each.origins or self.origins) for each in emitter.faults)
        work = units, unit_cost, scratch, scratch_bytes
        self.steps.append(tape.Launch(name, arguments, *work, faults, self.origins, operations=operations))

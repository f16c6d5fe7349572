"""Runs a region, with a program for each of the sizes that it has lately seen."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Sequence

import numpy as np

from opweave.errors import OutOfMemoryError
from opweave.ir.dims import Bindings
from opweave.ir.dtypes import FLOAT32, Array
from opweave.ir.graph import Graph
from opweave.ir.primitive import mentioned_symbols, resolve
from opweave.ir.prims.leaves import Constant
from opweave.ir.storage import detached
from opweave.locks import COMPILING
from opweave.providers.memory import allocate_lasting
from opweave.providers.onednn.builder import Reordered, constant_tensor
from opweave.providers.onednn.descriptors import Sizes
from opweave.providers.onednn.finiteness import is_finite, watched_values
from opweave.providers.onednn.library import Refusal, using_threads
from opweave.providers.onednn.lowering import lower
from opweave.providers.onednn.program import Program
from opweave.providers.reference import ReferenceProvider

MAX_PROGRAMS = 32

_log = logging.getLogger(__name__)


def _owning_its_constants(region: Graph) -> Graph:
    own = Graph()
    values = {value: own.add_input(value.type) for value in region.inputs}
    for node in region.nodes:
        values.update(zip(node.outputs, own.append(node, tuple(values[value] for value in node.inputs))))
        if isinstance(node.op, Constant):
            own.nodes[-1].op = Constant(detached(node.op.array))
    own.outputs = [values[value] for value in region.outputs]
    return own


class OneDnnRegion:
    """A run that oneDNN would refuse or get wrong, such as one on empty tensors or on NaN, is left to NumPy."""

    def __init__(self, region: Graph) -> None:
        self._region = region = _owning_its_constants(region)
        self._exact = ReferenceProvider("reference").compile_region(region, ())
        passed = mentioned_symbols(tuple(value.type for value in region.inputs))
        self._symbols = tuple(set(passed).union(*(node.symbols for node in region.nodes)))
        arrays = {node.output: node.op.array for node in region.nodes if isinstance(node.op, Constant)}
        self._constants = {value: constant_tensor(array) for value, array in arrays.items() if array.size}
        self._has_finite_constants = all(
            is_finite(arrays[value]) for value in watched_values(region) if value in arrays
        )
        self._reordered: Reordered = weakref.WeakKeyDictionary()
        self._programs: dict[Sizes, tuple[Program, tuple[Sizes, ...]] | None] = {}  # With the shapes of the results.
        self._idle_scratch: list[Array] = []

    def run(self, inputs: Sequence[Array], bindings: Bindings, threads: int, flush_denormals: bool) -> list[Array]:
        try:
            with using_threads(threads), contextlib.suppress(Refusal):
                if found := self._program(bindings, threads):
                    return self._execute(*found, inputs)
        except MemoryError:
            raise OutOfMemoryError("there is no memory left for the tensors of oneDNN.") from None
        return self._exact.run(inputs, bindings, threads, flush_denormals)

    def _program(self, bindings: Bindings, threads: int) -> tuple[Program, tuple[Sizes, ...]] | None:
        key = threads, *(bindings[symbol] for symbol in self._symbols)  # A primitive divides its work when it is made.
        with contextlib.suppress(KeyError):
            return self._programs[key]
        with COMPILING:
            if key not in self._programs:
                self._programs[key] = self._build(bindings)
                if len(self._programs) > MAX_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
            return self._programs[key]

    def _build(self, bindings: Bindings) -> tuple[Program, tuple[Sizes, ...]] | None:
        try:
            if not self._has_finite_constants:
                raise Refusal("a constant is not finite")
            program = lower(self._region, bindings, self._constants, self._reordered)
        except Refusal as refusal:
            _log.info("NumPy stands in for oneDNN at these sizes: %s", refusal)
            return None
        return program, resolve(tuple(value.shape for value in self._region.outputs), bindings)

    def _execute(self, program: Program, shapes: Sequence[Sizes], inputs: Sequence[Array]) -> list[Array]:
        results = [np.empty(shape, FLOAT32) for shape in shapes]
        scratch = None
        with contextlib.suppress(IndexError):
            scratch = self._idle_scratch.pop()
        if scratch is None or scratch.size < program.scratch_size:
            scratch = allocate_lasting(program.scratch_size)
        try:
            program.run([*inputs, *results], scratch)
        finally:
            self._idle_scratch.append(scratch)
        return results

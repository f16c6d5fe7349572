"""The reference provider: each primitive's NumPy meaning, one after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, OutOfMemoryError
from opweave.ir.dims import Bindings, Symbol, evaluate
from opweave.ir.dtypes import Array
from opweave.ir.graph import Graph, Node, run_reference
from opweave.ir.liveness import Slots
from opweave.ir.origins import Origins, located
from opweave.ir.primitive import Primitive, resolve
from opweave.ir.prims.leaves import BindDims, Constant
from opweave.ir.storage import detached
from opweave.ir.types import TensorType, Type, bind_sizes
from opweave.limits import check_time, excess
from opweave.providers.provider import Provider
from opweave.providers.registry import kernel


def _lacks_numpy_meaning(node: Node) -> str | None:
    return None if hasattr(node.op, "reference") else f"{node.op.name} has no NumPy meaning"


kernel("reference", Primitive, constraint=_lacks_numpy_meaning)(run_reference)
kernel("reference", BindDims)(BindDims.values)


@dataclass(frozen=True)
class Instruction:
    op: Primitive
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    types: tuple[Type, ...]
    last_uses: tuple[int, ...]
    origins: Origins


@dataclass(frozen=True)
class Interpreter:
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def run(self, inputs: Sequence[Array], bindings: Bindings, threads: int, flush_denormals: bool) -> list[Array]:
        slots = dict(enumerate(inputs))
        for step in self.instructions:
            operands = [slots[slot] for slot in step.inputs]
            check_time()
            try:
                slots.update(zip(step.outputs, _execute(step, operands, bindings, slots.values())))
            except InvalidInputError as error:
                raise InvalidInputError(located(step.origins, error)) from None
            except (MemoryError, OutOfMemoryError) as error:
                raise OutOfMemoryError(located(step.origins, error)) from None
            for slot in step.last_uses:
                del slots[slot]
        try:
            results = [slots[slot] for slot in self.outputs]
            return [np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in results]
        except MemoryError as error:
            raise OutOfMemoryError(str(error)) from None


def _execute(step: Instruction, operands: Sequence[Array], bindings: Bindings, held: Iterable[Any]) -> Sequence[Array]:
    if isinstance(step.op, BindDims):
        bindings.update(zip(step.op.symbols, step.op.values(*operands)))
        return ()
    for result in () if step.op.binds else resolve(step.types, bindings):
        size = evaluate(result.size, bindings) * result.dtype.itemsize if isinstance(result, TensorType) else 0
        if cause := excess(size, lambda: sum(getattr(each, "nbytes", 0) for each in held)):
            raise MemoryError(cause)
    bindings.update(dict.fromkeys(step.op.binds, 0))  # Its own type may mention them.
    results = run_reference(resolve(step.op, bindings), operands)
    if step.op.binds:
        bind_sizes(step.op.binds, step.types, results, bindings)
    return results


class ReferenceProvider(Provider):
    def compile_region(self, region: Graph, exports: Sequence[Symbol]) -> Interpreter:
        slots = Slots(region.inputs, [(node.inputs, node.outputs) for node in region.nodes], region.outputs)
        instructions = [
            Instruction(
                Constant(detached(node.op.array)) if isinstance(node.op, Constant) else node.op,
                slots.of(node.inputs),
                slots.of(node.outputs),
                tuple(value.type for value in node.outputs),
                last_uses,
                node.origins,
            )
            for node, last_uses in zip(region.nodes, slots.last_uses)
        ]
        return Interpreter(tuple(instructions), slots.of(region.outputs))

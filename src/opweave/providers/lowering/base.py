"""Turns a graph into a tape: asks fusion what to store, and each node's kernel to write itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.ir.dtypes import Array
from opweave.ir.expr import Expr, Index, loop_over
from opweave.ir.graph import Graph, Node, Value
from opweave.ir.origins import Origins
from opweave.ir.prims.movement import Reshape
from opweave.ir.types import TensorType
from opweave.limits import check_time
from opweave.loops.composition import Composer
from opweave.loops.fusion import Access, Role, plan_fusion
from opweave.loops.nest import Nest
from opweave.providers.lowering import tape
from opweave.providers.lowering.tape import Buffer, Fed, Step, Temporary


@dataclass(frozen=True)
class Lowerer:
    """What the kernel registry holds for a provider that lowers. Without it, a node is run by its loop body."""

    lower: Callable[[Any, Node], None]
    reads: Sequence[Access]  # How each operand is read. The last entry covers all further ones.
    takes_epilogue: bool = False

    def role(self, node: Node) -> Role:
        return Role([self.reads[min(at, len(self.reads) - 1)] for at in range(len(node.inputs))], self.takes_epilogue)


class BaseLowering(ABC):
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.buffers: dict[Value, Buffer] = {}
        self.origins: Origins = ()
        self._epilogues: dict[Node, list[Node]] = {}

    @abstractmethod
    def lowerer(self, node: Node) -> Lowerer | None: ...

    @abstractmethod
    def constant(self, array: Array) -> Buffer:
        """Laid out as any other tensor is."""

    @abstractmethod
    def nest(self, nest: Nest) -> None: ...

    def size_of(self, tensor: TensorType) -> Dim:
        return tensor.size * tensor.dtype.itemsize

    def region(self, region: Graph) -> tuple[list[Fed], dict[Temporary, TensorType]]:
        """The buffers of its inputs and of its results, each of which has one to itself."""
        inputs = [Fed(self.size_of(value.tensor)) for value in region.inputs]
        results: dict[Temporary, TensorType] = {}
        for buffer, value in zip(self.graph(region, inputs), region.outputs):
            if not isinstance(buffer, Temporary) or buffer in results:
                buffer = self.transfer(buffer, self.size_of(value.tensor))
            results[buffer] = value.tensor
        return inputs, results

    def graph(self, graph: Graph, inputs: Sequence[Buffer]) -> list[Buffer]:
        self.buffers.update(zip(graph.inputs, inputs))
        lowerers = {node: lowerer for node in graph.nodes if (lowerer := self.lowerer(node))}
        fusion = plan_fusion(graph, lambda node: lowerers[node].role(node) if node in lowerers else None)
        self._epilogues |= fusion.epilogues
        outer_origins = self.origins
        for node in fusion.kernels:
            check_time()
            self.origins = node.origins
            if node in lowerers:
                lowerers[node].lower(self, node)
            else:
                self.stored(node.output)
        self.origins = outer_origins
        return [self.stored(value) for value in graph.outputs]

    @contextmanager
    def block(self) -> Iterator[list[Step]]:
        outer, self.steps = self.steps, []
        yield self.steps
        self.steps = outer

    def composer(self) -> Composer:
        return Composer(lambda value: self.buffers.get(value) if value.constant is None else self.stored(value))

    def stored(self, value: Value) -> Buffer:
        """The buffer that holds the value in row-major order, computing it now if it was to be fused."""
        if value in self.buffers:
            return self.buffers[value]
        if (array := value.constant) is not None:
            return self.constant(array)
        assert value.producer is not None
        if isinstance(value.op, Reshape):
            self.buffers[value] = self.stored(value.operands[0])
        else:
            variables, index = loop_over(value.shape)
            element = self.composer().compute(value.producer, index)
            self.nest(Nest(variables, self.result(value), dims.flat_index(index, value.shape), element))
        return self.buffers[value]

    def allocate(self, size: Dim) -> Temporary:
        buffer = Temporary(size)
        self.steps.append(tape.Allocate(buffer, self.origins))
        return buffer

    def result(self, value: Value) -> Temporary:
        """A new buffer for the value."""
        self.buffers[value] = buffer = self.allocate(self.size_of(value.tensor))
        return buffer

    def transfer(self, source: Buffer, size: Dim, target: Temporary | None = None) -> Temporary:
        target = target or Temporary(size)
        self.steps.append(tape.Transfer(source, target, size, self.origins))
        return target

    def assign(self, values: dict[dims.Symbol, Dim]) -> None:
        if values:
            self.steps.append(tape.Assign(tuple(values), tuple(values.values()), self.origins))

    def epilogue(self, node: Node, index: Index, element: Expr) -> tuple[Buffer, Dim, Expr]:
        """For the node's element at `index`: the buffer, the offset in it and the value to store there."""
        nodes = self._epilogues[node]
        value, offset = self.composer().epilogue(node.output, nodes, index, element)
        return self.result((nodes[-1] if nodes else node).output), offset, value

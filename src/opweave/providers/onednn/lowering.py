"""Builds a region's program for one choice of sizes."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.ir.dims import Bindings
from opweave.ir.dtypes import FLOAT32, Array
from opweave.ir.graph import Graph, Node, Value, run_reference
from opweave.ir.primitive import resolve
from opweave.ir.prims.contraction import Conv, MatMul, Pool
from opweave.ir.prims.leaves import Check
from opweave.ir.prims.reduction import Reduce
from opweave.limits import excess, memory_excess
from opweave.providers.onednn import elements, products  # noqa: F401  Importing registers them.
from opweave.providers.onednn.builder import Builder, Reordered, constant_tensor, scratch_tensor
from opweave.providers.onednn.chains import BINARY, as_unary, find_chains, function_of
from opweave.providers.onednn.descriptors import (
    Accumulate,
    Algorithm,
    Binary,
    Choice,
    Layout,
    PostOp,
    Role,
    Sizes,
    inverse,
    post_op_role,
    row_major,
)
from opweave.providers.onednn.finiteness import require_finite, watched_values
from opweave.providers.onednn.launches import Launch
from opweave.providers.onednn.library import Refusal
from opweave.providers.onednn.program import MAX_BYTES, Buffer, Program, Step, Tensor
from opweave.providers.registry import select_kernel


def _takes_post_ops(node: Node) -> bool:
    return isinstance(node.op, Conv | MatMul | Pool | Reduce) or (function_of(node) in BINARY and not as_unary(node))


def lower(region: Graph, bindings: Bindings, constants: Mapping[Value, Tensor], reordered: Reordered) -> Program:
    """It raises `Refusal` if oneDNN cannot run the region at these sizes, or if a check or a limit fails."""
    lowering = _Lowering(bindings, constants, Builder(reordered))
    rest = [node for node in region.nodes if not lowering.settle(node)]
    anchors = set(filter(_takes_post_ops, rest))
    chains, watched = find_chains(region, anchors.__contains__), watched_values(region)
    # A primitive runs where its chain ends, when all that the chain reads has been made.
    ends = {[anchor, *chain][-1]: anchor for anchor, chain in chains.items()}
    chained = {node for anchor, chain in chains.items() for node in (anchor, *chain)}
    ports = [lowering.port(at, value) for at, value in enumerate(region.inputs + region.outputs)]
    lowering.tensors.update(zip(region.inputs, ports))
    lowering.watch(value for value in region.inputs if value in watched)
    for node in rest:
        if node in ends or node not in chained:
            anchor = ends.get(node, node)
            lowering.run([anchor, *chains.get(anchor, ())])
            lowering.watch(value for value in node.outputs if value in watched)
    for value, port in zip(region.outputs, ports[len(region.inputs) :]):
        lowering.builder.copy(lowering.tensor(value), port)
    program = Program(lowering.builder.steps)
    lasting = {x.buffer for step in program.steps for x in step.tensors.values() if not x.buffer.is_scratch}
    if cause := memory_excess(program.scratch_size + sum(buffer.size for buffer in lasting)):
        raise Refusal(cause)
    return program


def _first_tuned(launches: Iterable[Launch]) -> tuple[Launch, Choice]:
    found = None
    for launch in launches:
        with contextlib.suppress(Refusal):
            found = launch, launch.choose(launch.result, None, launch.post_ops)
            if found[1].is_tuned:
                break
    if found is None:
        raise Refusal("it has no implementation")
    return found


class _Lowering:
    def __init__(self, bindings: Bindings, constants: Mapping[Value, Tensor], builder: Builder) -> None:
        self.bindings, self.builder = bindings, builder
        self.tensors = dict(constants)
        self.known: dict[Value, Array] = {}

    def shape(self, value: Value) -> Sizes:
        shape = resolve(value.shape, self.bindings) or (1,)
        if not 0 < (size := 4 * math.prod(shape)) <= MAX_BYTES or excess(size):
            raise Refusal("a tensor is empty or too large")
        return shape

    def port(self, at: int, value: Value) -> Tensor:
        layout = row_major(self.shape(value))
        return Tensor(Buffer(layout.bytes, port=at), layout)

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            self.tensors[value] = constant_tensor(np.asarray(self.known[value], FLOAT32))
        return self.tensors[value]

    def settle(self, node: Node) -> bool:
        """Compute the node now, if constants and sizes decide it."""
        if isinstance(node.op, Check):
            if resolve(node.op.requirement.condition, self.bindings) == 0:
                raise Refusal("a check fails")
            return True
        self.shape(node.output)
        if is_known := all(value in self.known for value in node.inputs):
            [self.known[node.output]] = run_reference(
                resolve(node.op, self.bindings), map(self.known.__getitem__, node.inputs)
            )
        return is_known

    def watch(self, values: Iterable[Value]) -> None:
        self.builder.steps += [Step(require_finite, {Role.SOURCE: self.tensor(value)}) for value in values]

    def run(self, nodes: Sequence[Node]) -> None:
        """Each primitive takes as many of the nodes after it as it can."""
        while nodes:
            node, *nodes = nodes
            if unary := as_unary(node):
                made: Any = elements.unary(unary[0], self.tensor(unary[1]))
            else:
                found: Any = select_kernel("onednn", node)
                op, operands = resolve(node.op, self.bindings), map(self.tensor, node.inputs)
                made = found.implementation(self.builder, op, self.shape(node.output), *operands)
            if isinstance(made, Tensor):
                self.tensors[node.output] = made
            else:
                nodes = nodes[self._launch(*_first_tuned(made), node, nodes if _takes_post_ops(node) else ()) :]

    def _launch(self, launch: Launch, alone: Choice, anchor: Node, chain: Sequence[Node]) -> int:
        """Gives how many nodes of the chain went with it."""
        layout, nodes = alone.layout(Role.RESULT, launch.result.shape), [anchor, *chain]
        choice, extras, count = alone, {}, 0
        for length in range(len(chain), 0, -1):
            with contextlib.suppress(Refusal):
                post_ops, tensors = self._post_ops(launch, layout, nodes[: length + 1])
                bias = row_major(tensors[Role.BIAS].shape) if Role.BIAS in tensors else None
                if (fused := launch.choose(layout, bias, post_ops)).is_tuned:
                    choice, extras, count = fused, tensors, length
                    break
        addend, result = extras.pop(Role.RESULT, None), scratch_tensor(layout)
        operands = {
            role: self.builder.laid_out(x, choice.layout(role, x.shape))
            for role, x in (launch.operands | extras).items()
        }
        if addend is not None:
            self.builder.copy(addend, result)
        self.builder.add(choice, {**operands, Role.RESULT: result})
        self.tensors[nodes[count].output] = result.transposed(inverse(launch.order))
        return count

    def _post_ops(
        self, launch: Launch, result: Layout, nodes: Sequence[Node]
    ) -> tuple[list[PostOp], dict[int, Tensor]]:
        """With the tensors that they read. One in the role of the result is to be added to."""
        post_ops = list(launch.post_ops)
        tensors: dict[int, Tensor] = {}
        per_channel = tuple(size if axis == launch.channel_axis else 1 for axis, size in enumerate(result.shape))
        for previous, node in itertools.pairwise(nodes):
            if unary := as_unary(node):
                post_ops.append(unary[0])
                continue
            [other] = [self.tensor(x).transposed(launch.order) for x in node.inputs if x is not previous.output]
            algorithm = BINARY[function_of(node)]
            adds_to_product = algorithm == Algorithm.ADD and launch.bias_rank and not post_ops
            if adds_to_product and other.shape == per_channel and previous is nodes[0]:
                tensors[Role.BIAS] = self.builder.reshaped(other, (*[1] * (launch.bias_rank - 1), max(per_channel)))
            elif adds_to_product and other.shape == result.shape:
                post_ops.append(Accumulate())
                tensors[Role.RESULT] = other
            elif max(other.shape) == 1 or (launch.channel_axis and other.shape in (result.shape, per_channel)):
                tensors[post_op_role(len(post_ops))] = other
                post_ops.append(Binary(algorithm, result if other.shape == result.shape else row_major(other.shape)))
            else:
                raise Refusal("an operand repeats along other axes")
        return post_ops, tensors

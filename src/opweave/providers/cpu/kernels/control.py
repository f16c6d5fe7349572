"""Branches and loops that run without leaving native code."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.ir import dims
from opweave.ir.dims import Dim, Symbol
from opweave.ir.graph import Node, Value
from opweave.ir.primitive import Requirement
from opweave.ir.prims.control import ROWS_DIFFER, Cond, While
from opweave.loops.fusion import Access
from opweave.providers.cpu import tape
from opweave.providers.cpu.kernels.registration import cpu_kernel
from opweave.providers.cpu.lowering import Lowering, byte_size
from opweave.providers.cpu.tape import Temporary
from opweave.providers.registry import select_kernel


def _leaves_native_code(node: Node) -> str | None:
    found = (select_kernel("cpu", inner) for graph in node.op.subgraphs for inner in graph.nodes)
    return next((reason for reason in found if isinstance(reason, str)), None)


def _sizes(symbols: Sequence[Symbol], declared: Sequence[Value], given: Sequence[Value]) -> dict[Symbol, Dim]:
    """What the given values have where the declared ones have these symbols."""
    pairs = [pair for a, b in zip(declared, given) for pair in zip(a.shape[::-1], b.shape[::-1])]
    return {symbol: size for symbol in symbols for stand_in, size in pairs if stand_in == symbol.dim}


def _assign(lowering: Lowering, values: dict[Symbol, Dim]) -> None:
    lowering.steps.append(tape.Assign(tuple(values), tuple(values.values()), lowering.origins))


@cpu_kernel(Cond, [Access.STORED], constraint=_leaves_native_code)
def cond(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Cond)
    condition, *operands = map(lowering.stored, node.inputs)
    results = [Temporary(byte_size(value.tensor)) for value in node.outputs]
    blocks = []
    for branch in node.op.subgraphs:
        inputs, operands = operands[: len(branch.inputs)], operands[len(branch.inputs) :]
        with lowering.block() as steps:
            for buffer, value, result in zip(lowering.graph(branch, inputs), branch.outputs, results):
                lowering.transfer(buffer, byte_size(value.tensor), result)
            _assign(lowering, _sizes(node.op.fresh, node.outputs, branch.outputs))
        blocks.append(steps)
    lowering.steps.append(tape.Branch(condition, *blocks))
    lowering.buffers.update(zip(node.outputs, results))


@cpu_kernel(While, [Access.STORED], constraint=_leaves_native_code)
def loop(lowering: Lowering, node: Node) -> None:
    op = node.op
    assert isinstance(op, While)
    body, state_size = op.body, 1 + op.carried  # The condition is carried like any other value.
    finals, stacked, rows = node.outputs[: op.carried], node.outputs[op.carried :], body.outputs[state_size:]
    operands = list(map(lowering.stored, node.inputs))
    state = [lowering.transfer(buffer, byte_size(x.tensor)) for buffer, x in zip(operands, node.inputs[:state_size])]
    stacks, counter, count = [lowering.allocate(0) for _ in stacked], lowering.allocate(8), Symbol("iteration")
    _assign(lowering, {count: 0, **dict.fromkeys(op.fresh, 0), **_sizes(op.varying, finals, node.inputs[1:])})

    with lowering.block() as steps:
        steps.append(tape.WriteDim(counter, count.dim))
        results = lowering.graph(body, [counter, *state[1:], *operands[state_size:]])
        for buffer, row, stack, whole in zip(results[state_size:], rows, stacks, stacked):
            for size, earlier in zip(row.shape, whole.shape[1:]):
                same = dims.either(dims.equal(count.dim, 0), dims.equal(size, earlier))
                steps.append(tape.Require(Requirement(same, ROWS_DIFFER, (whole.shape[1:], row.shape)), node.origins))
            steps.append(tape.AppendRow(buffer, stack, count.dim, byte_size(row.tensor), node.origins))
        # In two steps, because one carried value may be the next value of another.
        changed = [each for each in zip(results, body.outputs, state) if each[0] is not each[2]]
        staged = [lowering.transfer(buffer, byte_size(value.tensor)) for buffer, value, _ in changed]
        for buffer, (_, value, carried) in zip(staged, changed):
            lowering.transfer(buffer, byte_size(value.tensor), carried)
        lengths = {symbol: count.dim + 1 for symbol in op.fresh if any(x.shape[0] == symbol.dim for x in stacked)}
        sizes = _sizes(op.varying, finals, body.outputs[1:]) | _sizes(op.fresh, stacked, rows)
        _assign(lowering, {count: count.dim + 1, **lengths, **sizes})

    may_continue = 1 if op.limit is None else dims.less(count.dim, op.limit)
    lowering.steps.append(tape.Repeat(state[0], may_continue, steps, node.origins))
    lowering.buffers.update(zip(node.outputs, [*state[1:], *stacks]))

"""Checks that a graph is well formed. A failure is a fault in opweave, not in a model."""

from __future__ import annotations

from opweave.ir.dims import Symbol
from opweave.ir.graph import Graph, Node
from opweave.ir.primitive import mentioned_symbols
from opweave.ir.prims.control import Cond, While
from opweave.ir.types import TensorType, Type


class MalformedGraphError(AssertionError):
    pass


def verify(graph: Graph, bound: frozenset[Symbol] = frozenset()) -> None:
    """`bound` are the symbols that have values on entry, beside those in the inputs' types."""
    defined = set(graph.inputs)
    known = set(bound).union(mentioned_symbols(tuple(value.type for value in graph.inputs)))
    for node in graph.nodes:
        _expect(defined.issuperset(node.inputs), node, "uses a value before it is defined")
        inferred = node.op.infer(*(value.type for value in node.inputs))
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        _expect(types == tuple(value.type for value in node.outputs), node, "has types that its rule does not give")
        known.update(node.op.binds)
        used = mentioned_symbols((node.op, *types))
        _expect(known.issuperset(used), node, "uses a symbol before it is bound")
        _verify_signatures(node)
        for subgraph in node.op.subgraphs:
            verify(subgraph, frozenset(known))
        defined.update(node.outputs)
    if not defined.issuperset(graph.outputs):
        raise MalformedGraphError("an output is not defined")


def _verify_signatures(node: Node) -> None:
    op = node.op
    if isinstance(op, Cond):
        pairs = [(node.inputs[1:], op.if_true.inputs + op.if_false.inputs)]
        pairs += [(tuple(branch.outputs), list(node.outputs)) for branch in op.subgraphs]
    elif isinstance(op, While):
        carried = slice(1, 1 + op.carried)
        pairs = [(node.inputs[1:], op.body.inputs[1:]), (tuple(op.body.outputs[carried]), op.body.inputs[carried])]
    else:
        return
    for given, declared in pairs:
        fits = len(given) == len(declared) and all(_fits(a.type, b.type, op.binds) for a, b in zip(given, declared))
        _expect(fits, node, "does not agree with its subgraph")


def _fits(given: Type, declared: Type, free: tuple[Symbol, ...]) -> bool:
    if not isinstance(declared, TensorType):
        return True
    if not isinstance(given, TensorType) or (given.dtype, given.rank) != (declared.dtype, declared.rank):
        return False
    return all(a == b or any(b == symbol.dim for symbol in free) for a, b in zip(given.shape, declared.shape))


def _expect(holds: bool, node: Node, fault: str) -> None:
    if not holds:
        raise MalformedGraphError(f"{node.op.name} from {', '.join(map(str, node.origins)) or 'nowhere'} {fault}")

"""A file's local functions. Each call is read anew, so a small file can stand for a graph of any size."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from onnx import AttributeProto, FunctionProto, NodeProto

from opweave.errors import InvalidModelError, OutOfMemoryError, UnsupportedError
from opweave.limits import beyond, current_limits, memory_excess

Key: TypeAlias = tuple[str, str, str]  # The domain, the name and the overload.
Functions: TypeAlias = Mapping[Key, FunctionProto]


class _Size(NamedTuple):
    nodes: int
    function_bytes: int


def _total(parts: Iterable[_Size]) -> _Size:
    return _Size(*map(sum, zip(*parts)))


def called_by(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def check_inlined_size(main: Sequence[NodeProto], functions: Functions) -> None:
    """Apply the limits to the graph as it is with every call inlined, in time that grows only with the file."""
    limits = current_limits()

    @functools.cache
    def of_function(key: Key, depth: int) -> _Size:
        function = functions[key]
        own = _Size(0, function.ByteSize())
        return _total([own, of_nodes(function.node, depth), *of_graphs(function.attribute_proto, depth)])

    def of_graphs(attributes: Iterable[AttributeProto], depth: int) -> list[_Size]:
        return [of_nodes(each.g.node, depth) for each in attributes if each.type == AttributeProto.GRAPH]

    def of_nodes(nodes: Sequence[NodeProto], depth: int) -> _Size:
        if depth > limits.nesting:
            raise InvalidModelError(f"the nesting of its subgraphs and functions is {beyond('nesting')}.")
        parts = [_Size(len(nodes), 0)]
        for node in nodes:
            parts += of_graphs(node.attribute, depth + 1)
            if functions and (key := called_by(node)) in functions:
                parts.append(of_function(key, depth + 1))
        return _total(parts)

    count, size = of_nodes(main, 0)
    if count > limits.nodes:
        raise UnsupportedError(f"its nodes number {beyond('nodes')}.")
    if cause := memory_excess(size):
        raise OutOfMemoryError(f"with every call of a function counted, {cause}")

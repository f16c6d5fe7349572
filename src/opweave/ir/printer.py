"""Graphs as text, for people."""

from __future__ import annotations

from typing import Any

from opweave.ir.graph import Graph, Value
from opweave.ir.primitive import Requirement
from opweave.ir.prims.leaves import Constant
from opweave.ir.types import format_shape


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, {}))


def _lines(graph: Graph, names: dict[Value, str]) -> list[str]:
    def declare(values: Any) -> str:
        return ", ".join(f"{names.setdefault(value, f'%{len(names)}')}: {value.type}" for value in values)

    lines = [f"graph({declare(graph.inputs)}):"]
    for node in graph.nodes:
        if isinstance(node.op, Constant):
            attributes = [str(node.op.array.tolist()) if node.op.array.size <= 8 else "..."]
        else:
            fields = [(name, _attribute(item)) for name, item in vars(node.op).items() if item != node.op.name]
            attributes = [f"{name}={text}" for name, text in fields if text]
        arguments = ", ".join([names[value] for value in node.inputs] + attributes)
        lines.append(f"  {declare(node.outputs)}{' = ' * bool(node.outputs)}{node.op.name}({arguments})")
        for subgraph in node.op.subgraphs:
            lines += [f"    {line}" for line in _lines(subgraph, names)]
    return [*lines, f"  return {', '.join(names[value] for value in graph.outputs)}"]


def _attribute(item: Any) -> str:
    if isinstance(item, Graph) or callable(item):
        return ""
    if isinstance(item, Requirement):
        return str(item.condition)
    return format_shape(item) if isinstance(item, tuple) else str(item)

"""Portable rewrites. Each keeps the graph's answers; `docs/architecture.md` says what that allows."""

from __future__ import annotations

from collections.abc import Callable

from opweave.ir.graph import Graph, Node
from opweave.passes import layout, recognise, simplify, weights  # noqa: F401  Importing registers the rules.
from opweave.passes.rewriting import Stage, expand_composites, remove_dead_nodes, run_stage


def optimise(graph: Graph, is_claimed: Callable[[Node], bool]) -> Graph:
    """`is_claimed` says which composites a provider will run whole; the others are decomposed."""
    graph = remove_dead_nodes(graph)
    for stage in Stage:
        graph = run_stage(graph, stage)
    expanded = expand_composites(graph, is_claimed)
    return graph if expanded is graph else run_stage(expanded, Stage.SIMPLIFY)

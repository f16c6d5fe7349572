"""One way into a model: a plan for a choice of outputs, with the binding of its inputs' sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave.errors import printable
from opweave.frontends.source import SourceModel, TensorSpec
from opweave.frontends.translation import Scope, translate
from opweave.ir.dims import MAX_OPEN_DIM, Bindings, Symbol
from opweave.ir.graph import Graph
from opweave.ir.types import TensorType, Type, UnknownType
from opweave.runtime.compiler import compile_graph
from opweave.runtime.placement import Placement
from opweave.runtime.plan import Plan


@dataclass(frozen=True)
class Entry:
    inputs: tuple[TensorSpec, ...]  # Only those that the outputs depend on.
    open_dims: tuple[tuple[int, int, Symbol], ...]  # The input, the axis, and the symbol for its size.
    output_types: tuple[Type, ...]
    plan: Plan

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> Bindings | None:
        """None if sizes differ that this plan takes to be equal."""
        bindings: Bindings = {}
        for at, axis, symbol in self.open_dims:
            if bindings.setdefault(symbol, shapes[at][axis]) != shapes[at][axis]:
                return None
        return bindings


def compile_entry(
    source: SourceModel,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[str],
    placement: Placement,
    *,
    trust_names: bool,
) -> Entry:
    """With `trust_names`, open dims of one name are taken to be equal. That gives better code, but files may lie."""
    source.files.check_unchanged()
    operations = source.graph.needed_for(outputs)
    read = {name for operation in operations for name in operation.reads()}.union(outputs)
    needed = tuple(spec for spec in inputs if spec.name in read)
    scope = Scope(Graph(), source.files, source.graph.constants)
    named: dict[object, Symbol] = {}
    open_dims = []
    for at, spec in enumerate(needed):
        if spec.dtype is None or spec.shape is None:
            scope.values[spec.name] = scope.graph.add_input(UnknownType())
            continue
        symbols = {}
        for axis, size in enumerate(spec.shape):
            if not isinstance(size, int):
                key = size if trust_names and size and size[0].isalpha() else (at, axis)
                symbol = Symbol(printable(size or f"{spec.name}.shape[{axis}]"), high=MAX_OPEN_DIM)
                symbols[axis] = named.setdefault(key, symbol)
                open_dims.append((at, axis, symbols[axis]))
        shape = tuple(size if isinstance(size, int) else symbols[axis].dim for axis, size in enumerate(spec.shape))
        scope.values[spec.name] = scope.graph.add_input(TensorType(spec.dtype, shape))
    scope.graph.outputs = translate(scope, operations, outputs)
    types = tuple(value.type for value in scope.graph.outputs)
    return Entry(needed, tuple(open_dims), types, compile_graph(scope.graph, placement))

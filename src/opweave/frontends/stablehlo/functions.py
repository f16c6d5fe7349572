"""From the functions of a module to `SourceGraph`s."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import opweave.frontends.stablehlo.operators  # noqa: F401  Importing registers the translations.
from opweave.errors import InvalidModelError, UnsupportedError, printable, quoted
from opweave.frontends.source import Operation, SourceGraph
from opweave.frontends.stablehlo.attributes import TOKEN, Tables, text_of
from opweave.frontends.stablehlo.bytecode import MAX_NAME, Op, Region
from opweave.frontends.stablehlo.cursor import Cursor
from opweave.frontends.stablehlo.signatures import (
    COMPOSITES,
    CUSTOM_CALLS,
    FORMS,
    Annotated,
    Body,
    NodeContext,
    call_translation,
)
from opweave.frontends.translation import Scope
from opweave.ir.containers import ItemType
from opweave.ir.graph import Value
from opweave.ir.origins import SourceNode
from opweave.ir.types import TensorType
from opweave.limits import beyond, current_limits

_STORED = {
    "vhlo.func_v1": "arg_attrs function_type res_attrs sym_name sym_visibility",
    "vhlo.call_v1": "callee",
    **dict.fromkeys(("vhlo.composite_v1", "vhlo.composite_v2"), "composite_attributes decomposition name version"),
    **dict.fromkeys(
        ("vhlo.custom_call_v1", "vhlo.custom_call_v2"),
        "api_version backend_config call_target_name called_computations has_side_effect",
    ),
}
_CONFIGURATIONS = ("mhlo.attributes", "mhlo.backend_config", "backend_config")  # Of a custom call, by precedence.


@dataclass(frozen=True)
class Function:
    graph: SourceGraph
    inputs: Sequence[ItemType]
    results: Sequence[ItemType]  # The graph's further outputs come from checks.
    nodes: int  # With every call counted.

    @property
    def count(self) -> int:
        return len(self.results)


class _Meaning(NamedTuple):
    """How an operation is translated."""

    kind: str
    choices: Sequence[Callable[..., Any]]  # The first that gives results counts.
    functions: Sequence[Function]
    attributes: Mapping[str, Any]
    operands: Sequence[int]


def _name(value: int) -> str:
    return f"%{value}"


def _hand_on(*operands: Value) -> Sequence[Value]:
    return operands


def _give_nothing(*operands: Value) -> Sequence[Value]:
    return ()


def _refuse(*operands: Value) -> Sequence[Value]:
    raise UnsupportedError("opweave does not support this operator. Export the function for one CPU, and without it.")


def _run_body(*operands: Value, node: NodeContext) -> Sequence[Value]:
    return node.bodies[0].within(node.graph, operands)


# What places tensors on devices, and the casts around it.
_PLACING = {
    "builtin.unrealized_conversion_cast": _hand_on,
    "sdy.propagation_barrier": _hand_on,
    "sdy.reshard": _hand_on,
    "sdy.sharding_constraint": _hand_on,
    "sdy.sharding_group": _give_nothing,
}


class Module:
    def __init__(self, file: str, module: Op, tables: Tables) -> None:
        self._file, self._tables = file, tables
        listed = [op for region in module.regions for op in region.operations]
        self._definitions = {
            text_of(self._attributes(op).get("sym_name")): op for op in listed if op.name == "vhlo.func_v1"
        }
        if not self._definitions:
            advice = "Serialise it with jax.export, or as a portable artifact"
            raise UnsupportedError(f"it is MLIR bytecode, but has no function of the vhlo dialect. {advice}.")
        self._functions: dict[str, Function] = {}
        self._callers: list[str] = []
        self.unsupported: dict[str, list[str]] = defaultdict(list)

    def function(self, named: object) -> Function:
        name = text_of(named)
        if name not in self._functions:
            if name not in self._definitions or not self._definitions[name].regions:
                raise InvalidModelError(f"it needs the function {quoted(name)}, which it does not define.")
            if name in self._callers or len(self._callers) >= current_limits().nesting:
                raise UnsupportedError(f"its functions are recursive, or their nesting is {beyond('nesting')}.")
            self._callers.append(name)
            self._functions[name] = self._region(self._definitions[name].regions[0])
            self._callers.pop()
        return self._functions[name]

    def _types(self, places: Sequence[int]) -> list[ItemType]:
        """What is not a tensor has no dtype."""
        return [each if isinstance(each, ItemType) else ItemType(None, None) for each in map(self._tables.type, places)]

    def _region(self, region: Region) -> Function:
        if not region.operations or region.operations[-1].name != "vhlo.return_v1":
            raise InvalidModelError("it is damaged: a region does not end in a return.")
        meanings = list(map(self._meaning, region.operations[:-1]))
        nodes = len(meanings) + sum(each.nodes for meaning in meanings for each in meaning.functions)
        if nodes > current_limits().nodes:
            raise UnsupportedError(f"with every call of a function counted, its nodes number {beyond('nodes')}.")
        operations = list(map(self._operation, region.operations, meanings))
        results = list(map(_name, region.operations[-1].operands))
        checks = [name for operation in operations for name in operation.outputs if name.startswith("\0")]
        graph = SourceGraph(tuple(map(_name, region.arguments)), (*results, *checks), operations, {})
        types = dict(zip(region.arguments, region.types))
        types |= {value: kind for op in region.operations for value, kind in zip(op.results, op.types)}
        outer = [ItemType(None, None)]  # A region may give a value from around it.
        declared = [
            (self._types([types[value]]) if value in types else outer)[0] for value in region.operations[-1].operands
        ]
        return Function(graph, self._types(region.types), declared, nodes)

    def _attributes(self, op: Op) -> ChainMap[str, Any]:
        """Not copied, because any number of operations may share one large dictionary."""
        stored = {}
        if op.properties is not None:
            cursor = Cursor(op.properties)
            names = FORMS[op.name].stored if op.name in FORMS else _STORED.get(op.name, "").split()
            stored = {name: self._tables.attribute(cursor.number()) for name in names}
        return ChainMap(stored, _entries(None if op.attributes is None else self._tables.attribute(op.attributes)))

    def _meaning(self, op: Op) -> _Meaning:
        attributes, kind = self._attributes(op), op.name.removeprefix("vhlo.").rsplit("_v", 1)[0]
        regions = list(map(self._region, op.regions)) if op.name.startswith("vhlo.") else []
        if op.name == "vhlo.call_v1":
            return _Meaning(kind, [_run_body], [self.function(attributes.get("callee"))], attributes, op.operands)
        if kind == "composite" and op.name in _STORED:
            kind, body = text_of(attributes.get("name"))[:MAX_NAME], self.function(attributes.get("decomposition"))
            choices = [COMPOSITES[kind], _run_body] if kind in COMPOSITES else [_run_body]
            return _Meaning(kind, choices, [body], _entries(attributes.get("composite_attributes")), op.operands)
        if kind == "custom_call" and op.name in _STORED:
            return self._custom_call(op, attributes)
        known = FORMS[op.name].function if op.name in FORMS else _PLACING.get(op.name)
        return _Meaning(kind, [known] if known else [], regions, attributes, op.operands)

    def _custom_call(self, op: Op, attributes: ChainMap[str, Any]) -> _Meaning:
        target, called = text_of(attributes.get("call_target_name"))[:MAX_NAME], attributes.get("called_computations")
        functions = list(map(self.function, called[:1])) if isinstance(called, tuple) else []  # None takes more.
        settings = ChainMap(*(_entries(attributes.get(name)) for name in _CONFIGURATIONS), attributes)
        # With open sizes, further operands give the shapes of the results, which we work out ourselves.
        listed = settings.get("indices_of_shape_operands")
        shapes = set(listed.flat[: len(op.operands)].tolist()) if isinstance(listed, np.ndarray) else set()
        operands = [each for at, each in enumerate(op.operands) if at not in shapes]
        choices = [CUSTOM_CALLS[target]] if target in CUSTOM_CALLS else []
        return _Meaning(f"custom call {target}", choices, functions, settings, operands)

    def _operation(self, op: Op, meaning: _Meaning) -> Operation:
        kind, choices, functions, attributes, _ = meaning
        location = self._tables.attribute(op.location)
        name = location if isinstance(location, str) else _name(op.results[0]) if op.results else kind
        if not choices:
            self.unsupported[kind if op.name in _STORED else op.name].append(name)
        source = SourceNode(self._file, name, kind, f"StableHLO {printable(kind)}")
        declared = self._types(op.types)
        checks = attributes.get("has_side_effect") is True or any(
            len(each.graph.outputs) > each.count for each in functions
        )

        def translate(scope: Scope, operands: Sequence[Value | None]) -> Sequence[Value]:
            node = NodeContext(scope.graph, declared, [Body(scope, each.graph, each.count) for each in functions])
            attempts = (call_translation(choice, node, operands, attributes) for choice in choices or [_refuse])
            results = next((each for each in attempts if each is not None), [])
            _check_results(results, declared)
            return [*results, *[scope.graph.constant(True)] * checks]

        outputs = (*map(_name, op.results), *[f"\0{id(op)}"] * checks)
        graphs = tuple(each.graph for each in functions)
        inputs = tuple(map(_name, meaning.operands))
        return Annotated(source, inputs, outputs, translate, graphs, kind=kind, attributes=attributes)


def _entries(attribute: Any) -> dict[str, Any]:
    return attribute if isinstance(attribute, dict) else {}


def _check_results(results: Sequence[Value], declared: Sequence[ItemType]) -> None:
    if len(results) != len(declared):
        raise InvalidModelError(f"it gives {len(results)} results, but declares {len(declared)}.")
    for result, wanted in zip(results, declared):
        if (
            wanted.dtype is not None
            and wanted != TOKEN
            and isinstance(result.type, TensorType)
            and result.dtype != wanted.dtype
        ):
            raise InvalidModelError(f"it gives {result.type}, but declares {wanted}.")

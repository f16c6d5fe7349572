"""From an ONNX file to a `SourceModel`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto, helper

import opweave.frontends.onnx.operators  # noqa: F401  Importing registers the translations.
from opweave.errors import InvalidModelError, OpweaveError, printable, quoted
from opweave.frontends.files import Files
from opweave.frontends.onnx.block_size import note_block_size
from opweave.frontends.onnx.declarations import read_input_spec, read_spec
from opweave.frontends.onnx.functions import Functions, called_by, check_inlined_size
from opweave.frontends.onnx.signatures import NodeContext, call_translation
from opweave.frontends.onnx.tensors import TensorReader
from opweave.frontends.onnx.wire import parse_model, text
from opweave.frontends.registry import find_translation, versions_of
from opweave.frontends.source import Operation, SourceGraph, SourceModel, unsupported_operators
from opweave.frontends.translation import Scope
from opweave.ir.graph import Value
from opweave.ir.origins import SourceNode
from opweave.limits import check_time


def read_onnx(files: Files) -> SourceModel:
    try:
        model, raw_data = parse_model(files.content)
        if not model.opset_import and model.ir_version >= 3:
            raise InvalidModelError("it names no operator set, so it is truncated or damaged.")
        functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        check_inlined_size(model.graph.node, functions)
        reader = _Reader(files, TensorReader(files), _opsets(model.opset_import) or {"": 1}, functions)
        graph = reader.graph(model.graph, raw_data)
        inputs = [read_input_spec(each) for each in model.graph.input]
        outputs = tuple(map(read_spec, model.graph.output))
    except OpweaveError as error:
        raise files.named_in(error) from None
    if reader.unsupported:
        advice = "`opweave ops` lists the supported operators. Export the model without these."
        raise unsupported_operators(files, reader.unsupported, advice)
    if graph.outer:
        user = next((op.source for op in graph.operations if graph.outer[0] in op.reads()), files.name)
        raise InvalidModelError(f"{user}:\n  it reads {quoted(graph.outer[0])}, which nothing in the model defines.")
    required = tuple(spec for spec in inputs if spec.name not in graph.constants)
    defaulted = tuple(spec for spec in inputs if spec.name in graph.constants)
    return SourceModel("ONNX", files, graph, required, defaulted, outputs)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(text, names))


@dataclass(frozen=True)
class _Reader:
    files: Files
    tensors: TensorReader
    opsets: Mapping[str, int]
    functions: Functions
    arguments: Mapping[str, Any] = field(default_factory=dict)  # The attributes of the function being read.
    absent: frozenset[str] = frozenset()  # Its inputs that the call leaves out.
    unsupported: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def graph(self, graph: GraphProto, raw_data: Sequence[memoryview | None] = ()) -> SourceGraph:
        stored = zip(graph.initializer, raw_data or [None] * len(graph.initializer))
        constants = {text(tensor.name): self.tensors.dense(tensor, raw) for tensor, raw in stored}
        for sparse in graph.sparse_initializer:
            constants[text(sparse.values.name)] = self.tensors.sparse(sparse)
        note_block_size(graph.node, constants)
        inputs = tuple(name for name in _names(each.name for each in graph.input) if name not in constants)
        outputs = _names(each.name for each in graph.output)
        declared = {spec.name: spec for spec in map(read_spec, (*graph.input, *graph.output))}
        reader = replace(self, absent=self.absent.difference(inputs, constants))
        return SourceGraph(inputs, outputs, list(map(reader.operation, graph.node)), constants, declared)

    def operation(self, node: NodeProto) -> Operation:
        domain, op, outputs = _domain(node.domain), text(node.op_type), _names(node.output)
        inputs = tuple("" if name in self.absent else name for name in _names(node.input))
        opset, title = self.opsets.get(domain), printable(f"{domain or 'ONNX'} {op}")
        name = text(node.name) or next(filter(None, outputs), op)
        source = SourceNode(self.files.name, name, op, title if opset is None else f"{title}, opset {opset}")
        check_time()
        attributes = self.attributes(node.attribute)
        if function := self.functions.get(called_by(node)):
            return self.call(function, source, inputs, outputs, attributes)
        found = None if opset is None else find_translation("onnx", domain, op, opset)
        if found is None:
            versions = versions_of("onnx", domain, op)
            known = f" (supported for opsets {', '.join(map(str, versions))})" if versions else ""
            self.unsupported[source.dialect + known].append(name)
        output_count = max((at + 1 for at, output in enumerate(outputs) if output), default=0)

        def translate(scope: Scope, values: Sequence[Value | None]) -> Sequence[Value]:
            assert found is not None
            return call_translation(found.function, NodeContext(scope, output_count, len(outputs)), values, attributes)

        subgraphs = tuple(each for each in attributes.values() if isinstance(each, SourceGraph))
        return Operation(source, inputs, outputs, translate, subgraphs)

    def call(
        self,
        function: FunctionProto,
        source: SourceNode,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        attributes: Mapping[str, Any],
    ) -> Operation:
        if len(inputs) > len(function.input) or len(outputs) > len(function.output):
            counts = f"{len(function.input)} inputs and {len(function.output)} outputs"
            raise InvalidModelError(f"{source}:\n  it has more than its function's {counts}.")
        arguments = {**self.attributes(function.attribute_proto), **attributes}
        given = tuple(formal for formal, actual in zip(_names(function.input), inputs) if actual)
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        absent = frozenset(_names(function.input)) - set(given)
        reader = replace(self, opsets=opsets, arguments=arguments, absent=absent)
        operations = list(map(reader.operation, function.node))
        body = SourceGraph(given, _names(function.output[: len(outputs)]), operations, {})

        def translate(scope: Scope, values: Sequence[Value | None]) -> Sequence[Value]:
            return scope.call(body, scope.graph, [value for value in values if value])

        return Operation(source, inputs, outputs, translate, (body,))

    def attributes(self, attributes: Iterable[AttributeProto]) -> dict[str, Any]:
        # A name that starts with two underscores is a tool's own note.
        values = {text(each.name): self.attribute(each) for each in attributes if text(each.name)[:2] != "__"}
        return {name: value for name, value in values.items() if value is not None}

    def attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return self.arguments.get(attribute.ref_attr_name)
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.tensors.dense(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.sparse(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return self.graph(attribute.g)
            case AttributeProto.TYPE_PROTO:
                return read_spec(ValueInfoProto(type=attribute.tp))
            case AttributeProto.STRING:
                return text(attribute.s)
            case AttributeProto.STRINGS:
                return tuple(map(text, attribute.strings))
            case AttributeProto.UNDEFINED:
                raise InvalidModelError(f"attribute {quoted(text(attribute.name))} has no type.")
        value = helper.get_attribute_value(attribute)
        return tuple(value) if isinstance(value, list) else value

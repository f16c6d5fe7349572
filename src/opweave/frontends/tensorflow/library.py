"""The graph and the functions of a file, as nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opweave.errors import InvalidModelError, OpweaveError, UnsupportedError, quoted
from opweave.frontends.tensorflow.messages import Message, operator_signatures
from opweave.frontends.tensorflow.nodes import Function, FunctionName, Node, node_from
from opweave.ir.origins import SourceNode
from opweave.limits import beyond, current_limits

_UNKNOWN_OUTPUTS = 256
_MAX_FILLED_BYTES = 1 << 24  # An attribute that names its caller's twice doubles with each call.


class Library:
    """The top-level nodes of a GraphDef, and its functions."""

    def __init__(self, file: str, graph: Message) -> None:
        self.file, self.producer_version = file, graph.versions.producer
        self._definitions = {each.signature.name: each for each in graph.library.function}
        self.gradients = {each.function_name: each.gradient_func for each in graph.library.gradient}
        self._functions: dict[object, Function] = {}
        self.nodes = self._by_name(self.node(each, "", each.attr) for each in graph.node)

    def is_function(self, op: str) -> bool:
        return op in self._definitions and op not in operator_signatures()

    def node(self, proto: Message, scope: str, attributes: Mapping[str, Message]) -> Node:
        signature = self._definitions[proto.op].signature if self.is_function(proto.op) else None
        return node_from(self.file, proto, scope, attributes, signature)

    def function(self, named: FunctionName) -> Function:
        if named.name not in self._definitions:
            raise InvalidModelError(f"it calls the function {quoted(named.name)}, which the file does not define.")
        definition = self._definitions[named.name]
        given = {each.name: each.default_value for each in definition.signature.attr if each.HasField("default_value")}
        given |= {
            each.name: named.attributes[each.name]
            for each in definition.signature.attr
            if each.name in named.attributes
        }
        key = (named.name, *((name, value.SerializeToString()) for name, value in sorted(given.items())))
        if key not in self._functions:
            self._functions[key] = self._instantiate(definition, given)
        return self._functions[key]

    def _by_name(self, nodes: Iterable[Node]) -> dict[str, Node]:
        by_name: dict[str, Node] = {}
        for node in nodes:
            if by_name.setdefault(node.name, node) is not node:
                raise node.blamed(InvalidModelError("another node has the same name."))
        return by_name

    def _instantiate(self, definition: Message, given: Mapping[str, Message]) -> Function:
        name, signature = definition.signature.name, definition.signature
        protos = definition.node_def
        nodes = self._by_name(self.node(each, f"{name}/", _filled(each.attr, given)) for each in protos)
        call = Node(SourceNode(self.file, name, name, "a function"), name, name, (), (), given, signature)
        arguments = {each.name: call.count_of(each) for each in signature.input_arg}
        total = 0

        def tensors(reference: str) -> list[str]:
            """A function's nodes read "argument", "node:output" or "node:output:index"."""
            nonlocal total
            owner, *rest = reference.split(":")
            is_argument = owner in arguments and (not rest or rest[0].isdecimal())
            if is_argument:
                places = range(arguments[owner])
            else:
                places = _output_places(nodes[owner], rest.pop(0)) if owner in nodes and rest else range(0)
            if rest and rest[0].isdecimal() and int(rest[0]) < len(places):
                places = places[int(rest[0]) :][:1]
            elif rest or not (places or owner in arguments):
                raise InvalidModelError(f"function {quoted(name)} reads {quoted(reference)}, which it does not define.")
            if (total := total + len(places) - 1) > current_limits().nodes:  # One name may stand for a long list.
                raise UnsupportedError(f"the tensors of function {quoted(name)} number {beyond('nodes')}.")
            if is_argument:
                return [f"{owner}\0:{at}" for at in places]  # An argument may share its name with a node.
            return [f"{owner}:{at if nodes[owner].signature else 0}" for at in places]

        for proto, node in zip(protos, nodes.values()):
            node.inputs = tuple(each for text in proto.input if not text.startswith("^") for each in tensors(text))
            node.controls = tuple(each for each in node.controls if each in nodes or each not in arguments)
        results = [each for output in signature.output_arg for each in tensors(definition.ret.get(output.name, ""))]
        # Functions from before there were control outputs run all their stateful nodes.
        stateful = [each.name for each in nodes.values() if each.signature is None or each.signature.is_stateful]
        must_run = tuple(sorted(definition.control_ret.values()) or stateful)
        parameters = tuple(each for argument in arguments for each in tensors(argument))
        return Function(name, parameters, tuple(results), nodes, must_run)


def _output_places(node: Node, name: str) -> range:
    if node.signature is None:  # It is reported as unsupported if it is needed.
        return range(_UNKNOWN_OUTPUTS)
    start = 0
    for argument in node.signature.output_arg:
        try:
            count = node.count_of(argument)
        except OpweaveError as error:
            raise node.blamed(error) from None
        if argument.name == name:
            return range(start, start + count)
        start += count
    return range(0)


def _filled(attributes: Mapping[str, Message], given: Mapping[str, Message]) -> Mapping[str, Message]:
    """The attributes of a function's node, with the caller's in place of placeholders."""
    if not given:
        return attributes
    filled = {}
    for name, value in attributes.items():
        if value.HasField("func"):
            copy = type(value)()
            copy.func.name = value.func.name
            for key, inner in _filled(value.func.attr, given).items():
                copy.func.attr[key].CopyFrom(inner)
            if copy.ByteSize() > _MAX_FILLED_BYTES:
                raise UnsupportedError(f"with its caller's filled in, attribute {quoted(name)} is too large.")
            value = copy
        filled[name] = given.get(value.placeholder, value) if value.placeholder else value
    return filled

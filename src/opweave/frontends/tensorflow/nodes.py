"""The nodes of graphs and functions, in one form."""

from __future__ import annotations

import re
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from opweave.errors import InvalidModelError, OpweaveError, listed, printable, quoted
from opweave.frontends.tensorflow.messages import Message, operator_signatures
from opweave.frontends.tensorflow.tensors import TYPE_NAMES, data_type, declared_shape, stored_array
from opweave.ir.dtypes import Array
from opweave.ir.origins import SourceNode

T = TypeVar("T")
MAX_LIST_LENGTH = 1 << 20  # Of the tensors in one input or output of a node.
PASS = "\0pass"  # The operator of a Switch at the head of a loop, as the body sees it.
_TENSOR_NAME = re.compile(r"(.*):(\d{1,9})", re.DOTALL)
_KINDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def split_name(tensor: str) -> tuple[str, int]:
    """The node and the output's index in "node:1" or "node"."""
    return (found[1], int(found[2])) if (found := _TENSOR_NAME.fullmatch(tensor)) else (tensor, 0)


def full_name(tensor: str) -> str:
    return "{}:{}".format(*split_name(tensor))


def producer(tensor: str) -> str:
    """The node in a full name."""
    return tensor.rpartition(":")[0]


@dataclass(frozen=True)
class FunctionName:
    name: str
    attributes: Mapping[str, Message] = field(default_factory=dict)


@dataclass(eq=False)
class Node:
    source: SourceNode
    name: str
    op: str
    inputs: tuple[str, ...]  # Full names.
    controls: tuple[str, ...]  # Nodes that must run first.
    stored: Mapping[str, Message]  # Its attributes, as the file has them.
    signature: Message  # None if neither TensorFlow nor the file's library defines the operator.
    decoded: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, attribute: str) -> Any:
        """An attribute, or its default. Strings are bytes, lists are tuples and a tensor is an array."""
        if attribute not in self.decoded:
            self.decoded[attribute] = _decoded(self._definition(attribute), self.raw(attribute))
        return self.decoded[attribute]

    def weights(self, attribute: str) -> Array:
        """A tensor that is kept only while something else has it. Most are packed into another array by then."""
        if (kept := self.decoded.get(key := f"{attribute}\0weak")) is None or (array := kept()) is None:
            array = _decoded(self._definition(attribute), self.raw(attribute))
            self.decoded[key] = weakref.ref(array)
        return array

    def raw(self, attribute: str) -> Message:
        if attribute in self.stored:
            return self.stored[attribute]
        if (definition := self._definition(attribute)).HasField("default_value"):
            return definition.default_value
        raise InvalidModelError(f"attribute {printable(attribute)} is required, but is missing.")

    def _definition(self, attribute: str) -> Message:
        if (found := next((each for each in self.signature.attr if each.name == attribute), None)) is None:
            raise InvalidModelError(f"{printable(self.op)} has no attribute {printable(attribute)}.")
        return found

    def defines(self, attribute: str) -> bool:
        return any(each.name == attribute for each in self.signature.attr)

    def types_of(self, argument: Message) -> Sequence[int]:
        """TensorFlow's number for the type of each tensor in one input or output of the signature."""
        if argument.type_list_attr:
            return self.raw(argument.type_list_attr).list.type
        return [self.raw(argument.type_attr).type if argument.type_attr else argument.type] * self.count_of(argument)

    def count_of(self, argument: Message) -> int:
        if argument.type_list_attr:
            return len(self.raw(argument.type_list_attr).list.type)
        if not (name := argument.number_attr):
            return 1
        if self._definition(name).type != "int":
            raise InvalidModelError(f"attribute {printable(name)} counts tensors, so it must be of type int.")
        if not 0 <= (count := self[name]) <= MAX_LIST_LENGTH:
            raise InvalidModelError(f"{printable(name)} is {count}, but it must be from 0 to {MAX_LIST_LENGTH}.")
        return int(count)

    @cached_property
    def input_arguments(self) -> list[tuple[Message, Sequence[int]]]:
        """Each input of the signature, with the types of its tensors."""
        self.check_input_count()
        return [(each, self.types_of(each)) for each in self.signature.input_arg]

    def check_input_count(self) -> None:
        if (count := sum(map(self.count_of, self.signature.input_arg))) != len(self.inputs):
            raise InvalidModelError(f"it has {len(self.inputs)} inputs, but takes {count}.")

    def grouped(self, inputs: Sequence[T]) -> list[list[T]]:
        """One list for each input of the signature."""
        rest = iter(inputs)
        return [[next(rest) for _ in types] for _, types in self.input_arguments]

    @cached_property
    def output_count(self) -> int:
        return sum(map(self.count_of, self.signature.output_arg))

    def output_type(self, index: int) -> int:
        for each in self.signature.output_arg:
            if index < (count := self.count_of(each)):
                if each.type_list_attr:
                    return int(self.raw(each.type_list_attr).list.type[index])
                return int(self.raw(each.type_attr).type if each.type_attr else each.type)
            index -= count
        raise InvalidModelError(f"it has only {self.output_count} outputs.")

    @property
    def outputs(self) -> list[str]:
        return [f"{self.name}:{at}" for at in range(self.output_count)]

    def blamed(self, error: OpweaveError) -> OpweaveError:
        return error if str(error).startswith(self.source.file) else type(error)(f"{self.source}:\n  {error}")


def _decoded(definition: Message, value: Message) -> Any:
    is_list = definition.type.startswith("list(")
    kind = definition.type[5:-1] if is_list else definition.type
    stored_as = _KINDS.get(kind, kind)
    if (found := value.WhichOneof("value")) not in (("list", None) if is_list else (stored_as,)):
        raise InvalidModelError(f"attribute {definition.name} holds {found}, but it must be of type {definition.type}.")
    items = list(getattr(value.list, stored_as)) if is_list else [getattr(value, stored_as)]
    if kind == "string" and (allowed := definition.allowed_values.list.s):
        for item in set(items).difference(allowed):
            choices, shown = listed([each.decode() for each in allowed]), quoted(item.decode(errors="replace"))
            raise InvalidModelError(f"attribute {definition.name} is {shown}, but it must be one of {choices}.")
    if definition.has_minimum and (least := definition.minimum) > (size := len(items) if is_list else items[0]):
        found = f"has {size} items" if is_list else f"is {size}"
        raise InvalidModelError(f"attribute {definition.name} {found}, but the least allowed is {least}.")
    results = tuple(map(_DECODERS[kind], items)) if kind in _DECODERS else tuple(items)
    return results if is_list else results[0]


_DECODERS: dict[str, Any] = {
    "type": data_type,
    "shape": declared_shape,
    "tensor": stored_array,
    "func": lambda named: FunctionName(named.name, named.attr),
}


def check_types(node: Node) -> None:
    for definition in node.signature.attr:
        if definition.type == "type" and (allowed := definition.allowed_values.list.type):
            number = node.raw(definition.name).type
            if number % 100 not in allowed:
                choices = ", ".join(TYPE_NAMES[each] for each in allowed)
                found = TYPE_NAMES.get(number, number)
                raise InvalidModelError(f"attribute {definition.name} is {found}, but it must be one of {choices}.")


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: tuple[str, ...]  # The names by which its nodes read its arguments.
    results: tuple[str, ...]
    nodes: Mapping[str, Node]
    must_run: tuple[str, ...] = ()  # Nodes that run for their effects.

    @cached_property
    def origins(self) -> list[str]:
        """For each result, the tensor that reaches it unchanged."""
        found = {name: name for name in self.parameters}
        for tensor in self.results:
            passed: dict[str, None] = {}
            while tensor not in found and tensor not in passed:
                passed[tensor], node = None, self.nodes.get(producer(tensor))
                if node is not None and node.op in ("Identity", PASS) and node.inputs:
                    tensor = node.inputs[0]
            found |= dict.fromkeys(passed, found.get(tensor, tensor))
        return [found[tensor] for tensor in self.results]


def node_from(
    file: str, proto: Message, scope: str, attributes: Mapping[str, Message], signature: Message = None
) -> Node:
    source = SourceNode(file, scope + proto.name, proto.op, f"TensorFlow {printable(proto.op)}")
    if "\0" in proto.name or "\0" in proto.op:  # It marks the names that lowering makes up.
        raise InvalidModelError(f"{source}:\n  its name and its operator's may not contain NUL.")
    return Node(
        source,
        proto.name,
        proto.op,
        tuple(full_name(text) for text in proto.input if not text.startswith("^")),
        tuple(text[1:] for text in proto.input if text.startswith("^")),
        attributes,
        signature or operator_signatures().get(proto.op),
    )

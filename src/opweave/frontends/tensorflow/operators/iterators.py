"""Iterators, and the other ways of reading a dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.errors import InvalidInputError, InvalidModelError, quoted
from opweave.frontends.tensorflow.blocks import Binding
from opweave.frontends.tensorflow.closures import closure, sharing_variables
from opweave.frontends.tensorflow.host_state import call_with_state, components, shared_object_name
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.operators.control import loop
from opweave.frontends.tensorflow.pipelines import END, ITERATOR, Cursor, Element, Function, only_result
from opweave.frontends.tensorflow.signatures import NodeContext, lowers, tf_op
from opweave.frontends.translation import Scope
from opweave.ir.containers import Content, ItemType, ObjectType
from opweave.ir.dtypes import BOOL, STRING, Array
from opweave.ir.graph import Value
from opweave.ir.objects import OPTIONAL, Maybe, components_of, expect, has_components
from opweave.ops.objects import call_host

Resources = dict[str, Any]


def _cursor(handle: Any) -> Cursor:
    return expect(handle, Cursor, "an iterator")


def _named(resources: Resources, name: str) -> Cursor:
    return _cursor(resources.setdefault(name, Cursor()))


@tf_op("Iterator", "IteratorV2", has_effect=True)
def iterator(*, node: NodeContext) -> Sequence[Value]:
    return call_with_state(node.graph, _named, [], [ITERATOR], shared_object_name("iterator", node))


@tf_op("AnonymousIterator", "AnonymousIteratorV2", "AnonymousIteratorV3", has_effect=True, is_transient=True)
def anonymous_iterator(*, node: NodeContext) -> Sequence[Value]:
    """The second version also gives what deletes it, which is the iterator itself here."""
    return call_host(node.graph, Cursor, [], [ITERATOR], has_effect=True) * node.definition.output_count


def _start(dataset: Any, handle: Any) -> None:
    _cursor(handle).start(dataset)


@tf_op("MakeIterator", has_effect=True)
def make_iterator(dataset: Value, handle: Value, *, node: NodeContext) -> None:
    call_host(node.graph, _start, [dataset, handle], [], has_effect=True)


def _forget(handle: Any) -> None:
    _cursor(handle).elements = None


@tf_op("DeleteIterator", has_effect=True)
def delete_iterator(handle: Value, deleter: Value, *, node: NodeContext) -> None:
    call_host(node.graph, _forget, [handle], [], has_effect=True)


def _next_or_none(resources: Resources, handle: Any) -> Maybe:
    return Maybe(_cursor(handle).advance(resources))


def _next(resources: Resources, handle: Any) -> Element:
    if (element := _cursor(handle).advance(resources)) is None:
        raise InvalidInputError(END)
    return element


def _to_text(resources: Resources, handle: Any) -> Array:
    name = next((name for name, held in resources.items() if held is _cursor(handle)), f"iterator {len(resources)}")
    resources[name] = _cursor(handle)
    return np.array(name.encode(), STRING)


def _from_text(resources: Resources, handle: Array) -> Cursor:
    name = handle.item().decode(errors="replace") if handle.size == 1 else ""
    if not isinstance(found := resources.get(name), Cursor):
        raise InvalidInputError(
            f"the handle is {quoted(name)}, but it must be one that this model gave for an iterator."
        )
    return found


@tf_op("IteratorToStringHandle", has_effect=True)
def to_string_handle(handle: Value, *, node: NodeContext) -> Sequence[Value]:
    return call_with_state(node.graph, _to_text, [handle], [ItemType(STRING, ())])


@tf_op("IteratorFromStringHandle", "IteratorFromStringHandleV2", has_effect=True)
def from_string_handle(handle: Value, *, node: NodeContext) -> Sequence[Value]:
    return call_with_state(node.graph, _from_text, [handle], [ITERATOR])


def _started(resources: Resources, dataset: Any) -> Cursor:
    (cursor := Cursor()).start(dataset)
    return cursor


def _only_element(resources: Resources, dataset: Any) -> Element:
    cursor = _started(resources, dataset)
    if (element := cursor.advance(resources)) is None or cursor.advance(resources) is not None:
        raise InvalidInputError(f"the dataset has {'several elements' if element else 'no element'}, but needs one.")
    return element


def _effect(
    lowering: Lowering,
    node: Node,
    function: Callable[..., Any],
    inputs: Sequence[str],
    results: Sequence[Content],
    *settings: Any,
) -> list[str]:
    def build(scope: Scope, *values: Value) -> Sequence[Value]:
        return call_with_state(scope.graph, function, values, results, *settings)

    return lowering.add_effect(node.source, inputs, [node.name] * len(results), build)


@lowers("IteratorGetNext", "IteratorGetNextSync", "DatasetToSingleElement")
def get_next(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    [[source]], results = node.grouped(inputs), components(node["output_types"], node["output_shapes"])
    take = _only_element if node.op == "DatasetToSingleElement" else _next
    with sharing_variables(lowering, node.source):
        return _effect(lowering, node, take, [lowering.value(node.source, source)], results)


@lowers("IteratorGetNextAsOptional")
def get_next_as_optional(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> list[str]:
    [[handle]] = node.grouped(inputs)
    return _next_optional(lowering, node, handle)


def _next_optional(lowering: Lowering, node: Node, handle: Binding) -> list[str]:
    with sharing_variables(lowering, node.source):
        return _effect(lowering, node, _next_or_none, [lowering.value(node.source, handle)], [ObjectType(OPTIONAL)])


def _made_once(resources: Resources, factory: Function, name: str) -> Cursor:
    if name not in resources:
        resources[name] = _started(resources, only_result(factory((), resources)))
    return _cursor(resources[name])


@lowers("OneShotIterator")
def one_shot(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    factory = closure(lowering, node, "dataset_factory", [])
    return _effect(lowering, node, _made_once, [factory], [ITERATOR], f"iterator {lowering.path_of(node)}")


@lowers("ReduceDataset")
def reduce_dataset(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """This is how a `for` loop over a dataset is saved. Its body is part of the graph, and so shares its variables."""
    [dataset], state, captured = node.grouped(inputs)
    function = lowering.function(node["f"])
    width = len(function.parameters) - len(state) - len(captured)
    [cursor] = _effect(lowering, node, _started, [lowering.value(node.source, dataset)], [ITERATOR])

    def test(carried: Sequence[Binding]) -> Binding:
        return _effect(lowering, node, _is_element, [str(carried[0])], [ItemType(BOOL, ())])[0]

    def step(carried: Sequence[Binding]) -> list[Binding]:
        element = _effect(lowering, node, _element, [str(carried[0])], [ItemType(None, None)] * width)
        results = lowering.call(node, function, [*carried[1:], *element, *captured])
        return [*_next_optional(lowering, node, cursor), *results]

    if len(function.results) != len(state):
        raise InvalidModelError(f"{quoted(function.name)} gives {len(function.results)} results, not {len(state)}.")
    first = [*_next_optional(lowering, node, cursor), *state]
    return loop(lowering, node, test, step, first, [False] * len(first))[1:]


def _is_element(resources: Resources, optional: Maybe) -> Array:
    return has_components(optional)


def _element(resources: Resources, optional: Maybe) -> Element:
    return components_of(optional)

"""Registers TensorFlow operators.

A translation's positional parameters are the inputs of the operator's signature, in order; one that is a list of
tensors arrives as a list. Keywords are attributes under their own names, with TensorFlow's defaults filled in. A string
is `str`, unless it is annotated as `bytes`. A keyword `node` is given the `NodeContext`. It returns its output
tensors in one flat sequence, or a single one, or None.

An input whose parameter is annotated as `Variable` or `Table` is a reference or a handle. Any other parameter gets what
a reference holds at that moment.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from opweave.errors import InvalidModelError
from opweave.frontends.calling import parameters_of
from opweave.frontends.files import Files
from opweave.frontends.registry import Translation, register
from opweave.frontends.tensorflow.messages import operator_signatures
from opweave.frontends.tensorflow.nodes import Node
from opweave.frontends.tensorflow.tensors import VARIANT, data_type
from opweave.ir.containers import ObjectType
from opweave.ir.dtypes import dtype_name
from opweave.ir.graph import Graph, Value
from opweave.ops.objects import boxed

if TYPE_CHECKING:
    from opweave.frontends.tensorflow.blocks import Binding
    from opweave.frontends.tensorflow.lowering import Lowering

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class NodeContext:
    definition: Node
    graph: Graph
    files: Files
    name: str  # Unique in the model and the same in every plan, so it can name what a node keeps between runs.
    notes: dict[Any, Any]  # Shared by the nodes of one plan, while they are translated.


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    updates: bool
    has_effect: bool
    is_transient: bool = False


Lowerer = Callable[["Lowering", Node, Sequence["Binding"]], Sequence["Binding"]]

OPERATORS: dict[str, Operator] = {}
LOWERERS: dict[str, Lowerer] = {}
REFUSALS: dict[str, str] = {}
FOR_VARIANTS: dict[str, Callable[..., Any]] = {}


def _register(name: str, function: Callable[..., Any]) -> None:
    assert name in operator_signatures() or name.startswith("\0"), f"TensorFlow has no operator {name}"
    if not name.startswith("\0"):
        register("tensorflow", "core", name, Translation(1, None, function))


def tf_op(*names: str, updates: bool = False, has_effect: bool = False, is_transient: bool = False) -> Callable[[F], F]:
    """Register one translation under each name. An attribute that only some of them have needs a default.

    One that `updates` writes to its variables or tables. An output that is a reference is then left out of its results.
    One that `has_effect` runs whenever the graph reaches it, even if its results are unused, and in the graph's order.
    If the effect `is_transient`, it ends with the run, so that other runs need not wait.
    """

    def decorate(function: F) -> F:
        for name in names:
            _register(name, function)
            OPERATORS[name] = Operator(function, updates, has_effect, is_transient)
        return function

    return decorate


def lowers(*names: str) -> Callable[[F], F]:
    """Register an operator that shapes the graph itself: it passes handles on, names a resource or calls a function."""

    def decorate(function: F) -> F:
        for name in names:
            _register(name, function)
            LOWERERS[name] = function
        return function

    return decorate


def for_variants(name: str) -> Callable[[F], F]:
    """Register what an operator means where its T is variant, if that is more than moving elements about."""

    def decorate(function: F) -> F:
        FOR_VARIANTS[name] = function
        return function

    return decorate


def refuse(*names: str, because: str) -> None:
    REFUSALS.update(dict.fromkeys(names, because))


def resource_inputs(node: Node) -> list[str]:
    """For each input tensor, "variable" or "table" if the translation takes it as one, and otherwise nothing."""
    kinds = (
        next((kind.lower() for kind in ("Variable", "Table") if kind in str(each.annotation)), "")
        for each in parameters_of(OPERATORS[node.op].function).positional
    )
    return [kind for _, types in node.input_arguments for kind in [next(kinds, "")] * len(types)]


def call_translation(
    context: NodeContext, inputs: Sequence[Any], function: Callable[..., Any] | None = None, leading: Sequence[Any] = ()
) -> list[Value]:
    node, function = context.definition, function or OPERATORS[context.definition.op].function
    arguments, rest = list(leading), iter(inputs)
    for argument, types in node.input_arguments:
        items = [_typed(argument.name, next(rest), number) for number in types]
        if argument.type_attr and types and data_type(types[0]) == VARIANT:
            function = FOR_VARIANTS.get(node.op, function)
            items = [boxed(x) if isinstance(x, Value) and node.op not in FOR_VARIANTS else x for x in items]
        arguments.append(items if argument.number_attr or argument.type_list_attr else items[0])
    results = function(*arguments, **_keywords(context, parameters_of(function).keywords))
    return [] if results is None else [results] if isinstance(results, Value) else list(results)


def _typed(name: str, item: Any, number: int) -> Any:
    declared = data_type(number)
    if isinstance(item, Value) and isinstance(item.type, ObjectType):
        return item  # Early operators declare their handles as strings.
    if isinstance(item, Value) and not isinstance(declared, str) and item.dtype != declared:
        raise InvalidModelError(f"{name} is {item.type}, but the node declares it as {dtype_name(declared)}.")
    return item


def _keywords(context: NodeContext, parameters: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if name == "node":
            given[name] = context
        elif parameter.default is parameter.empty or context.definition.defines(name):
            value = context.definition[name]
            if "DType" in str(parameter.annotation) and isinstance(value, str):
                raise InvalidModelError(f"attribute {name} is {value}, but it must be a type of numbers or strings.")
            given[name] = value if "bytes" in str(parameter.annotation) else _as_text(value)
    return given


def _as_text(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_text, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value

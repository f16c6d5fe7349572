"""Registers ONNX operators. A translation's signature says what its node may have.

Inputs are positional, and optional ones default to None. Attributes are keywords, annotated with one of
`ATTRIBUTE_KINDS`. A keyword `node` is given the `NodeContext`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opweave.errors import InvalidModelError, quoted
from opweave.frontends.calling import checked_inputs, parameters_of
from opweave.frontends.registry import Translation, register
from opweave.frontends.source import SourceGraph, TensorSpec
from opweave.frontends.translation import Scope
from opweave.ir.graph import Graph, Value

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]
F = TypeVar("F", bound=Callable[..., Any])

# From an annotation to the type of the value, and whether there is a list of them.
ATTRIBUTE_KINDS: dict[str, tuple[Any, bool]] = {
    "bool": (int, False),
    "int": (int, False),
    "float": (float | int, False),
    "str": (str, False),
    "Ints": (int, True),
    "Floats": (float | int, True),
    "Strings": (str, True),
    "tuple[int, ...]": (int, True),
    "tuple[float, ...]": (float | int, True),
    "tuple[str, ...]": (str, True),
    "Array": (np.ndarray, False),
    "SourceGraph": (SourceGraph, False),
    "TensorSpec": (TensorSpec, False),
}


@dataclass(frozen=True)
class NodeContext:
    scope: Scope
    output_count: int  # Up to the last that has a name.
    listed_outputs: int

    @property
    def graph(self) -> Graph:
        return self.scope.graph


def onnx_op(name: str, *, since: int, through: int | None = None, domain: str = "") -> Callable[[F], F]:
    """Register a translation for an inclusive range of opsets."""

    def decorate(function: F) -> F:
        register("onnx", domain, name, Translation(since, through, function))
        return function

    return decorate


def one_of(name: str, value: str, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise InvalidModelError(f"{name} is {quoted(value)}, but it must be one of {', '.join(allowed)}.")
    return value


def call_translation(
    function: Callable[..., Any], node: NodeContext, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> Sequence[Value]:
    inputs, keywords = checked_inputs(function, inputs), parameters_of(function).keywords
    _check_attributes({name: each for name, each in keywords.items() if name != "node"}, attributes)
    # An attribute is a float32, and so is its default: it shows in float64 models.
    defaults = {name: float(np.float32(each.default)) for name, each in keywords.items() if type(each.default) is float}
    flags = {name: _flag(name, value) for name, value in attributes.items() if keywords[name].annotation == "bool"}
    context = {"node": node} if "node" in keywords else {}
    results = function(*inputs, **{**defaults, **attributes, **flags, **context})
    results = [results] if isinstance(results, Value) else results
    if len(results) < node.output_count:
        raise InvalidModelError(f"it has {node.output_count} outputs, but gives at most {len(results)}.")
    return results


def _flag(name: str, value: int) -> bool:
    """Runtimes disagree on what other numbers mean."""
    if value not in (0, 1):
        raise InvalidModelError(f"{name} is {value}, but it must be 0 or 1.")
    return bool(value)


def _check_attributes(declared: Mapping[str, inspect.Parameter], attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if name not in declared:
            allowed = f"it may have {', '.join(declared)}" if declared else "it takes none"
            raise InvalidModelError(f"it has an attribute {quoted(name)}, but {allowed}.")
        annotation = declared[name].annotation.removesuffix(" | None")
        kind, is_list = ATTRIBUTE_KINDS[annotation]
        items = value if isinstance(value, tuple) else (value,)
        if is_list != isinstance(value, tuple) or not all(issubclass(each, kind) for each in set(map(type, items))):
            raise InvalidModelError(f"attribute {name} is {value!r:.60}, but it must be of type {annotation.lower()}.")
    for name, parameter in declared.items():
        if parameter.default is parameter.empty and name not in attributes:
            raise InvalidModelError(f"attribute {name} is required, but is missing.")

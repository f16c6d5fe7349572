"""Registers TFLite and Circle operators.

Inputs are positional, and optional ones default to None. Options are keywords, named as in the schema or in a custom
operator's FlexBuffers map; those that a translation does not name are ignored. A keyword `node` is given the
`NodeContext`.

An operator with quantised tensors takes the first of these that applies:

1. its `@integer_form`, which gets `Operand`s and may return None to pass;
2. if it is registered `on_stored`, the plain translation of the stored integers;
3. the plain translation of the real numbers, whose results are then quantised.

One that is registered `on_operands` has a single translation, which always gets `Operand`s.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.calling import checked_inputs, parameters_of
from opweave.frontends.registry import Translation, register
from opweave.frontends.source import SourceGraph
from opweave.frontends.tflite.encodings import Encoding, Operand
from opweave.frontends.tflite.flexbuffer import options_in
from opweave.frontends.tflite.tensors import Tensor
from opweave.frontends.translation import Scope
from opweave.ir.dtypes import FLOATS, dtype_name
from opweave.ir.graph import Graph, Value

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class NodeContext:
    scope: Scope
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor | None]
    intermediates: Sequence[Tensor | None]
    custom_options: memoryview
    subgraphs: Sequence[SourceGraph]
    options: Mapping[str, Any]

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    @property
    def output(self) -> Tensor:
        if not self.outputs or self.outputs[0] is None:
            raise InvalidModelError("it has no output, but needs one.")
        return self.outputs[0]

    @property
    def result(self) -> Encoding:
        """That of the first output."""
        if self.output.encoding is None:
            raise InvalidModelError(f"its inputs are quantised, but its {dtype_name(self.output.dtype)} output is not.")
        return self.output.encoding


@dataclass
class Forms:
    plain: Callable[..., Any]
    on_stored: bool
    state: tuple[int, ...]
    subgraph_options: tuple[str, ...]
    has_raw_options: bool
    on_operands: bool


FORMS: dict[tuple[str, str], Forms] = {}
_INTEGER_FORMS: dict[tuple[str, str], Callable[..., Any]] = {}


def tflite_op(
    name: str,
    *,
    domain: str = "builtin",
    on_stored: bool = False,
    on_operands: bool = False,
    state: tuple[int, ...] = (),
    subgraphs: tuple[str, ...] = (),
    raw_options: bool = False,
) -> Callable[[F], F]:
    """Register an operator's plain translation.

    `state` lists the inputs that it updates; it returns their new values after its outputs. `subgraphs` names the
    options that hold indices of subgraphs. With `raw_options`, its custom options are not FlexBuffers.
    """

    def decorate(function: F) -> F:
        register("tflite", domain, name, Translation(1, None, function))
        FORMS[domain, name] = Forms(function, on_stored, state, subgraphs, raw_options, on_operands)
        return function

    return decorate


def integer_form(name: str, *, domain: str = "builtin") -> Callable[[F], F]:
    """Register what LiteRT's reference kernel does, to the last bit, when a tensor is quantised."""

    def decorate(function: F) -> F:
        assert (domain, name) not in _INTEGER_FORMS, f"{name} has two integer forms"
        _INTEGER_FORMS[domain, name] = function
        return function

    return decorate


def translate_operator(key: tuple[str, str], node: NodeContext, values: Sequence[Value | None]) -> list[Value]:
    forms, options = FORMS[key], node.options
    if key[0] == "custom" and not forms.has_raw_options:
        options = {**options, **options_in(node.custom_options)}
    targets = [*node.outputs, *(node.inputs[at] if at < len(node.inputs) else None for at in forms.state)]
    if not forms.on_operands and not any(tensor and tensor.encoding for tensor in (*node.inputs, *node.outputs)):
        return _call(forms.plain, node, values, options) or []
    operands = [
        value and Operand(value, tensor.encoding if tensor else None) for value, tensor in zip(values, node.inputs)
    ]
    if forms.on_operands:
        return _call(forms.plain, node, operands, options) or []
    if key in _INTEGER_FORMS and (results := _call(_INTEGER_FORMS[key], node, operands, options)) is not None:
        return results
    if forms.on_stored:
        return _call(forms.plain, node, values, options) or []
    reals = _call(forms.plain, node, [operand and operand.real() for operand in operands], options) or []
    return [_as_declared(real, tensor) for real, tensor in zip(reals, targets)]


def _as_declared(real: Value, tensor: Tensor | None) -> Value:
    if tensor is None or real.dtype not in FLOATS:
        return real
    return tensor.encoding.quantize(real) if tensor.encoding else ops.cast(real, tensor.dtype)


def _call(
    function: Callable[..., Any], node: NodeContext, inputs: Sequence[Any], options: Mapping[str, Any]
) -> list[Value] | None:
    keywords = parameters_of(function).keywords
    given = {name: value for name, value in {**options, "node": node}.items() if name in keywords and value is not None}
    for name, parameter in keywords.items():
        if parameter.default is parameter.empty and name not in given:
            raise InvalidModelError(f"option {name} is required, but is missing.")
        if parameter.annotation in ("int", "float", "bool") and not isinstance(given.get(name, 0), int | float):
            raise InvalidModelError(f"option {name} is {given[name]!r:.60}, but it must be a number.")
    results = function(*checked_inputs(function, inputs), **given)
    return None if results is None else [results] if isinstance(results, Value) else list(results)

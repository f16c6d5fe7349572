"""The `STABLEHLO_*` operators, which are translated as they are in StableHLO. Bodies are subgraphs."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opweave.errors import InvalidModelError, UnsupportedError, quoted
from opweave.frontends.calling import parameters_of
from opweave.frontends.source import Operation
from opweave.frontends.stablehlo import signatures as hlo
from opweave.frontends.tflite.file import Operator
from opweave.frontends.tflite.flexbuffer import options_in
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.frontends.tflite.tensors import Tensor
from opweave.ir.containers import ItemType
from opweave.ir.dtypes import FLOAT32
from opweave.ir.graph import Value
from opweave.ops import checks

PREFIX = "STABLEHLO_"
# When tensors are quantised, these work on the real numbers.
COMPUTING = """STABLEHLO_ABS STABLEHLO_ADD STABLEHLO_CBRT STABLEHLO_CLAMP STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_CONVOLUTION STABLEHLO_COSINE STABLEHLO_DIVIDE STABLEHLO_DOT_GENERAL STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR
    STABLEHLO_IOTA STABLEHLO_LOG STABLEHLO_LOGISTIC STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
    STABLEHLO_NEGATE STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT
    STABLEHLO_TANH"""
# And these on the stored integers.
MOVING = """STABLEHLO_AND STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CASE STABLEHLO_CONCATENATE STABLEHLO_CUSTOM_CALL
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_GATHER STABLEHLO_OR STABLEHLO_PAD STABLEHLO_REDUCE
    STABLEHLO_REDUCE_WINDOW STABLEHLO_RESHAPE STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SCATTER
    STABLEHLO_SHIFT_LEFT STABLEHLO_SLICE STABLEHLO_SORT STABLEHLO_TRANSPOSE"""
_BODIES = {
    "case": ("branch_subgraph_indices",),
    "custom_call": ("called_computations",),
    "reduce": ("body_subgraph_index",),
    "reduce_window": ("body_subgraph_index",),
    "scatter": ("update_computation_subgraph_index",),
    "sort": ("comparator_subgraph_index",),
}
# Converters may restate the operations of a body as TFLite's own.
_ALIKE = {"ADD": "add", "MUL": "multiply", "MAXIMUM": "maximum", "MINIMUM": "minimum"}
_ALIKE |= {"LOGICAL_AND": "and", "LOGICAL_OR": "or"}
# The option that has an entry for each axis of a window, and what the others hold for an axis if they are left out.
_WINDOW_AXES = {"convolution": "input_spatial_dimensions", "reduce_window": "window_dimensions"}
_WINDOW_DEFAULTS: dict[str, hlo.Ints] = {"padding": (0, 0), "window_strides": (1,), "base_dilations": (1,)}
_WINDOW_DEFAULTS |= {"window_dilations": (1,), "lhs_dilation": (1,), "rhs_dilation": (1,)}


def _kind(name: str) -> str:
    return name.removeprefix(PREFIX).lower()


def annotated(operation: Operation, operator: Operator, *, is_quantised: bool) -> Operation:
    """With its name in StableHLO, if it has one, so that a body of it can be given whole tensors."""
    kind = _kind(operator.name) if operator.name.startswith(PREFIX) else _ALIKE.get(operator.name)
    if kind is None or operator.domain != "builtin":
        return operation
    is_altered = is_quantised or operator.options.get("fused_activation_function", "NONE") != "NONE"
    kind = f"altered {kind}" if is_altered and operator.name not in MOVING.split() else kind
    return hlo.Annotated(**vars(operation), kind=kind, attributes=operator.options)


def _function_and_attributes(kind: str, options: Mapping[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    importlib.import_module("opweave.frontends.stablehlo.operators")  # Few files need them.
    if kind == "custom_call":
        if (target := options.get("call_target_name", "")) not in hlo.CUSTOM_CALLS:
            raise UnsupportedError(f"the custom call {quoted(target)} is not supported. Convert the model without it.")
        return hlo.CUSTOM_CALLS[target], options_in(memoryview(bytes(options.get("custom_attributes") or ())))
    function = hlo.FORMS[f"vhlo.{kind}_v1"].function
    attributes = {**options, "rng_algorithm": options.get("algorithm", "DEFAULT")}
    rank = len(options.get(_WINDOW_AXES.get(kind, "")) or ())
    for name, parameter in parameters_of(function).keywords.items():
        if parameter.annotation == "Ints" and not attributes.get(name):
            attributes[name] = _WINDOW_DEFAULTS.get(name, ()) * rank
    return function, attributes


def _with_scalars(kind: str, operands: Sequence[Value]) -> list[Value]:
    """LiteRT also takes a vector of one element where StableHLO has a scalar."""
    half = len(operands) // 2
    places = {"pad": range(1, 2), "case": range(1), "reduce": range(half, len(operands))}
    scalars = places.get("reduce" if kind == "reduce_window" else kind, range(0))
    return [checks.single(each, f"input {at}") if at in scalars else each for at, each in enumerate(operands)]


def _declared(tensor: Tensor | None, on_stored: bool) -> ItemType:
    if tensor is None:
        raise InvalidModelError("one of its outputs is left out, but all are needed.")
    return ItemType(FLOAT32 if tensor.encoding and not on_stored else tensor.dtype, tensor.shape or ())


def _register(name: str, *, on_stored: bool) -> None:
    kind = _kind(name)

    @tflite_op(name, on_stored=on_stored, subgraphs=_BODIES.get(kind, ()))
    def translate(*operands: Value, node: NodeContext) -> Sequence[Value] | None:
        function, attributes = _function_and_attributes(kind, node.options)
        bodies = [hlo.Body(node.scope, each, len(each.outputs)) for each in node.subgraphs]
        context = hlo.NodeContext(node.graph, [_declared(each, on_stored) for each in node.outputs], bodies)
        return hlo.call_translation(function, context, _with_scalars(kind, operands), attributes)


for _name in COMPUTING.split():
    _register(_name, on_stored=False)
for _name in MOVING.split():
    _register(_name, on_stored=True)

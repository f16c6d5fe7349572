"""Operators that compute nothing: constants, placeholders, and those that hand their inputs on."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.errors import InvalidInputError
from opweave.frontends.tensorflow.blocks import Binding
from opweave.frontends.tensorflow.lowering import Lowering
from opweave.frontends.tensorflow.nodes import PASS, Node
from opweave.frontends.tensorflow.signatures import lowers


@lowers("Const", "HostConst")
def constant(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    lowering.reserve(node)
    return [lowering.constant(node.weights("value"), node.name)]


@lowers("Placeholder", "PlaceholderV2", "_Arg", "_DeviceArg")
def placeholder(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """Every input of the model is given a name before the walk, so this one is in a function or only orders others."""

    def unfed(*_: object) -> list[None]:
        raise InvalidInputError("its value is needed, but is not an input of this signature.")

    return lowering.add(node.source, [], node.outputs, unfed)  # type: ignore[arg-type]


@lowers(
    "Identity", "RefIdentity", "IdentityN", "_ArrayToList", "_ListToArray", "_CopyFromGpuToHost", "_CopyFromHostToGpu"
)
@lowers(
    "StopGradient", "PreventGradient", "DebugGradientIdentity", "DebugGradientRefIdentity", "PlaceholderWithDefault"
)
def identity(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    """A reference stays one, as in TensorFlow, where the result shares the variable's memory."""
    if node.op != "Identity" or len(inputs) != 1:
        node.check_input_count()
    return inputs


@lowers("NoOp", "ControlTrigger", "DisableCopyOnRead", "_Retval", "_DeviceRetval")
def no_op(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    return []


@lowers(PASS)
def loop_switch(lowering: Lowering, node: Node, inputs: Sequence[Binding]) -> Sequence[Binding]:
    return [*inputs, *inputs]

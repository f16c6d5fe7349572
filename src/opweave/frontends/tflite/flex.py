"""Flex operators, which are TensorFlow's own and are translated as they are in its graphs."""

from __future__ import annotations

from opweave.frontends.tflite.flexbuffer import from_flexbuffer
from opweave.frontends.tflite.signatures import FORMS, Forms, NodeContext
from opweave.ir.graph import Value

PREFIX = "Flex"


def admit_flex(name: str) -> None:
    """Give the custom operator a form, if it is a Flex operator that can be translated."""
    if not name.startswith(PREFIX):
        return
    from opweave.frontends.tensorflow.single_node import stands_alone, translate_node

    def translate(*inputs: Value, node: NodeContext) -> list[Value]:
        return translate_node(node.scope, name.removeprefix(PREFIX), _definition(node.custom_options), inputs)

    if stands_alone(name.removeprefix(PREFIX)):
        FORMS["custom", name] = Forms(translate, True, (), (), has_raw_options=True, on_operands=False)


def _definition(options: memoryview) -> bytes:
    """The options are the operator's name and its NodeDef, as a vector of two strings."""
    return from_flexbuffer(options, lambda root: bytes(root.AsVector[1].AsStringBytes), "a name and a NodeDef")

"""One TensorFlow node within a model of another format, as TFLite's Flex operators are."""

from __future__ import annotations

from collections.abc import Sequence

import opweave.frontends.tensorflow.operators  # noqa: F401  Importing registers the translations.
from opweave.frontends.tensorflow.messages import operator_signatures, parse_binary
from opweave.frontends.tensorflow.nodes import check_types, node_from
from opweave.frontends.tensorflow.signatures import OPERATORS, NodeContext, call_translation
from opweave.frontends.tensorflow.tensors import RESOURCE, TYPE_NAMES
from opweave.frontends.translation import Scope
from opweave.ir.graph import Value


def stands_alone(op: str) -> bool:
    """Whether the operator needs neither a resource nor the order of a graph's effects."""
    if op not in OPERATORS or OPERATORS[op].has_effect:
        return False
    return not any(each.is_ref or TYPE_NAMES[each.type] == RESOURCE for each in operator_signatures()[op].input_arg)


def translate_node(scope: Scope, op: str, definition: bytes, inputs: Sequence[Value]) -> list[Value]:
    """`definition` is a NodeDef."""
    proto = parse_binary("NodeDef", definition)
    proto.op = op
    node = node_from(scope.files.name, proto, "", proto.attr)
    node.inputs = ("",) * len(inputs)
    check_types(node)
    node.output_count  # noqa: B018  A translation trusts the attributes that count its results.
    return call_translation(NodeContext(node, scope.graph, scope.files, scope.graph.origins[0].name, {}), inputs)

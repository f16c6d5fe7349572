"""Control flow and resources. The reader passes each variable that these touch as one more input and output."""

from __future__ import annotations

from collections.abc import Sequence

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tflite.signatures import NodeContext, tflite_op
from opweave.ir.dtypes import INT32, INT64
from opweave.ir.graph import Graph, Value
from opweave.ops import checks, control, tables


def _results(node: NodeContext, which: int, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    return node.scope.call(node.subgraphs[which], graph, arguments)


@tflite_op("IF", on_stored=True, subgraphs=("then_subgraph_index", "else_subgraph_index"))
def if_(condition: Value, *operands: Value, node: NodeContext) -> Sequence[Value]:
    return control.cond(
        condition, lambda graph: _results(node, 0, graph, operands), lambda graph: _results(node, 1, graph, operands)
    )


@tflite_op("WHILE", on_stored=True, subgraphs=("cond_subgraph_index", "body_subgraph_index"))
def while_(*initial: Value, node: NodeContext) -> Sequence[Value]:
    def tested(graph: Graph, carried: Sequence[Value]) -> tuple[Value, list[Value]]:
        """The condition, and the carried values with the variables as it left them."""
        results = _results(node, 0, graph, carried)
        if len(results) != 1 + len(carried) - len(node.outputs):
            raise InvalidModelError("its condition must give one result.")
        condition = control.once_typed(results[0], lambda flag: checks.single(flag, "the condition"))
        return condition, [*carried[: len(node.outputs)], *results[1:]]

    def iterate(graph: Graph, _: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        return *tested(graph, _results(node, 1, graph, carried)), []

    condition, carried = tested(node.graph, initial)
    return control.while_loop(condition, None, carried, iterate)


@tflite_op("CALL", on_stored=True, subgraphs=("subgraph",))
@tflite_op("STABLEHLO_COMPOSITE", on_stored=True, subgraphs=("decomposition_subgraph_index",))
def call(*operands: Value, node: NodeContext) -> Sequence[Value]:
    return _results(node, 0, node.graph, operands)


@tflite_op("CALL_ONCE")
def call_once() -> list[Value]:
    """Its subgraph runs when the model is loaded."""
    return []


@tflite_op("VAR_HANDLE")
@tflite_op("HASHTABLE")
def handle(*, node: NodeContext) -> Value:
    """Which resource it stands for is settled when the file is read."""
    return node.graph.constant([0], INT32)


@tflite_op("READ_VARIABLE", on_stored=True)
@tflite_op("ASSIGN_VARIABLE", on_stored=True)
def access_variable(handle: Value, value: Value) -> Value:
    return value


@tflite_op("HASHTABLE_IMPORT")
def import_table(handle: Value, keys: Value, values: Value, old_keys: Value, old_values: Value) -> Sequence[Value]:
    """Only the first import counts."""
    keys, values = ops.reshape(keys, [keys.size]), ops.require_shape(values, keys.shape, "values")
    is_empty = ops.equal(old_keys.graph.from_dims(old_keys.size), 0)
    return control.cond(is_empty, lambda _: [keys, ops.reshape(values, keys.shape)], lambda _: [old_keys, old_values])


@tflite_op("HASHTABLE_FIND")
def find_in_table(handle: Value, wanted: Value, default: Value, keys: Value, values: Value) -> Value:
    # Of equal keys the first counts, and `find` gives the last.
    places = tables.find(wanted, ops.static(keys)[::-1])
    absent = ops.narrow(ops.reshape(default, [default.size]), 0, 0, 1)
    return ops.gather(ops.concat([ops.flip(values, 0), absent], 0), [places])


@tflite_op("HASHTABLE_SIZE")
def table_size(handle: Value, keys: Value, values: Value) -> Value:
    return keys.graph.constant([len(set(ops.static(keys).tolist()))], INT64)

"""Reading and updating parts of variables."""

from __future__ import annotations

from opweave import ops
from opweave.errors import InvalidModelError
from opweave.frontends.tensorflow.operators.array_inputs import indices_below, with_rows
from opweave.frontends.tensorflow.operators.gathers import gather_nd, scattered
from opweave.frontends.tensorflow.resources import Variable
from opweave.frontends.tensorflow.signatures import NodeContext, tf_op
from opweave.ir.graph import Value
from opweave.ops import slicing

_BY_COORDINATES = {"Update": None, "Add": "add", "Sub": "subtract", "Min": "minimum", "Max": "maximum"}
_BY_ROWS = _BY_COORDINATES | {"Mul": "multiply", "Div": "divide"}
COORDINATE_UPDATES = {
    f"{kind}ScatterNd{name}": how for kind in ("", "Resource") for name, how in _BY_COORDINATES.items()
}
ROW_UPDATES = {f"{kind}Scatter{name}": how for kind in ("", "Resource") for name, how in _BY_ROWS.items()}


@tf_op("ResourceGather")
def gather(resource: Variable, indices: Value, *, batch_dims: int) -> Value:
    table = resource.read()
    if not 0 <= batch_dims < table.rank:
        raise InvalidModelError(f"batch_dims is {batch_dims}, but it must be below the rank of {table.type}.")
    return slicing.take_batched(table, indices_below(indices, table.shape[batch_dims]), batch_dims, batch_dims)


@tf_op("ResourceGatherNd")
def gather_at_coordinates(resource: Variable, indices: Value) -> Value:
    return gather_nd(resource.read(), indices, bad_indices_policy="")


@tf_op(*ROW_UPDATES, updates=True)
def update_rows(resource: Variable, indices: Value, updates: Value, *, node: NodeContext) -> None:
    table = with_rows(resource.read(), "the variable")
    shape, count = indices.shape + table.shape[1:], indices.size
    updates = ops.require_shape(updates, shape, "the updates") if updates.rank else ops.broadcast_to(updates, shape)
    rows, updates = ops.reshape(indices, (count, 1)), ops.reshape(updates, (count, *table.shape[1:]))
    resource.write(scattered(table, rows, updates, ROW_UPDATES[node.definition.op], ""))


@tf_op(*COORDINATE_UPDATES, updates=True)
def update_at_coordinates(
    resource: Variable, indices: Value, updates: Value, *, bad_indices_policy: str, node: NodeContext
) -> None:
    indices = ops.unsqueeze(indices, [1]) if indices.rank == 1 else indices
    combine = COORDINATE_UPDATES[node.definition.op]
    resource.write(scattered(resource.read(), indices, updates, combine, bad_indices_policy))
